//! Telling when a file's session was last at work, without parsing the file.

use std::io::Read;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use rollbook_core::Timestamp;
use rollbook_core::data::Data;

/// How much of a file's end is looked at, until a time is found. A line's time may come before megabytes of output.
const WINDOW_BYTES: [u64; 4] = [2 << 10, 32 << 10, 512 << 10, 8 << 20];

/// The latest time in the last lines of `stored`, if those are plain JSON.
pub(crate) fn latest_at_end(stored: &Data) -> Option<Timestamp> {
    let opened = if let Data::Path(path) = stored { Data::open(path).ok()? } else { stored.clone() };
    let size = opened.size().ok()?;
    for window in WINDOW_BYTES {
        let mut end = vec![0; window.min(size) as usize];
        opened.reader(size.saturating_sub(window)).ok()?.read_exact(&mut end).ok()?;
        let latest = latest_in(&end);
        if latest.is_some() || window >= size || end.contains(&0) {
            return latest;
        }
    }
    None
}

/// The latest time that a member named `timestamp` has in `json`, which may be a fragment.
pub(crate) fn latest_in(json: &[u8]) -> Option<Timestamp> {
    const KEY: &str = "\"timestamp\":";
    static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(KEY));
    let value = |at: usize| {
        let text = json[at + KEY.len()..].trim_ascii_start().strip_prefix(b"\"")?;
        Timestamp::parse(str::from_utf8(&text[..memchr::memchr(b'"', text)?]).ok()?)
    };
    FINDER.find_iter(json).filter_map(value).max()
}

//! Numbers, sizes, times and quotations, as people read them.

use rollbook_core::secret::{Finder, Masker};
use rollbook_trace::Timestamp;

/// `1234567` as `1,234,567`.
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 turn`, `2 turns`.
pub fn count(value: impl TryInto<u64>, noun: &str) -> String {
    let value = value.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", number(value), if value == 1 { "" } else { "s" })
}

pub fn duration(ms: u64) -> String {
    let seconds = ms / 1000;
    match seconds {
        _ if ms < 100 => format!("{ms}ms"),
        0..60 => format!("{seconds}.{}s", ms % 1000 / 100),
        60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        3600..172_800 => format!("{}h {:02}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

pub fn bytes(size: u64) -> String {
    let unit = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1_000, "kB")].into_iter().find(|(unit, _)| size >= *unit);
    unit.map_or_else(
        || format!("{size} B"),
        |(unit, name)| format!("{}.{} {name}", size / unit, size % unit * 10 / unit),
    )
}

/// The local date and time.
pub fn date(time: Timestamp) -> String {
    let local =
        jiff::Timestamp::from_millisecond(time.0).map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    local.map(|time| time.strftime("%Y-%m-%d %H:%M").to_string()).unwrap_or_default()
}

/// The start of `text` on one line, with each run of white space as one space.
pub fn one_line(text: &str) -> String {
    const MAX_BYTES: usize = 1000;
    text[..text.floor_char_boundary(MAX_BYTES)].split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `text` with its likely secrets replaced, for a report that quotes a session. JSON stays JSON.
pub fn masked(text: String) -> String {
    let mut bytes = text.into_bytes();
    Masker::new(Finder::default()).mask(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

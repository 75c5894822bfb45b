//! The lines of the other agent's files that a session was read from.

use rollbook_core::error::{IoContext, Result};

use crate::Trace;
use crate::event::Place;

const BLOCK_BYTES: u64 = 1 << 20;

impl Trace {
    /// Visits each line of each of [`Trace::files`], unpacked and without its line end. A log has none.
    ///
    /// # Errors
    /// If a file can no longer be read.
    pub fn visit_lines(&self, mut visit: impl FnMut(Place, &[u8])) -> Result<()> {
        for (number, file) in (0..).zip(self.source_files()) {
            let mut place = Place::new(number, 0);
            let mut give = |line: &[u8]| {
                place.line += 1;
                visit(place, line.strip_suffix(b"\r").unwrap_or(line));
            };
            let mut offset = 0;
            let mut block = Vec::new();
            let mut line = Vec::new();
            while file.read_up_to(offset, BLOCK_BYTES, &mut block).doing("read", &file.path)? > 0 {
                let mut start = 0;
                for end in memchr::memchr_iter(b'\n', &block) {
                    line.extend_from_slice(&block[start..end]);
                    give(&line);
                    line.clear();
                    start = end + 1;
                }
                line.extend_from_slice(&block[start..]);
                offset += block.len() as u64;
                block.clear();
            }
            if !line.is_empty() {
                give(&line);
            }
        }
        Ok(())
    }
}

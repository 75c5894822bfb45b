//! The stat cache's key, which shows that a file has not changed without reading it.

use std::time::{SystemTime, UNIX_EPOCH};

use rollbook_trace::Timestamp;

use super::Stamp;

/// The kernel stamps files from a clock that moves in ticks, and some file systems keep only every other second.
const TICK_NS: i128 = 50_000_000;
const COARSE_TICK_NS: i128 = 2_100_000_000;

/// A stamp that was taken before its file was read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CachedStat {
    pub(crate) stamp: Stamp,
    /// The file had only just changed, so a further change in the same tick would leave the stamp as it is.
    is_too_recent: bool,
}

impl CachedStat {
    pub(crate) fn new(stamp: Stamp) -> Self {
        let (seconds, nanoseconds) = stamp.changed;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i128);
        let age = now - (i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds));
        Self { stamp, is_too_recent: age.abs() < if nanoseconds == 0 { COARSE_TICK_NS } else { TICK_NS } }
    }

    /// A time since which the file has not changed.
    pub(crate) fn unchanged_since(&self) -> Timestamp {
        let (seconds, nanoseconds) = self.stamp.changed;
        // One tick of the kernel's clock later, which is at most this long.
        let tick_ms = if nanoseconds == 0 { (COARSE_TICK_NS / 1_000_000) as i64 } else { 10 };
        Timestamp(seconds.saturating_mul(1_000).saturating_add(i64::from(nanoseconds / 1_000_000) + tick_ms))
    }

    /// Whether the file may change again and keep its stamp.
    pub(crate) fn is_too_recent(&self) -> bool {
        self.is_too_recent
    }

    /// Whether what was read then is sure to be what is there now.
    pub(crate) fn proves_unchanged(&self, now: &Stamp) -> bool {
        !self.is_too_recent && self.stamp == *now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_from_the_current_tick_of_the_clock_proves_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut stamp = Stamp::at(file.path()).unwrap();
        // In whole seconds and a little ahead, so that it stays within one tick for four seconds.
        stamp.changed = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + 2, 0);
        assert!(!CachedStat::new(stamp).proves_unchanged(&stamp));
        stamp.changed.0 -= 3_600;
        assert!(CachedStat::new(stamp).proves_unchanged(&stamp));
    }
}

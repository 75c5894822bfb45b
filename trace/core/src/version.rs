//! The version of the bytes on disk.

/// The version of the log and bundle format that this build writes.
pub const FORMAT_VERSION: u16 = 1;

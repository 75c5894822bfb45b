//! The log: a header, then checksummed frames that hold hash-chained events and the blobs that they name.
//!
//! There is one writer and any number of readers. A blob's frame comes before the first event that names it. Only
//! the writer repairs a file, and only its torn tail. `docs/format.md` gives the layout.

mod blob;
mod bundle;
mod frame;
mod medium;
mod reader;
mod shared;
mod writer;

pub(crate) use self::blob::{Blobs, SHARED_BYTES, compress};
pub(crate) use self::bundle::{Target, Workspace, copy};
pub use self::frame::FORMAT_VERSION;
pub(crate) use self::frame::{is_bundle, looks_like_log};
pub use self::medium::{Medium, MemoryMedium};
pub(crate) use self::reader::{Reader, Scan, undamaged};
pub(crate) use self::shared::{Batch, Shared};
pub use self::writer::Log;
pub(crate) use self::writer::lock;

//! The log: a header, then checksummed frames that hold hash-chained events and the blobs that they name.
//!
//! There is one writer and any number of readers. A blob's frame comes before the first event that names it. Only
//! the writer repairs a file, and only its torn tail. `docs/reference/format.md` gives the layout.

mod blob;
mod bundle;
mod frame;
mod medium;
mod reader;
mod shared;
mod writer;

pub use self::blob::{Blobs, Packed, SHARED_BYTES, compress};
pub use self::bundle::{Target, Workspace, copy};
pub use self::frame::{MAX_BYTES as MAX_BLOB_BYTES, is_bundle, looks_like_log};
pub use self::medium::{Medium, MemoryMedium};
pub use self::reader::{Reader, Scan, undamaged};
pub use self::shared::{Batch, Published, Shared};
pub use self::writer::{Log, lock};

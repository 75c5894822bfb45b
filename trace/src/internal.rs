//! What Rollbook's other crates need of this one. Like all that is `#[doc(hidden)]`, it may change in any release.

pub use crate::files::folder_of;
pub use crate::json::without_bom;

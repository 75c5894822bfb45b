//! Sessions as Parquet tables, whose sums are those of `stats`.
//!
//! `docs/reference/tables.md` describes the schema, and a test keeps the two equal. A column may be added to a version.
//! Removing one, or changing its type or meaning, needs a new [`SCHEMA_VERSION`].

mod calls;
mod column;
mod findings;
mod id;
mod inferences;
mod rows;
mod scale;
mod sessions;
mod table;
mod turns;
mod work;
mod writer;

pub use self::findings::UnreadableFile;
pub use self::id::SessionIds;
pub use self::rows::{PlainLabels, RowOptions, Rows};
pub use self::table::Table;
pub use self::writer::{SCHEMA_VERSION, TableWriter};

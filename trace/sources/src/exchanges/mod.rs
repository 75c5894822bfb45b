//! Deriving a session's threads, turns and calls from its requests to a model and their responses.
//!
//! The recording proxy does this as the traffic passes, and the reader of YAML recordings as it reads a file.

mod calls;
mod compaction;
mod http;
mod members;
mod own_ids;
mod parsed_request;
mod response_reader;
mod spawns;
mod thread;
mod threads;

pub use self::http::{is_logged_header, wire_of_path};
pub use self::members::{Members, STREAMING_FIELDS, elements, items, member, with_route};
pub use self::own_ids::{CACHE_KEY, ID_FIELDS, OWN_IDS_OPTION, UUID, own_ids};
pub use self::parsed_request::{SentRequest, settings};
pub use self::response_reader::ResponseReader;
pub use self::thread::Stop;
pub use self::threads::Threads;

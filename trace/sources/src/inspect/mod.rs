//! The logs of Inspect, in both forms. Each sample of each epoch is a session.
//!
//! A `.json` log is one document. An `.eval` log is a zip archive with a header and a file for each sample, and is
//! searched as any archive is. Either way, a sample is read as a JSON log that has only that sample.
//!
//! | Module | Does |
//! | --- | --- |
//! | `detect` | Finds the samples |
//! | `events` | Lists a sample's requests and runs of tools |
//! | `read` | Derives the events, and the task with its score |

mod detect;
mod events;
mod read;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;
use crate::layout::Layout;

const NAME: &str = "inspect";

pub(crate) const AGENT: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<detect::Head>, read: read::read }),
    has_random_ids: true,
    layout: Layout { list: Some("samples"), ..Layout::LINES },
    ..Agent::named(NAME, "Inspect")
};

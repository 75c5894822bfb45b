//! Plain lists of messages: alone in a file, or as the rows of a dataset in JSON, JSON Lines or Parquet.
//!
//! | Modules | Do |
//! | --- | --- |
//! | `row` | Finds the messages among a row's columns |
//! | `detect`, `parquet` | Make each row a session |
//! | `read` | Derives the events of one row or list |

mod detect;
mod parquet;
mod read;
mod row;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;
use crate::layout::Layout;

const NAME: &str = "messages";

pub(crate) const AGENT: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<detect::Shape>, read: read::read }),
    layout: Layout { has_header: false, list: Some("messages"), ..Layout::LINES },
    ..Agent::named(NAME, "a list of messages")
};

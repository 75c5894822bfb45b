//! OpenTelemetry traces in OTLP JSON, with the GenAI conventions of any age or those of OpenInference.
//!
//! A session is one trace, or the traces of one conversation. Its spans may be in any order and in several files.
//!
//! | Module | Does |
//! | --- | --- |
//! | `walk`, `span` | Find the spans and log records in a file, and read their attributes |
//! | `detect` | Sorts them into sessions |
//! | `model`, `tool` | Say what a span of a request or of a tool's run holds, in each convention |
//! | `read` | Follows the tree of spans, and derives the events |

mod detect;
mod model;
mod read;
mod span;
mod tool;
mod walk;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;
use crate::layout::Layout;

const NAME: &str = "otlp";

pub(crate) const AGENT: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<detect::Head>, read: read::read }),
    has_random_ids: true,
    layout: Layout { has_header: false, ..Layout::LINES },
    ..Agent::named(NAME, "OTLP")
};

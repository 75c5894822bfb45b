//! The cassettes of VCR.py, in YAML or JSON. Each file is one session, derived as the proxy would have from the same
//! traffic, so it can be served and exported as a recording.

mod cassette;
mod detect;
mod interaction;
mod read;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;
use crate::layout::Layout;

pub(crate) const AGENT: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<detect::Head>, read: read::read }),
    layout: Layout { headers: Some(interaction::all_headers), ..Layout::LINES },
    ..Agent::named("vcr", "VCR.py")
};

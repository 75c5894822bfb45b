//! The description of one agent or trace format, which is all that the rest of Rollbook knows of it.

use std::sync::Arc;

use rollbook_core::error::Result;
use rollbook_core::json::Object;

use crate::derived::Derived;
use crate::detect::AnyCandidates;
use crate::file::SourceFile;
use crate::home::{Homes, SessionFolder};
use crate::launch::Launcher;
use crate::layout::Layout;
use crate::purpose::Client;
use crate::redrive::Redriver;
use crate::resume::Resumer;
use crate::tool::{FileEdit, Report, Tools};
use crate::varies::Variation;

/// One agent or trace format. Each field comes from the file of its folder that the comment names.
pub struct Agent {
    /// Its name in a session's first event.
    pub name: &'static str,
    /// Its name for a person to read.
    pub title: &'static str,
    /// `detect.rs` and `read.rs`. Without a reader, the agent can only be recorded and replayed through a proxy.
    pub(crate) reader: Option<Reader>,
    /// `detect.rs`: where it keeps its sessions on this machine.
    pub session_folders: Option<fn(&Homes) -> Vec<SessionFolder>>,
    /// Whether its files hold each text whole, in JSON strings. A search may then rule a file out without parsing it.
    pub stores_text_as_json: bool,
    /// Whether a session's id and the time of its start tell it from any other. An id that comes from a file's name, or that
    /// a user chose, does not.
    pub has_random_ids: bool,
    /// `tools.rs`: what its tools do.
    pub(crate) tools: &'static [Tools],
    /// `tools.rs`: the edits in a call's arguments, if the arguments have the shape of one of its tools.
    pub(crate) edits: fn(&str) -> Vec<FileEdit>,
    /// `tools.rs`: the edits that one of its records reports, or a whole file if that is one document.
    pub(crate) reported_edits: Option<fn(&Object<'_>) -> Vec<Report>>,
    /// `write.rs`.
    pub layout: Layout,
    /// `launch.rs`.
    pub launcher: Option<Launcher>,
    /// `client.rs`.
    pub client: Option<Client>,
    /// `resume.rs`. Without it, sessions are neither repaired nor written for the agent.
    pub resumer: Option<Resumer>,
    /// `varies.rs`.
    pub variation: Variation,
    /// `redrive.rs`.
    pub redriver: Option<Redriver>,
}

/// How an agent's files are found and read.
pub(crate) struct Reader {
    /// `detect::candidates::<YourDetector>`.
    pub(crate) candidates: fn() -> Box<dyn AnyCandidates>,
    pub(crate) read: Read,
}

/// Derives the events of the session with this id. It may use only these files, since an import keeps no others.
type Read = fn(&str, &[Arc<SourceFile>], &mut Derived) -> Result<()>;

impl Agent {
    /// An agent of which nothing is known but its names.
    pub(crate) const fn named(name: &'static str, title: &'static str) -> Self {
        Self {
            name,
            title,
            reader: None,
            session_folders: None,
            stores_text_as_json: false,
            has_random_ids: false,
            tools: &[],
            edits: |_| Vec::new(),
            reported_edits: None,
            layout: Layout::LINES,
            launcher: None,
            client: None,
            resumer: None,
            variation: Variation::NONE,
            redriver: None,
        }
    }
}

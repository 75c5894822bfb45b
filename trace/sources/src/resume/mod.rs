//! What an agent does when it resumes a session, and writing sessions that it can resume.
//!
//! | Module | Does |
//! | --- | --- |
//! | `inspect` | Shows a stored item to the rows of the agent's vendor in the table of refusals |
//! | `mend` | Chooses and makes the change for each fault |
//! | `content` | The changes inside one call, result or block |
//! | `records` | Holds a file's records while they change, and keeps their links whole |
//! | `conversation` | A conversation that belongs to no agent, for a handoff |

mod content;
pub(crate) mod conversation;
mod inspect;
mod mend;
mod records;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_core::error::Result;
use rollbook_core::fault::{Fault, OnResume};
use rollbook_core::json::Object;
use rollbook_core::wire::refusal::Vendor;

pub use self::content::FitImage;
pub use self::conversation::Said;
pub use self::mend::{Defect, Mend, MendedFile, NO_RESULT, Spot};
use crate::file::SourceFile;
pub use crate::home::Homes;

/// How one agent resumes a session. It comes from `resume.rs` in the agent's folder.
pub struct Resumer {
    /// The provider that the agent was tried against. No other's refusals are judged.
    pub vendor: Vendor,
    /// The version that was tried, which later ones are taken to follow. It is empty if the files name none.
    pub(crate) tried_version: &'static [u32],
    pub(crate) heals: &'static [Fault],
    pub(crate) refused: &'static [Fault],
    /// If records name their parents: the pause below which the agent itself takes the record before for a lost parent.
    pub relinks_within_ms: Option<u64>,
    /// It rewrites the ids and the reasoning in another model's replies as it sends them.
    pub rewrites_foreign_replies: bool,
    pub(crate) format: &'static dyn Format,
}

impl Resumer {
    /// Whether this version of the agent is known to do what [`Resumer::on_resume`] says.
    pub fn knows_version(&self, version: &str) -> bool {
        let numbers: Vec<u32> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
        numbers.as_slice() >= self.tried_version
    }

    pub fn on_resume(&self, fault: Fault) -> Option<OnResume> {
        let lists = [(self.heals, OnResume::Heals), (self.refused, OnResume::Refused)];
        lists.into_iter().find(|(faults, _)| faults.contains(&fault)).map(|(_, outcome)| outcome)
    }

    /// Decides which of a session's `files` a copy consists of, and gives each its new id and name.
    pub fn plan_copy(&self, id: &str, files: &[Arc<SourceFile>], homes: &Homes) -> Result<CopyPlan> {
        self.format.plan_copy(id, files, homes)
    }

    /// A new session that holds `conversation` and nothing else, for the current folder.
    pub fn write(&self, conversation: &[Said], homes: &Homes) -> (Destination, Vec<u8>) {
        let destination = self.format.destination(new_uuid(), &homes.cwd, homes);
        let lines = self.format.write(conversation, &destination);
        (destination, lines.iter().flat_map(|line| format!("{line}\n").into_bytes()).collect())
    }
}

/// Where a new session goes.
#[derive(Debug, Clone)]
pub struct Destination {
    pub id: String,
    /// The folder that it works in.
    pub project: PathBuf,
    /// The file of its root thread.
    pub path: PathBuf,
    /// The command that goes on with it.
    pub command: Vec<String>,
}

pub struct CopyPlan {
    pub destination: Destination,
    /// The files of its threads, the root's first.
    pub threads: Vec<CopiedFile>,
    /// The files that are copied unchanged, with their new paths.
    pub companions: Vec<(Arc<SourceFile>, PathBuf)>,
    /// The files that the copy goes on pointing into.
    pub bases: Vec<Arc<SourceFile>>,
}

pub struct CopiedFile {
    pub source: Arc<SourceFile>,
    pub path: PathBuf,
    pub(crate) rename: Box<Rename>,
}

/// Gives what a copy has in place of a record: the record under the new ids, perhaps after a header that was missing.
pub(crate) type Rename = dyn FnMut(&Object<'_>) -> String;

impl CopiedFile {
    /// A copy that keeps its ids.
    pub fn in_place(source: Arc<SourceFile>) -> Self {
        Self { path: source.path.clone(), source, rename: Box::new(|record| record.with("", None)) }
    }
}

/// The names of the members that lead from a record to a value.
pub(crate) type Members = &'static [&'static str];

/// Where a record keeps its *pieces*: its calls, results, reasoning and blocks of a message.
#[derive(Clone, Copy)]
pub(crate) enum Holder {
    /// The value there is one piece.
    One(Members),
    /// The value there is the content of one message.
    Blocks(Members),
    /// The value there is a whole conversation.
    Items(Members),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Call,
    Result,
}

/// How an agent's records are edited and written. It comes from `resume.rs` in the agent's folder.
pub(crate) trait Format: Sync {
    fn holder(&self, record: &Object<'_>) -> Option<Holder>;

    /// If `piece` is a call or a result: which, and its member that holds the call's id.
    fn side(&self, piece: &Object<'_>) -> Option<(Side, &'static str)>;

    /// `block` as the vendor is sent it, if that has another shape.
    fn as_sent(&self, _block: &Object<'_>) -> Option<String> {
        None
    }

    /// A piece that answers `call` with `text`, as an error.
    fn error_result(&self, call: &Object<'_>, text: &str) -> String;

    /// A record that holds `result`, and is the child of `previous`.
    fn result_record(&self, previous: &Object<'_>, result: &str) -> String;

    /// What stands in for a record that has lost all its pieces. It keeps the record's links, and is never sent.
    fn emptied(&self, record: &Object<'_>, note: &str) -> String;

    /// Where a compaction names the first record that it keeps.
    fn first_kept(&self) -> Option<Members> {
        None
    }

    /// The member that numbers a file's records without gaps.
    fn ordinal(&self) -> Option<&'static str> {
        None
    }

    fn destination(&self, id: String, project: &Path, homes: &Homes) -> Destination;

    fn plan_copy(&self, id: &str, files: &[Arc<SourceFile>], homes: &Homes) -> Result<CopyPlan>;

    /// The lines of a new session.
    fn write(&self, conversation: &[Said], destination: &Destination) -> Vec<serde_json::Value>;
}

pub(crate) fn new_uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// `object` with the JSON text `value` for its member `key`, which is added if it is not there.
pub(crate) fn with_member(object: &Object<'_>, key: &str, value: &str) -> String {
    if object.members().any(|(name, _)| name == key) {
        return object.with(key, Some(value));
    }
    let mut text = object.with(key, None);
    text.pop();
    let comma = if text.len() > 1 { "," } else { "" };
    format!("{text}{comma}{}:{value}}}", rollbook_core::json::quote(key))
}

/// The JSON object `text`, with the JSON text `value` at the end of `members`.
pub(crate) fn set(text: &str, members: &[&str], value: &str) -> String {
    let Some((first, rest)) = members.split_first() else { return value.to_owned() };
    let object = Object::parse(text.as_bytes()).unwrap_or_default();
    with_member(&object, first, &set(object.get(first).map_or("{}", |inner| inner.get()), rest, value))
}

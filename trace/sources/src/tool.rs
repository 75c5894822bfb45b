//! What agents' tools do. Code outside this crate asks for a tool's kind or a call's edits, and never tests a name.

use std::path::Path;

use rollbook_core::event::{Change, FileChange};
use rollbook_core::json::Object;

/// What a tool's name tells of its calls. It is worked out on reading, and never stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ToolKind {
    /// It applies a patch, and changes no file but those that the patch names.
    Patch,
    /// It edits one file.
    Editor,
    /// It runs a command line.
    Shell,
    /// It types into a command that is still running, or waits for one.
    ShellInput,
    /// It changes no file.
    Reader,
    /// It waits for a job or a sub-agent, or reads what one has printed. It changes no file itself.
    Poller,
    /// It starts a sub-agent.
    Spawner,
    /// It is not known, and may do anything.
    Other,
}

impl ToolKind {
    /// Whether it changes no file.
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Reader | Self::Poller)
    }

    /// Whether editing files is its whole job.
    pub fn edits(self) -> bool {
        matches!(self, Self::Patch | Self::Editor)
    }
}

/// One row of an agent's table of tools.
pub(crate) struct Tools {
    pub(crate) kind: ToolKind,
    pub(crate) names: &'static [&'static str],
    /// The argument that says what a call works on: a shell's command, a file's path, or a sub-agent's task.
    pub(crate) subject: Option<&'static str>,
}

/// One call's change to one file, whichever agent's tool made it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileEdit {
    /// The file, as the call names it. Empty if the call does not name it in a known way.
    pub path: String,
    /// The file's new name, if the edit also moves it.
    pub moved_to: Option<String>,
    pub change: Change,
    pub content: EditContent,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EditContent {
    /// All that the file holds after the edit or, if it is deleted, before.
    Whole(String),
    /// Parts of the file, each before and after.
    Replacements(Vec<(String, String)>),
    /// A part of the file before and after, in however many places the file had it.
    ReplacedEverywhere(String, String),
    /// The lines of a diff.
    Hunks(String),
}

fn without_dot(name: &str) -> &Path {
    Path::new(name.trim_start_matches("./"))
}

/// A call names a file from where it ran, so either name may be the longer one.
fn is_same_file(a: &Path, b: &Path) -> bool {
    a.ends_with(b) || b.ends_with(a)
}

impl FileEdit {
    pub(crate) fn new(path: impl Into<String>, change: Change, content: EditContent) -> Self {
        Self { path: path.into(), moved_to: None, change, content }
    }

    /// The edits in a unified diff, in which git's or jsdiff's header starts each file.
    pub(crate) fn in_unified_diff(diff: &str) -> Vec<Self> {
        let mut edits = Vec::<Self>::new();
        let mut is_in_header = false;
        for line in diff.split_inclusive('\n') {
            if line.starts_with("diff --git ") || line.starts_with("Index: ") {
                edits.push(Self::new("", Change::Update, EditContent::Hunks(String::new())));
                is_in_header = true;
            }
            is_in_header &= !line.starts_with("@@");
            let Some(Self { path, content: EditContent::Hunks(hunks), .. }) = edits.last_mut() else { continue };
            if !is_in_header && line != "\n" {
                hunks.push_str(line);
            } else if let Some(name) = name_in_header(line) {
                *path = name.into();
            }
        }
        edits
    }

    /// The one of a call's `edits` that gave the file `path` its content.
    pub fn of_path<'a>(edits: &'a [Self], path: &str) -> Option<&'a Self> {
        let path = Path::new(path);
        let names = edits.iter().flat_map(|edit| [&edit.path].into_iter().chain(&edit.moved_to).zip([edit; 2]));
        let names = names.map(|(name, edit)| (without_dot(name), edit));
        let alike = names.filter(|(name, _)| is_same_file(name, path));
        let (name, edit) = alike.min_by_key(|(name, _)| (*name != path, name.as_os_str().len()))?;
        edit.moved_to.as_ref().is_none_or(|target| Path::new(target).ends_with(name)).then_some(edit)
    }

    /// Whether `path` is the file that it starts from.
    pub fn is_of(&self, path: &str) -> bool {
        is_same_file(without_dot(&self.path), Path::new(path))
    }

    /// The changes that it makes. A move is a deletion and an addition.
    pub(crate) fn into_changes(self) -> Vec<FileChange> {
        match self.moved_to {
            Some(target) => vec![FileChange::new(self.path, Change::Delete), FileChange::new(target, Change::Add)],
            None => vec![FileChange::new(self.path, self.change)],
        }
    }
}

/// The file that a diff's `---` or `+++` line names, unless it stands for no file.
fn name_in_header(line: &str) -> Option<&str> {
    let name = ["--- a/", "+++ b/", "--- ", "+++ "].iter().find_map(|start| line.strip_prefix(start))?;
    name.split(['\t', '\n']).next().filter(|name| name.trim_start_matches('/') != "dev/null")
}

/// What an agent's file says that one call did to files.
pub(crate) struct Report {
    pub(crate) call_id: String,
    pub(crate) edits: Vec<FileEdit>,
}

impl Report {
    pub(crate) fn of_unified_diff(call_id: String, diff: &str) -> Self {
        Self { call_id, edits: FileEdit::in_unified_diff(diff) }
    }

    /// The report of a tool that edits one file, and so need not name it.
    pub(crate) fn of_hunks(call_id: String, hunks: String) -> Self {
        Self { call_id, edits: vec![FileEdit::new("", Change::Update, EditContent::Hunks(hunks))] }
    }
}

/// The arguments with which agents' tools replace every occurrence of a text.
const EVERYWHERE: [&str; 3] = ["replace_all", "replaceAll", "allow_multiple"];

/// What an agent calls the arguments of its tools that edit one file.
pub(crate) struct EditArguments {
    pub(crate) path: &'static [&'static str],
    /// The whole new content.
    pub(crate) content: &'static [&'static str],
    /// The text to replace, and its replacement. A call with several pairs lists them under `edits`.
    pub(crate) old: &'static str,
    pub(crate) new: &'static str,
}

impl EditArguments {
    pub(crate) fn read(&self, input: &str) -> Vec<FileEdit> {
        let arguments = Object::parse(input.as_bytes()).unwrap_or_default();
        let first = |keys: &[&str]| keys.iter().find_map(|key| arguments.string(key));
        let pair = |edit: &Object<'_>| edit.string(self.old).zip(edit.string(self.new));
        let replacements = || match arguments.array("edits").as_slice() {
            [] => Some(vec![pair(&arguments)?]),
            edits => edits.iter().map(|edit| pair(&Object::of(*edit)?)).collect(),
        };
        let is_everywhere = EVERYWHERE.iter().any(|key| arguments.flag(key) == Some(true));
        let everywhere = || pair(&arguments).filter(|_| is_everywhere);
        let content = first(self.content)
            .map(EditContent::Whole)
            .or_else(|| everywhere().map(|(old, new)| EditContent::ReplacedEverywhere(old, new)))
            .or_else(|| replacements().map(EditContent::Replacements));
        let path = first(self.path).unwrap_or_default();
        Vec::from_iter(content.map(|content| FileEdit::new(path, Change::Update, content)))
    }
}

/// `path`, relative to the working folder if it is inside it. The agent may have run on Windows.
pub(crate) fn relative<'a>(cwd: Option<&str>, path: &'a str) -> &'a str {
    let below = |cwd: &str| path.strip_prefix(cwd.trim_end_matches(['/', '\\']))?.strip_prefix(['/', '\\']);
    cwd.and_then(below).or(path.strip_prefix("./")).unwrap_or(path)
}

//! The text of a failed assertion. Control characters from a session are escaped, since the text goes to a terminal.

use std::path::{Path, PathBuf};

use crate::{Finding, Node, OwnerGraph, Query, Seq, Trace};

/// More offenders than this are only counted.
const MAX_SHOWN: usize = 10;

/// The message of a failed assertion while it is being built. Use it to write your own assertions.
#[derive(Debug)]
#[must_use]
pub struct Failure {
    lines: Vec<String>,
    offenders: usize,
    /// The first offender's session, as arguments of a command.
    session: Option<String>,
    commands: Vec<String>,
}

impl Failure {
    /// A failure that opens with this line.
    pub fn new(headline: impl Into<String>) -> Self {
        Self { lines: vec![headline.into()], offenders: 0, session: None, commands: Vec::new() }
    }

    /// Adds a line.
    pub fn note(mut self, text: impl AsRef<str>) -> Self {
        self.lines.push(format!("  {}", text.as_ref()));
        self
    }

    /// Adds an offending event, with its place and its owners.
    pub fn event(mut self, trace: &Trace, seq: Seq, title: impl Into<String>) -> Self {
        if !self.start_offender(title.into()) {
            return self;
        }
        let Some(record) = trace.record(seq) else { return self };
        let files = trace.files();
        self = self.note(match record.place.and_then(|place| Some((files.get(place.file as usize)?, place.line))) {
            Some((file, line)) => format!("at {}:{line}", file.display()),
            None => format!("at {}, event {seq}", trace.path().display()),
        });
        let query = trace.query();
        let graph = OwnerGraph::of(trace.session());
        let node = Node::of(record, trace.session());
        // An event that does not create its object, such as a result, is shown as part of that object.
        let itself = Some(&node).filter(|node| node.seq() != Some(seq));
        for owner in itself.into_iter().chain(graph.owners(&node)) {
            self = self.note(format!("in {}", describe(&query, owner)));
        }
        if self.commands.is_empty() { self.command(trace, "why", &seq.to_string()) } else { self }
    }

    /// Suggests `rollbook VERB SESSION REST`. A session that is only in memory is saved to a temporary file for that.
    pub fn command(mut self, trace: &Trace, verb: &str, rest: &str) -> Self {
        let session = self.session.get_or_insert_with(|| arguments(trace));
        self.commands.push(format!("rollbook {verb} {session} {rest}").trim_end().to_owned());
        self
    }

    /// Panics with the text, at the line of the test that called.
    #[track_caller]
    pub fn raise(self) -> ! {
        panic!("{self}")
    }

    pub(super) fn finding(mut self, trace: &Trace, finding: &Finding<String>) -> Self {
        let title = format!("{}[{}]: {}", finding.severity, finding.rule, finding.message);
        self = match (finding.event, finding.offset, finding.line) {
            (Some(seq), None, _) => self.event(trace, seq, title),
            _ if !self.start_offender(title) => self,
            (_, offset, line) => {
                let place = line.map(|line| format!(":{line}")).or(offset.map(|offset| format!(", byte {offset}")));
                let this = self.note(format!("at {}{}", finding.file.display(), place.unwrap_or_default()));
                if this.commands.is_empty() { this.command(trace, "check", "") } else { this }
            }
        };
        if self.offenders <= MAX_SHOWN { self.note(&finding.advice) } else { self }
    }

    /// Counts an offender and, if there is room to show it, adds its title and returns true.
    fn start_offender(&mut self, title: String) -> bool {
        self.offenders += 1;
        if self.offenders <= MAX_SHOWN {
            self.lines.extend([String::new(), title]);
        }
        self.offenders <= MAX_SHOWN
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut lines = self.lines.clone();
        if self.offenders > MAX_SHOWN {
            lines.extend([String::new(), format!("and {} more", self.offenders - MAX_SHOWN)]);
        }
        if !self.commands.is_empty() {
            lines.extend([String::new(), "To look further:".into()]);
            lines.extend(self.commands.iter().map(|command| format!("  {command}")));
        }
        lines.iter().try_for_each(|line| writeln!(f, "{}", escape_controls(line)))
    }
}

/// Escapes each character that a terminal would act on, or that would reorder the text around it.
fn escape_controls(text: &str) -> String {
    let spell = |character: char| match character {
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => character.escape_unicode().to_string(),
        _ if character.is_control() => character.escape_default().to_string(),
        _ => character.to_string(),
    };
    text.chars().map(spell).collect()
}

fn describe(query: &Query<'_>, node: &Node) -> String {
    let session = query.session();
    let described = match node {
        Node::Thread(id) => query.thread(*id).map(|thread| thread.to_string()),
        Node::Turn(id) => query.turn(Some(*id)).map(|turn| turn.to_string()),
        Node::Inference(id) => session.inferences.get(id).map(|inference| query.view(inference).to_string()),
        Node::Call(id) => query.call(*id).map(|call| call.to_string()),
        Node::Approval(id) => session.approvals.get(id).map(|approval| query.view(approval).to_string()),
        Node::Hook(id) => Some(format!("the hook at event {}", id.0)),
        Node::Compaction(id) => Some(format!("the compaction at event {}", id.0)),
        Node::File(path) => Some(path.clone()),
        Node::Session => Some(format!("session {}", session.id)),
        _ => None,
    };
    described.unwrap_or_else(|| "an object that is missing".into())
}

/// The arguments by which a command names this session, from any folder.
fn arguments(trace: &Trace) -> String {
    let quoted = |word: &str| shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into);
    let path = |path: &Path| quoted(&std::path::absolute(path).unwrap_or_else(|_| path.into()).to_string_lossy());
    let files = trace.files();
    if files.len() > 1 && files[0] == trace.path() {
        // Its events have these numbers only when all of its files are read together.
        let folder = files[0].ancestors().find(|folder| files.iter().all(|file| file.starts_with(folder)));
        let folder = folder.filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        format!("{} --session {}", path(folder), quoted(&trace.session().id))
    } else if trace.path().is_file() {
        path(trace.path())
    } else {
        path(&saved(trace).unwrap_or_else(|| trace.path().to_owned()))
    }
}

fn saved(trace: &Trace) -> Option<PathBuf> {
    let file = tempfile::Builder::new().prefix("rollbook-failed-").suffix(".rollbook").tempfile().ok()?;
    trace.export_bundle(file.path()).ok()?;
    file.into_temp_path().keep().ok()
}

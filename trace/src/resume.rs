//! Writing sessions that another agent resumes: a repaired copy of its own, or a conversation from elsewhere.
//!
//! A new session is made in memory, and is checked and mended until `check` finds no error. Nothing is written before
//! [`NewSession::write`], and no existing file is ever changed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_core::data::Data;
use rollbook_core::error::IoContext;
use rollbook_core::fault::Fault;
use rollbook_core::files;
use rollbook_sources::resume::{CopiedFile, CopyPlan, Defect, Resumer};
pub use rollbook_sources::resume::{Destination, FitImage, Homes, Said};
use rollbook_sources::{AGENTS, Agent, SourceFile};
use serde::Serialize;

use crate::output::Draft;
use crate::{Finding, Result, Rule, Severity, Source};

/// One change can bring another fault to light, as a mended chain may show a call that has no result.
const MAX_PASSES: usize = 4;
/// How many files are written before the first of them gets its name. Each holds a descriptor until then.
const MAX_DRAFTS: usize = 64;

/// One way in which a new session differs from its source.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The rule that was broken, if one was.
    pub rule: Option<Rule>,
    /// The source's file, where the change is to one line.
    pub file: Option<String>,
    /// That line.
    pub line: Option<u64>,
    /// What was done.
    pub action: String,
}

impl Change {
    /// A change that belongs to no rule and no line.
    pub fn general(action: String) -> Self {
        Self { rule: None, file: None, line: None, action }
    }
}

/// What came of making a new session.
#[derive(Default)]
#[non_exhaustive]
pub struct Attempt {
    /// `None` if there was nothing to mend, or if errors remain.
    pub session: Option<NewSession>,
    /// The changes, in the order of the source's lines.
    pub changes: Vec<Change>,
    /// The errors that could not be mended, at the source's lines.
    pub unmended: Vec<Finding<String>>,
}

/// A session that passes `check`, and has not been written yet.
pub struct NewSession {
    /// Where it goes, and how to resume it.
    pub destination: Destination,
    /// Each file with its path, the root's first.
    files: Vec<(Arc<SourceFile>, PathBuf)>,
}

impl NewSession {
    /// Writes its files, which only the user can read. None has its own name until it is whole, and the root's gets its name
    /// last, so no agent finds half a session.
    ///
    /// # Errors
    /// If a file cannot be written.
    pub fn write(&self) -> Result<()> {
        for batch in self.files.rchunks(MAX_DRAFTS) {
            let drafts = batch.iter().map(|(file, path)| draft_of(file, path)).collect::<Result<Vec<_>>>()?;
            for (draft, (_, path)) in drafts.into_iter().zip(batch).rev() {
                draft.publish(false).doing("write", path)?;
                files::sync_name(path)?;
            }
        }
        Ok(())
    }
}

/// The content of `file`, synced and ready to be named `path`.
fn draft_of<'a>(file: &SourceFile, path: &'a Path) -> Result<Draft<'a>> {
    files::create_folder(files::folder_of(path))?;
    let mut content = file.content().doing("read", &file.path)?;
    let draft = Draft::new(path).doing("create", path)?;
    std::io::copy(&mut content, &mut draft.file()).and_then(|_| draft.file().sync_data()).doing("write", path)?;
    Ok(draft)
}

/// An agent for which sessions can be written.
#[derive(Clone, Copy)]
pub struct Target {
    agent: &'static Agent,
    resumer: &'static Resumer,
}

impl Target {
    /// Every such agent.
    pub fn all() -> impl Iterator<Item = Self> {
        AGENTS.iter().filter_map(|agent| Some(Self { agent, resumer: agent.resumer.as_ref()? }))
    }

    /// Its name in a session's first event.
    pub fn name(self) -> &'static str {
        self.agent.name
    }

    /// Its name for a person to read.
    pub fn title(self) -> &'static str {
        self.agent.title
    }

    /// A session that holds `conversation`. Whatever in it the agent's provider would refuse is mended.
    ///
    /// # Errors
    /// If the new session cannot be read back.
    pub fn session_of(self, conversation: &[Said], homes: &Homes, fit: FitImage) -> Result<Attempt> {
        let (destination, content) = self.resumer.write(conversation, homes);
        let threads = vec![CopiedFile::in_place(in_memory(&destination.path, content))];
        let id = destination.id.clone();
        let plan = CopyPlan { destination, threads, companions: Vec::new(), bases: Vec::new() };
        let mut mending = Mending::new(self, id, plan, fit)?;
        mending.run()?;
        let mut attempt = mending.finish();
        attempt.changes.iter_mut().for_each(|change| (change.file, change.line) = (None, None));
        Ok(attempt)
    }
}

/// A copy of `source` with the least changes that let its agent go on. `None` unless it is a [`Target`]'s session.
///
/// # Errors
/// If its files cannot be read.
pub fn repair(source: &Source, homes: &Homes, fit: FitImage) -> Result<Option<Attempt>> {
    let Some((id, files)) = source.original_files()? else { return Ok(None) };
    let agent = Agent::of_files(&files)?;
    let Some(target) = agent.and_then(|agent| Some(Target { agent, resumer: agent.resumer.as_ref()? })) else {
        return Ok(None);
    };
    let plan = target.resumer.plan_copy(&id, &files, homes)?;
    let mut mending = Mending::new(target, id, plan, fit)?;
    mending.run()?;
    let is_changed = !mending.changes.is_empty();
    let attempt = mending.finish();
    Ok(Some(Attempt { session: attempt.session.filter(|_| is_changed), ..attempt }))
}

/// A session on its way from its source to a copy that passes.
struct Mending {
    target: Target,
    fit: FitImage,
    /// The id that the files of `plan` have now.
    id: String,
    plan: CopyPlan,
    /// For each thread: its source, and once it has been copied, the source's line behind each of its lines.
    origins: Vec<(PathBuf, Option<Vec<u64>>)>,
    /// What `check` says of the files of `plan` as they are now.
    findings: Vec<Finding>,
    changes: Vec<Change>,
}

impl Mending {
    fn new(target: Target, id: String, plan: CopyPlan, fit: FitImage) -> Result<Self> {
        let origins = plan.threads.iter().map(|thread| (thread.source.path.clone(), None)).collect();
        let mut mending = Self { target, fit, id, plan, origins, findings: Vec::new(), changes: Vec::new() };
        mending.check()?;
        Ok(mending)
    }

    fn check(&mut self) -> Result<()> {
        let files = self.plan.threads.iter().map(|thread| &thread.source).chain(&self.plan.bases).cloned().collect();
        self.findings = Source::of_files((self.id.clone(), files)).check(Source::WINDOW)?.findings;
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        for _ in 0..MAX_PASSES {
            let changes = self.changes.len();
            if !self.findings.iter().any(|finding| finding.repairable) {
                break;
            }
            (0..self.plan.threads.len()).try_for_each(|thread| self.mend(thread))?;
            self.id.clone_from(&self.plan.destination.id);
            self.check()?;
            if self.changes.len() == changes {
                break;
            }
        }
        Ok(())
    }

    /// Replaces a thread's file with a mended one in memory.
    fn mend(&mut self, thread: usize) -> Result<()> {
        // A torn end needs no repair, but cannot stay in a copy.
        let is_wanted = |finding: &Finding, it: &Defect| finding.repairable || it.fault == Fault::DamagedLine;
        let (rules, defects): (Vec<_>, Vec<_>) = self
            .findings
            .iter()
            .flat_map(|finding| finding.defects.iter().map(move |defect| (finding, defect)))
            .filter(|(finding, defect)| defect.file as usize == thread && is_wanted(finding, defect))
            .map(|(finding, defect)| (finding.rule, defect))
            .unzip();
        let copy = &mut self.plan.threads[thread];
        let mended = self.target.resumer.mend(&self.target.agent.layout, copy, &defects, self.fit)?;
        *copy = CopiedFile::in_place(in_memory(&copy.path, mended.content));
        let (source, origins) = &mut self.origins[thread];
        for mend in mended.mends {
            let line = Some(line_in_source(origins, defects[mend.defect].at.line));
            let file = Some(source.display().to_string());
            self.changes.push(Change { rule: Some(rules[mend.defect]), file, line, action: mend.action });
        }
        *origins = Some(mended.origins.into_iter().map(|line| line_in_source(origins, line)).collect());
        Ok(())
    }

    fn finish(mut self) -> Attempt {
        let mut unmended = std::mem::take(&mut self.findings);
        unmended.retain(|finding| finding.severity == Severity::Error);
        for finding in &mut unmended {
            let thread = self.plan.threads.iter().position(|thread| thread.source.path == finding.file);
            let Some((source, origins)) = thread.map(|thread| &self.origins[thread]) else { continue };
            finding.file.clone_from(source);
            finding.line = finding.line.map(|line| line_in_source(origins, line));
        }
        let thread_of = |change: &Change| {
            self.origins.iter().position(|(source, _)| Some(source.display().to_string()) == change.file)
        };
        self.changes.sort_by_cached_key(|change| (thread_of(change), change.line));
        let CopyPlan { destination, threads, companions, .. } = self.plan;
        let files = threads.into_iter().map(|thread| (thread.source, thread.path)).chain(companions).collect();
        let session = unmended.is_empty().then_some(NewSession { destination, files });
        Attempt { session, changes: self.changes, unmended: unmended.into_iter().map(Finding::by_name).collect() }
    }
}

fn line_in_source(origins: &Option<Vec<u64>>, line: u64) -> u64 {
    origins.as_ref().and_then(|origins| origins.get(usize::try_from(line).ok()?.checked_sub(1)?)).map_or(line, |it| *it)
}

fn in_memory(path: &Path, content: Vec<u8>) -> Arc<SourceFile> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    SourceFile::new(path.to_owned(), name, Data::Memory(content.into())).into()
}

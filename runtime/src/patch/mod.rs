//! The patch format of `apply_patch`.
//!
//! A patch is parsed, then worked out in memory against the files, and only then written: all of it or none. It runs
//! inside Rollbook, not in a sandbox, so it checks the sandbox's rules itself.

mod disk;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use rollbook_core::build;
use rollbook_core::os::{self, RealPath};
use rollbook_machine::Confinement;
use rollbook_machine::patch::edit;
use rollbook_machine::patch::parse::{self, Chunk, Section};
use rollbook_trace::Digest;
use rollbook_trace::event::{CallResult, Change, FileChange};
use rollbook_trace::workspace::Kind;

use self::disk::{Content, Step};
use crate::call_result::timed;
use crate::sandbox::{Refusal, Rules, resolve, resolve_parent};
use crate::secret_file::is_secret_file;
use crate::sync::lock;

/// Two patches to one file, from parallel calls or threads, must not both start from the same content.
static PATCH_LOCK: Mutex<()> = Mutex::new(());

/// Applies `patch` to the files under `cwd`, with full access if there is no `confinement`. Blocks.
pub(crate) fn apply(patch: &str, cwd: &Path, confinement: Option<&Confinement>) -> CallResult {
    let started = Instant::now();
    let _guard = lock(&PATCH_LOCK);
    let outcome = Draft::of(patch, cwd, confinement)
        .map_err(|message| format!("{message}\nNo file was changed.\n"))
        .and_then(Draft::commit);
    timed(outcome.unwrap_or_else(|message| CallResult::exited(1, message.as_str())), started)
}

/// The content of the file at `path`, if `confinement` lets it be read, or else a message for the model. Blocks.
pub(crate) fn read_confined(path: &Path, confinement: &Confinement) -> Result<Vec<u8>, String> {
    let path = resolve(path).map_err(|error| error.to_string())?;
    match Rules::of(confinement).hidden_by(&path) {
        Some(hidden) => Err(withheld_message(hidden)),
        None => disk::read(&path).map(|content| content.bytes).map_err(|error| error.to_string()),
    }
}

fn withheld_message(hidden: &Path) -> String {
    format!(
        "the sandbox withholds {}, since it may hold credentials. If the task needs it, use a command with \
         `sandbox_permissions` set to `require_escalated`, so that the user is asked.",
        hidden.display()
    )
}

/// What a patch will do, worked out in memory. Later sections see what earlier ones did.
struct Draft {
    cwd: PathBuf,
    rules: Option<Rules>,
    files: Vec<Step>,
    /// A line for each section.
    summary: String,
}

impl Draft {
    fn of(patch: &str, cwd: &Path, confinement: Option<&Confinement>) -> Result<Self, String> {
        let sections = parse::parse(patch)?;
        let resolved = cwd.real_path().map_err(|error| format!("Cannot work in {}: {error}.", cwd.display()))?;
        let mut draft =
            Self { cwd: resolved, rules: confinement.map(Rules::of), files: Vec::new(), summary: String::new() };
        for section in &sections {
            let (verb, path, done) = match section {
                Section::Add { path, lines } => ("add", path, draft.add(path, lines)),
                Section::Delete { path } => ("delete", path, draft.delete(path)),
                Section::Update { path, move_to, chunks } => ("update", path, draft.update(path, *move_to, chunks)),
            };
            done.map_err(|reason| format!("Cannot {verb} {path}: {reason}"))?;
        }
        Ok(draft)
    }

    fn add(&mut self, written: &str, lines: &[&str]) -> Result<(), String> {
        let path = self.locate(written, resolve_parent)?;
        if self.kind(&path)?.is_some() {
            return Err("it exists already. Use `*** Update File:`, or delete it earlier in the same patch.".into());
        }
        let bytes = lines.iter().flat_map(|line| line.bytes().chain(*b"\n")).collect();
        // A script that is deleted and written anew stays executable.
        let template = disk::read(&path).ok().and_then(|old| old.template);
        self.set(path, false, Some(Content { bytes, template }));
        self.summary += &format!("A {written}\n");
        Ok(())
    }

    fn delete(&mut self, written: &str) -> Result<(), String> {
        let path = self.locate(written, resolve_parent)?;
        match self.kind(&path)? {
            None => return Err("there is no such file.".into()),
            Some(Kind::Folder) => return Err("it is a folder. Delete its files one by one.".into()),
            Some(_) => self.set(path, true, None),
        }
        self.summary += &format!("D {written}\n");
        Ok(())
    }

    fn update(&mut self, written: &str, move_to: Option<&str>, chunks: &[Chunk<'_>]) -> Result<(), String> {
        // An edit goes to a link's target, unless this patch has removed the link. A move is about the name itself.
        let is_drafted = resolve_parent(&self.cwd.join(written)).is_ok_and(|name| self.drafted(&name).is_some());
        let path = self.locate(written, if move_to.is_some() || is_drafted { resolve_parent } else { resolve })?;
        let old = match self.kind(&path)? {
            None => return Err("there is no such file. Use `*** Add File:` to create it.".into()),
            Some(Kind::File) => match self.drafted(&path).and_then(|file| file.content.clone()) {
                Some(content) => content,
                None => disk::read(&path).map_err(sentence)?,
            },
            Some(Kind::Link) => return Err("it is a symbolic link, which a patch cannot move.".into()),
            Some(_) => return Err("it is not a regular file.".into()),
        };
        let new = Content { bytes: edit::apply(&old.bytes, chunks)?, ..old };
        if let Some(written) = move_to {
            self.set(path, true, None);
            let refusal = |reason| format!("cannot move it to {written}: {reason}");
            let target = self.locate(written, resolve_parent).map_err(refusal)?;
            if self.kind(&target).map_err(refusal)?.is_some() {
                return Err(refusal("that exists already. Delete it earlier in the same patch.".into()));
            }
            self.set(target, false, Some(new));
        } else {
            self.set(path, true, Some(new));
        }
        self.summary += &format!("M {}\n", move_to.unwrap_or(written));
        Ok(())
    }

    /// Where a path of the patch leads, if that may be written.
    fn locate(&self, written: &str, resolve: fn(&Path) -> std::io::Result<PathBuf>) -> Result<PathBuf, String> {
        let path = resolve(&self.cwd.join(written)).map_err(sentence)?;
        let Some(rules) = &self.rules else { return Ok(path) };
        match rules.check(&path) {
            Ok(()) => Ok(path),
            Err(Refusal::Protected(kept)) => Err(format!("the sandbox keeps {} read-only.", kept.display())),
            Err(Refusal::Unreadable(hidden)) => Err(withheld_message(hidden)),
            Err(Refusal::Alias) => Err("Windows may take this name for another, so give the plain, long one.".into()),
            Err(Refusal::Outside) if rules.writable.is_empty() => Err("the sandbox is read-only.".into()),
            Err(Refusal::Outside) => {
                let roots: Vec<_> = rules.writable.iter().map(|root| root.to_string_lossy()).collect();
                Err(format!("{} is outside the sandbox's writable roots ({}).", path.display(), roots.join(", ")))
            }
        }
    }

    fn drafted(&self, path: &Path) -> Option<&Step> {
        self.files.iter().find(|file| file.path == path)
    }

    fn kind(&self, path: &Path) -> Result<Option<Kind>, String> {
        match self.drafted(path) {
            Some(file) => Ok(file.content.as_ref().map(|_| Kind::File)),
            None => disk::kind(path).map_err(sentence),
        }
    }

    /// `existed` counts only the first time that a path is touched.
    fn set(&mut self, path: PathBuf, existed: bool, content: Option<Content>) {
        match self.files.iter_mut().find(|file| file.path == path) {
            Some(file) => file.content = content,
            None => self.files.push(Step { path, existed, content }),
        }
    }

    fn commit(mut self) -> Result<CallResult, String> {
        self.files.retain(|file| file.existed || file.content.is_some());
        disk::commit(&self.files).map_err(|failure| {
            let not_restored: Vec<_> = failure.not_restored.iter().map(|path| self.shown(path)).collect();
            let state = match not_restored.is_empty() {
                true => "No file was changed.".into(),
                false => format!("These could not be put back as they were: {}.", not_restored.join(", ")),
            };
            format!("Cannot write {}: {}.\n{state}\n", self.shown(failure.path), failure.error)
        })?;

        let files = self.files.iter().map(|step| {
            let change = match step.content {
                None => Change::Delete,
                Some(_) if step.existed => Change::Update,
                Some(_) => Change::Add,
            };
            // A short secret could be guessed from the hash of its file.
            let content = step.content.as_ref().filter(|it| !is_secret_file(&step.path, &it.bytes));
            let hash = content.map(|content| Digest::of(&content.bytes));
            build!(FileChange { hash, ..FileChange::new(self.shown(&step.path), change) })
        });
        let output = format!("Success. Updated the following files:\n{}", self.summary);
        Ok(build!(CallResult { files: files.collect(), ..CallResult::exited(0, output.as_str()) }))
    }

    fn shown(&self, path: &Path) -> String {
        os::portable_name(path.strip_prefix(&self.cwd).unwrap_or(path))
    }
}

fn sentence(error: std::io::Error) -> String {
    format!("{error}.")
}

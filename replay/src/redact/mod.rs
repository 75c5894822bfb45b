//! Taking secrets out of a session, so that it can be shared.
//!
//! | A session of | Is redacted by |
//! | --- | --- |
//! | Rollbook's runtime | Masking what it observed, and letting the machine make the rest again |
//! | Another agent | Masking that agent's files, which stay in their format |
//! | A recorder | Masking each event |
//!
//! Each takes two passes. The first only learns the secrets, so that a value which is recognised in one place is also
//! replaced in earlier ones. The result is then searched for them, checked, and replayed. [`redact`] fails if that
//! cannot be done. A [`Redactor`] then masks the events as they stand, and says why.
//!
//! ```no_run
//! use rollbook_trace::{Trace, secret::Finder};
//!
//! let finder = Finder::default().with_pattern(r"ACME-\d{8}")?;
//! let redacted = rollbook_replay::redact::redact(&Trace::open("failure.rollbook")?, &finder)?;
//! redacted.trace.export_bundle("shared.rollbook")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod events;
mod files;
mod outline;
mod quotes;
mod remake;
mod scrub;
mod stream;
mod workspace;

use std::collections::BTreeMap;

use rollbook_core::build;
use rollbook_core::log::{Log, MemoryMedium};
use rollbook_core::secret::Finder;
use rollbook_trace::event::{Event, Record};
use rollbook_trace::{FlawKind, Position, Seq, Trace, check};

use self::events::EventMasker;
use self::quotes::Stretches;
use self::scrub::Scrubber;

/// A likely secret in a session. Its value is not here, so this may be shown.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Secret {
    /// What it looks like.
    pub kind: &'static str,
    /// Where it is first recognised.
    pub at: Position,
}

/// A session without its secrets.
#[derive(Debug)]
#[non_exhaustive]
pub struct Redacted {
    /// The session, in memory.
    pub trace: Trace,
    /// Each different value that was replaced.
    pub secrets: Vec<Secret>,
    /// Why the session was masked as it stands, if it was. It may then not check or replay as its source does.
    pub as_it_stands: Option<Error>,
}

/// Whether a redacted session has the workspace files of its source. They are never masked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkspaceFiles {
    /// It has neither the files nor their hashes.
    LeftOut,
    /// It has them as they are. Ask [`Redactor::secrets_in_files`] first.
    Kept,
}

/// Why a session cannot be redacted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rollbook_trace::Error),
    #[error("redacting would change what happened: event {event} is {recorded}, and would be {now}")]
    #[non_exhaustive]
    Changed { event: Seq, recorded: String, now: String },
    #[error("redacting would change what `check` finds")]
    ChecksOtherwise,
    #[error("the session does not replay with this build, so its requests cannot be made again")]
    NotReplayable,
    #[error("a secret ({kind}) would still be in the result, because the session puts it together from other text")]
    #[non_exhaustive]
    Left { kind: &'static str },
}

/// Takes the secrets out of sessions and texts that are shared together. One value gets one replacement in all.
pub struct Redactor {
    finder: Finder,
    scrubber: Scrubber,
    secrets: Vec<Secret>,
}

impl Redactor {
    /// A redactor of what `finder` finds.
    pub fn new(finder: Finder) -> Self {
        Self { scrubber: Scrubber::new(finder.clone()), finder, secrets: Vec::new() }
    }

    /// Notes the secrets in all that can be read of a session, but for its workspace files.
    ///
    /// # Errors
    /// If the session is in another agent's files, and one of them cannot be read.
    pub fn learn(&mut self, trace: &Trace) -> Result<(), Error> {
        let secrets = &mut self.secrets;
        files::mask(trace, &mut self.scrubber, |_| true, |scrubber, at, _| note(scrubber, at, secrets))?;
        visit_events(trace, &mut self.scrubber, |scrubber, record| {
            note(scrubber, Position::Event(record.seq), secrets)
        });
        Ok(())
    }

    /// Like [`learn`](Self::learn), where only these short `quotes` from the session are shared. It passes over the lines
    /// that have nothing in common with them.
    ///
    /// # Errors
    /// As for [`learn`](Self::learn).
    pub fn learn_for_quotes(&mut self, trace: &Trace, quotes: &[&str]) -> Result<(), Error> {
        if quotes.is_empty() {
            return Ok(());
        }
        quotes.iter().for_each(|quote| self.mask(&mut quote.as_bytes().to_vec(), Position::Event(Seq(1))));
        // A user's pattern may find a secret of any length, and a log has no lines to pass over.
        let may_narrow = !self.finder.has_own_patterns() && !trace.files().is_empty();
        let spellings = quotes::spellings(quotes);
        let Some(stretches) = may_narrow.then(|| Stretches::of(&spellings)).flatten() else { return self.learn(trace) };
        if !stretches.is_empty() {
            let secrets = &mut self.secrets;
            let is_wanted = |part: &[u8]| stretches.are_in(part);
            files::mask(trace, &mut self.scrubber, is_wanted, |scrubber, at, _| note(scrubber, at, secrets))?;
        }
        Ok(())
    }

    /// Masks a text that is shared beside a session, and notes its secrets as being `at` that place.
    pub fn mask(&mut self, text: &mut [u8], at: Position) {
        self.scrubber.text(text);
        note(&self.scrubber, at, &mut self.secrets);
    }

    /// Each different secret that it has noted.
    pub fn secrets(&self) -> &[Secret] {
        &self.secrets
    }

    /// The workspace files that hold a likely or a noted secret in any of their versions, each with the kind of one.
    ///
    /// # Errors
    /// If the session has snapshots, and their files cannot be read.
    pub fn secrets_in_files(
        &self,
        trace: &Trace,
    ) -> Result<BTreeMap<String, &'static str>, rollbook_trace::workspace::Error> {
        workspace::with_secrets(trace, |text| {
            self.finder.find(text).first().map(|found| found.kind).or_else(|| self.scrubber.masker.remnant(text))
        })
    }

    /// Redacts a session that was given to [`learn`](Self::learn). If the result cannot check and replay as `trace` does,
    /// the session is masked as it stands.
    ///
    /// # Errors
    /// If a secret would be left even so.
    pub fn redact(&mut self, trace: &Trace, files: WorkspaceFiles) -> Result<Redacted, Error> {
        let (trace, as_it_stands) = match redact_faithfully(trace, &mut self.scrubber, files) {
            Ok(redacted) => (redacted, None),
            Err(reason) => (mask_without_replay_check(trace, &mut self.scrubber, files)?, Some(reason)),
        };
        Ok(Redacted { trace, secrets: self.secrets.clone(), as_it_stands })
    }
}

/// The likely secrets in a session, each once. Its workspace files are not looked at.
///
/// # Errors
/// If some of its files cannot be read.
pub fn likely_secrets(trace: &Trace, finder: &Finder) -> Result<Vec<Secret>, Error> {
    Ok(redactor_for(trace, finder)?.secrets)
}

/// Replaces what `finder` finds. The result says that it was redacted, and checks and replays as `trace` does. It has
/// no workspace files.
///
/// # Errors
/// If no such result is possible, or the session is damaged.
pub fn redact(trace: &Trace, finder: &Finder) -> Result<Redacted, Error> {
    let Redactor { mut scrubber, secrets, .. } = redactor_for(trace, finder)?;
    Ok(Redacted {
        trace: redact_faithfully(trace, &mut scrubber, WorkspaceFiles::LeftOut)?,
        secrets,
        as_it_stands: None,
    })
}

/// What keeps the log of a session from being copied whole, if anything does. A torn tail does not.
pub fn damage(trace: &Trace) -> Option<rollbook_trace::Error> {
    for flaw in trace.flaws().iter().filter(|flaw| flaw.kind != FlawKind::TornTail) {
        if let Position::Byte { offset, .. } = flaw.at {
            let path = trace.path().to_owned();
            return Some(rollbook_trace::Error::Damaged { path, offset, reason: flaw.message.clone() });
        }
    }
    let logged = if trace.files().is_empty() { trace.records() } else { &[] };
    logged.iter().find_map(|record| trace.load(record).err())
}

fn redactor_for(trace: &Trace, finder: &Finder) -> Result<Redactor, Error> {
    let mut redactor = Redactor::new(finder.clone());
    redactor.learn(trace)?;
    Ok(redactor)
}

fn note(scrubber: &Scrubber, at: Position, secrets: &mut Vec<Secret>) {
    secrets.extend(scrubber.masker.kinds().skip(secrets.len()).map(|kind| Secret { kind, at }));
}

/// Masks each event, only so that the scrubber learns its secrets.
fn visit_events(trace: &Trace, scrubber: &mut Scrubber, mut after_each: impl FnMut(&Scrubber, &Record)) {
    let mut events = EventMasker::new(trace, WorkspaceFiles::LeftOut);
    for record in trace.records() {
        events.mask(scrubber, record);
        after_each(scrubber, record);
    }
}

/// The kind of a secret that is still in `trace`, if one is.
fn leftover_secret_kind(trace: &Trace, scrubber: &mut Scrubber) -> Option<&'static str> {
    scrubber.audit(|scrubber| visit_events(trace, scrubber, |_, _| {}))
}

/// The session with its files masked. `None` if it has no files, or if they still hold a secret that only their events
/// show, such as one in chunks or in base64.
fn rewritten(trace: &Trace, scrubber: &mut Scrubber) -> Result<Option<Trace>, Error> {
    let rewritten = (!trace.files().is_empty()).then(|| files::rewrite(trace, scrubber)).transpose()?;
    Ok(rewritten.filter(|rewritten| leftover_secret_kind(rewritten, scrubber).is_none()))
}

fn redact_faithfully(trace: &Trace, scrubber: &mut Scrubber, files: WorkspaceFiles) -> Result<Trace, Error> {
    if let Some(damage) = damage(trace) {
        return Err(damage.into());
    }
    let replays = |trace: &Trace| crate::replay(trace, &Default::default()).is_ok_and(|report| report.ok);
    let redacted = match rewritten(trace, scrubber)? {
        Some(rewritten) => rewritten,
        None if trace.session().behaviour.is_some() => {
            let remade = build_in_memory(trace, |log| remake::remake(trace, scrubber, files, log));
            without_leftover_secret(
                remade.map_err(|error| if replays(trace) { error } else { Error::NotReplayable })?,
                scrubber,
            )?
        }
        None => without_leftover_secret(
            build_in_memory(trace, |log| mask_each_event(trace, scrubber, files, log))?,
            scrubber,
        )?,
    };
    if findings(trace) != findings(&redacted) || trace.records().len() != redacted.records().len() {
        return Err(Error::ChecksOtherwise);
    }
    if !replays(&redacted) && replays(trace) {
        return Err(Error::NotReplayable);
    }
    Ok(redacted)
}

fn mask_without_replay_check(trace: &Trace, scrubber: &mut Scrubber, files: WorkspaceFiles) -> Result<Trace, Error> {
    if let Ok(Some(rewritten)) = rewritten(trace, scrubber) {
        return Ok(rewritten);
    }
    let masked = build_in_memory(trace, |log| {
        mask_each_event(trace, scrubber, files, log)?;
        // The new log is whole, so it must say itself that its source was not.
        if damage(trace).is_some() {
            let message = "the session that this was exported from is damaged, and what could not be read is missing";
            let time = trace.records().last().and_then(|record| record.time);
            log.append(time, build!(Event::Warned { thread: None, approval: None, message: message.into() }))?;
        }
        Ok(())
    })?;
    without_leftover_secret(masked, scrubber)
}

fn without_leftover_secret(trace: Trace, scrubber: &mut Scrubber) -> Result<Trace, Error> {
    leftover_secret_kind(&trace, scrubber).map_or(Ok(trace), |kind| Err(Error::Left { kind }))
}

fn mask_each_event(trace: &Trace, scrubber: &mut Scrubber, files: WorkspaceFiles, log: &mut Log) -> Result<(), Error> {
    let mut events = EventMasker::new(trace, files);
    for record in trace.records() {
        append(log, trace, files, Record::new(record.seq, record.time, events.mask(scrubber, record)))?;
    }
    Ok(())
}

/// Appends an event of `source` under its own number.
fn append(log: &mut Log, source: &Trace, files: WorkspaceFiles, record: Record) -> Result<Record, Error> {
    log.skip_to(record.seq);
    if let (Event::SnapshotTaken { snapshot, .. }, WorkspaceFiles::Kept) = (&record.event, files) {
        source.copy_snapshot(snapshot, log)?;
    }
    Ok(log.append(record.time, record.event)?)
}

/// The session that `write` appends to a new log.
fn build_in_memory(like: &Trace, write: impl FnOnce(&mut Log) -> Result<(), Error>) -> Result<Trace, Error> {
    let medium = MemoryMedium::default();
    write(&mut Log::new(medium.clone()))?;
    Ok(Trace::from_bytes(like.path(), medium.contents())?)
}

/// The rules that the session's events break. Faults of its file, such as a torn tail, need not be copied.
fn findings(trace: &Trace) -> Vec<rollbook_trace::Rule> {
    let end = trace.records().last().map(|record| record.seq).unwrap_or_default();
    check(&trace.until(end)).findings.iter().map(|finding| finding.rule).collect()
}

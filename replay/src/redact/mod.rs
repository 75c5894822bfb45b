//! Taking secrets out of a session, so that it can be shared.
//!
//! | A session of | Is redacted by |
//! | --- | --- |
//! | Rollbook's runtime | Masking what it observed, and letting the machine make the rest again |
//! | Another agent | Masking that agent's files, which stay in their format |
//! | A recorder | Masking each event |
//!
//! Each takes two passes. The first only learns the secrets, so that a value which is recognised in one place is also
//! replaced in earlier ones. The result is then searched for them, checked, and replayed.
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
mod json;
mod remake;
mod scrub;
mod stream;

use std::collections::{BTreeMap, HashSet};

use rollbook_trace::event::Record;
use rollbook_trace::secret::Finder;
use rollbook_trace::{FlawKind, Log, MemoryMedium, Position, Seq, Trace, check, workspace};

use self::events::Events;
use self::scrub::Scrub;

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
    /// The session, in memory. It has no workspace files.
    pub trace: Trace,
    /// Each different value that was replaced.
    pub secrets: Vec<Secret>,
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

/// The likely secrets in a session, each once. Its workspace files are not looked at.
///
/// # Errors
/// If some of its content cannot be read.
pub fn likely_secrets(trace: &Trace, finder: &Finder) -> Result<Vec<Secret>, Error> {
    let (mut scrub, mut secrets) = (Scrub::new(finder.clone()), Vec::new());
    if trace.files().is_empty() {
        learn_from_events(trace, &mut scrub, &mut secrets)?;
    } else {
        learn_from_files(trace, &mut scrub, &mut secrets)?;
    }
    Ok(secrets)
}

/// The workspace files that hold a likely secret in any of their versions, each with the kind of one.
///
/// # Errors
/// If the session has snapshots, and their files cannot be read.
pub fn likely_secrets_in_files(
    trace: &Trace,
    finder: &Finder,
) -> Result<BTreeMap<String, &'static str>, workspace::Error> {
    let mut found = BTreeMap::new();
    let mut look = |path: String, content: Option<bytes::Bytes>| {
        found.extend(content.and_then(|content| Some((path, finder.find(&content).first()?.kind))));
    };
    let mut seen = HashSet::new();
    for (record, snapshot) in trace.snapshots().filter(|(_, snapshot)| snapshot.whole) {
        let tree = trace.files_at(snapshot.as_of.unwrap_or(record.seq))?;
        for entry in tree.entries().filter(|entry| entry.hash.is_some_and(|hash| seen.insert(hash))) {
            look(entry.path.to_string_lossy().into_owned(), tree.read(&entry.path)?);
        }
    }
    let versions = trace.file_versions()?;
    for changed in trace.file_changes() {
        if let Some((_, Some(after))) = versions.around(&changed) {
            look(changed.path.clone(), versions.read(after)?);
        }
    }
    Ok(found)
}

/// Replaces what `finder` finds. The result says that it was redacted, and checks and replays as `trace` does.
///
/// # Errors
/// If that cannot be had, or the session is damaged.
pub fn redact(trace: &Trace, finder: &Finder) -> Result<Redacted, Error> {
    let (mut scrub, secrets) = learn(trace, finder)?;
    Ok(Redacted { trace: faithful(trace, &mut scrub)?, secrets })
}

/// The same, for an export that is only to be read. Where [`redact`] would fail, the events are masked as they stand.
///
/// # Errors
/// If some of the session's content cannot be read.
pub fn redact_for_reading(trace: &Trace, finder: &Finder) -> Result<Redacted, Error> {
    let (mut scrub, secrets) = learn(trace, finder)?;
    let trace = match faithful(trace, &mut scrub) {
        Ok(redacted) => redacted,
        Err(_) => trace.with_records(masked_records(trace, &mut scrub)?),
    };
    Ok(Redacted { trace, secrets })
}

fn learn(trace: &Trace, finder: &Finder) -> Result<(Scrub, Vec<Secret>), Error> {
    let (mut scrub, mut secrets) = (Scrub::new(finder.clone()), Vec::new());
    learn_from_files(trace, &mut scrub, &mut secrets)?;
    learn_from_events(trace, &mut scrub, &mut secrets)?;
    Ok((scrub, secrets))
}

fn note(scrub: &Scrub, at: Position, secrets: &mut Vec<Secret>) {
    secrets.extend(scrub.masker.kinds().skip(secrets.len()).map(|kind| Secret { kind, at }));
}

fn learn_from_files(trace: &Trace, scrub: &mut Scrub, secrets: &mut Vec<Secret>) -> Result<(), Error> {
    Ok(files::mask(trace, scrub, |scrub, at, _| note(scrub, at, secrets))?)
}

fn learn_from_events(trace: &Trace, scrub: &mut Scrub, secrets: &mut Vec<Secret>) -> Result<(), Error> {
    let mut events = Events::new(trace);
    for record in trace.records() {
        events.mask(scrub, record)?;
        note(scrub, Position::Event(record.seq), secrets);
    }
    Ok(())
}

fn masked_records(trace: &Trace, scrub: &mut Scrub) -> Result<Vec<Record>, Error> {
    let mut events = Events::new(trace);
    let mask = |record: &Record| Ok(Record::new(record.seq, record.time, events.mask(scrub, record)?));
    trace.records().iter().map(mask).collect()
}

/// The kind of a secret that is still in `trace`, if one is.
fn remnant(trace: &Trace, scrub: &mut Scrub) -> Result<Option<&'static str>, Error> {
    scrub.audit(|scrub| learn_from_events(trace, scrub, &mut Vec::new()))
}

fn faithful(trace: &Trace, scrub: &mut Scrub) -> Result<Trace, Error> {
    for flaw in trace.flaws().iter().filter(|flaw| flaw.kind != FlawKind::TornTail) {
        if let Position::Byte { offset, .. } = flaw.at {
            let (path, reason) = (trace.path().to_owned(), flaw.message.clone());
            return Err(rollbook_trace::Error::Damaged { path, offset, reason }.into());
        }
    }
    let replays = |trace: &Trace| crate::replay(trace, &Default::default()).is_ok_and(|report| report.ok);
    let rewritten = (!trace.files().is_empty()).then(|| files::rewrite(trace, scrub)).transpose()?;
    let redacted = match rewritten {
        Some(rewritten) if remnant(&rewritten, scrub)?.is_none() => rewritten,
        _ if trace.session().behaviour.is_some() => {
            let remade = logged(trace, |log| remake::remake(trace, scrub, log));
            remade.map_err(|error| if replays(trace) { error } else { Error::NotReplayable })?
        }
        // That includes files which hold a secret in chunks or in base64, where only their events show it.
        _ => {
            let mut records = masked_records(trace, scrub)?.into_iter();
            logged(trace, |log| {
                records.try_for_each(|record| {
                    log.skip_to(record.seq);
                    Ok(log.append(record.time, record.event).map(drop)?)
                })
            })?
        }
    };
    if let Some(kind) = remnant(&redacted, scrub)? {
        return Err(Error::Left { kind });
    }
    if findings(trace) != findings(&redacted) || trace.records().len() != redacted.records().len() {
        return Err(Error::ChecksOtherwise);
    }
    if !replays(&redacted) && replays(trace) {
        return Err(Error::NotReplayable);
    }
    Ok(redacted)
}

/// The session that `write` appends to a new log.
fn logged(like: &Trace, write: impl FnOnce(&mut Log) -> Result<(), Error>) -> Result<Trace, Error> {
    let medium = MemoryMedium::default();
    write(&mut Log::new(medium.clone()))?;
    Ok(Trace::from_bytes(like.path(), medium.contents())?)
}

/// The rules that the session's events break. Faults of its file, such as a torn tail, need not be copied.
fn findings(trace: &Trace) -> Vec<rollbook_trace::Rule> {
    let end = trace.records().last().map(|record| record.seq).unwrap_or_default();
    check(&trace.until(end)).findings.iter().map(|finding| finding.rule).collect()
}

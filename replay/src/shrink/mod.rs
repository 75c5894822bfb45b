//! Cutting a failing session down to the smallest that still fails in the same way.
//!
//! It deletes records and shortens strings in the source, so the result is in the source's own format. The source is
//! only read. Its secrets are masked before the search, which would cut them into parts that no longer look like any.
//! Each smaller session is written to a scratch folder and read by the ordinary importers.
//!
//! ```no_run
//! use rollbook_replay::shrink::{Options, Test, shrink};
//! use rollbook_trace::{RuleSet, Trace};
//!
//! let test = Test::Rule { rules: &RuleSet::built_in(), name: "result-has-call", nth: 0 };
//! let shrunk = shrink(Trace::open("rollout.jsonl")?, test, "small.jsonl".as_ref(), Options::default())?;
//! println!("{} bytes are left", shrunk.after.bytes);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod aliases;
mod anonymize;
mod case;
mod load;
mod oracle;
mod output;
mod records;
mod search;
mod strings;
mod text;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use rollbook_core::error::IoContext;
use rollbook_core::secret::Finder;
use rollbook_trace::{Finding, OutputGuard, RuleSet, TemporaryFolder, Trace, UnknownRule};
use serde::Serialize;

use self::case::{Case, RecordId};
use self::load::Loaded;
use self::oracle::{MessageMatch, Oracle};
use crate::redact::{self, Redactor, WorkspaceFiles};

type Result<T, E = Error> = std::result::Result<T, E>;
type Scratch = tempfile::TempDir;

/// The folder of the scratch folder that each case is written to.
const TRIAL: &str = "trial";

/// What it means for a session to fail.
#[non_exhaustive]
pub enum Test<'a> {
    /// It has a finding of a built-in rule or of a user's own.
    Rule {
        /// The rules to check by.
        rules: &'a RuleSet,
        /// The rule's name.
        name: &'a str,
        /// Which of the rule's findings to keep, from 0. Errors come before warnings.
        nth: usize,
    },
    /// This function returns true for the session's file or folder. It is first called with the whole session.
    Custom(&'a mut dyn FnMut(&Path) -> io::Result<bool>),
}

/// Gets the size so far and the number of trials, before each trial. With `Break`, the best so far is written.
pub type Watcher<'a> = &'a mut dyn FnMut(Size, u64) -> ControlFlow<()>;

/// How to shrink.
#[derive(Default)]
#[non_exhaustive]
pub struct Options<'a> {
    /// Also replace all free text, paths, numbers, times and versions.
    pub anonymize: bool,
    /// Leave secrets as they are.
    pub keep_secrets: bool,
    /// What counts as a secret.
    pub finder: Finder,
    /// What the result must not replace, beside the source.
    pub guard: OutputGuard,
    /// The folder for its trials, which hold the session. By default it makes a private one.
    pub scratch: Option<&'a Path>,
    /// Follows the search, and may end it.
    pub watcher: Option<Watcher<'a>>,
}

/// How large a session's source is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Size {
    /// Its files.
    pub files: u64,
    /// Its lines, steps or events.
    pub records: u64,
    /// The bytes of its files. During the search, they are counted unpacked.
    pub bytes: u64,
}

/// What [`shrink`] wrote.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Shrunk {
    /// The size of the source.
    pub before: Size,
    /// The size of the result.
    pub after: Size,
    /// How many smaller sessions were tried.
    pub trials: u64,
    /// False if the watcher ended the search.
    pub finished: bool,
    /// For a rule, the finding in the result.
    pub finding: Option<Finding<String>>,
    /// With `anonymize`, the words that could not be replaced because the failure needs them.
    pub kept_words: Option<Vec<String>>,
    /// For each kind of secret, how many values were replaced in the source before it was shrunk.
    pub redacted: BTreeMap<&'static str, u64>,
}

/// Why a session could not be shrunk.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rollbook_trace::Error),
    #[error(transparent)]
    UnknownRule(#[from] UnknownRule),
    #[error("the session does not break `{rule}`")]
    #[non_exhaustive]
    NotBroken { rule: String, broken: Vec<String> },
    #[error("the findings of `{rule}` end with number {count}")]
    #[non_exhaustive]
    NoSuchFinding { rule: String, count: usize },
    #[error("the session does not fail the test to begin with")]
    Passes,
    #[error(
        "the fault is in the frames or the compression of the file, and is gone once its records are written again"
    )]
    Healed,
    #[error(transparent)]
    Redaction(#[from] redact::Error),
    #[error("the failure goes away once the session's secrets are replaced")]
    NeedsSecret,
    #[error("{0}")]
    Test(io::Error),
    #[error("{} exists", .0.display())]
    Exists(PathBuf),
}

/// Writes the smallest session that fails `test` as `trace` does to `output`: a file, or a folder if several are left.
///
/// # Errors
/// If the session does not fail, if its fault cannot be written again, if it fails only with its secrets, or if `output`
/// may not be replaced.
pub fn shrink<'a>(trace: Trace, mut test: Test<'a>, output: &Path, options: Options<'a>) -> Result<Shrunk> {
    let Options { anonymize, keep_secrets, finder, guard, scratch, watcher } = options;
    let guard = guard.session(&trace);
    output::check(output, &guard)?;
    let own_folder;
    let folder = match scratch {
        Some(folder) => folder,
        None => {
            own_folder = TemporaryFolder::new("shrink")?;
            own_folder.path()
        }
    };
    let mut redactor = Redactor::new(finder);
    if !keep_secrets {
        redactor.learn(&trace)?;
    }
    let mut redacted = BTreeMap::new();
    redactor.secrets().iter().for_each(|secret| *redacted.entry(secret.kind).or_default() += 1);
    let start = if redacted.is_empty() {
        Start::of(trace, false, test, folder)?
    } else {
        let masked = redactor.redact(&trace, WorkspaceFiles::LeftOut)?.trace;
        // The source is judged first: it decides which failure is meant, and whether there is one.
        let size = Start::of(trace, false, test.reborrow(), folder)?.size;
        let start = Start::of(masked, true, test, folder).map_err(|error| match error {
            Error::NotBroken { .. } | Error::NoSuchFinding { .. } | Error::Passes | Error::Healed => Error::NeedsSecret,
            error => error,
        });
        Start { size, ..start? }
    };
    let Start { case, oracle, starts, size: before, scratch } = start;
    let trial = scratch.path().join(TRIAL);
    let refused = HashSet::new();
    let mut shrinker = Shrinker { case, oracle, trial, refused, watcher, trials: 0, is_stopped: false, may_stop: true };
    shrinker.delete_files()?;
    for starts in &starts {
        shrinker.delete_runs(|id| starts.contains(&id), 1)?;
    }
    shrinker.reduce(false)?;
    if anonymize {
        shrinker.reduce(true)?;
    }
    let finished = !shrinker.is_stopped;
    let kept_words = anonymize.then(|| shrinker.anonymize()).transpose()?;
    let (after, finding) = shrinker.publish(output, &guard)?;
    Ok(Shrunk { before, after, trials: shrinker.trials, finished, finding, kept_words, redacted })
}

impl Test<'_> {
    fn reborrow(&mut self) -> Test<'_> {
        match self {
            Self::Rule { rules, name, nth } => Test::Rule { rules, name, nth: *nth },
            Self::Custom(fails) => Test::Custom(&mut **fails),
        }
    }
}

/// A whole session that has been seen to fail, ready for the search.
struct Start<'a> {
    case: Case,
    oracle: Oracle<'a>,
    /// The records that start a turn, and those that start a request.
    starts: [HashSet<RecordId>; 2],
    size: Size,
    scratch: Scratch,
}

impl<'a> Start<'a> {
    fn of(trace: Trace, is_in_memory: bool, test: Test<'a>, folder: &Path) -> Result<Self> {
        let scratch = Scratch::new_in(folder).doing("write in", folder)?;
        let Loaded { case, source, mut starts } = load::load(&trace, is_in_memory, &scratch)?;
        let bytes = source.as_ref().map_or_else(|| output::source_bytes(&trace), |source| output::bytes(&source.files));
        let size = Size { bytes, ..case.size() };
        // Someone else's test gets a copy, so that it sees the same kind of path each time and cannot harm the source.
        let source = source.filter(|_| matches!(test, Test::Rule { .. }));
        let is_copy = source.is_none();
        let written = source.map_or_else(|| case.write(&scratch.path().join(TRIAL))?.ok_or(Error::Healed), Ok)?;
        let oracle = Oracle::new(test, &trace, &written, is_copy)?;
        let trace = if is_copy {
            drop(trace);
            oracle.read(&written).ok_or(Error::Healed)?
        } else {
            trace
        };
        records::find_starts(&trace, &written, &mut starts);
        Ok(Self { case, oracle, starts, size, scratch })
    }
}

/// The search: the smallest case so far, and the means to try another.
struct Shrinker<'a> {
    case: Case,
    oracle: Oracle<'a>,
    /// The folder that each case is written to.
    trial: PathBuf,
    /// The cases that were tried and did not fail, so that none is tried twice.
    refused: HashSet<(u64, MessageMatch)>,
    watcher: Option<Watcher<'a>>,
    trials: u64,
    is_stopped: bool,
    may_stop: bool,
}

impl Shrinker<'_> {
    /// Repeats the passes until none helps, since shortening text can make a record needless, and the reverse.
    fn reduce(&mut self, any_member: bool) -> Result<()> {
        while !self.is_stopped {
            let bytes = self.case.bytes();
            self.delete_records()?;
            if !self.is_stopped {
                self.delete_values(any_member)?;
                self.shorten_strings()?;
            }
            if self.case.bytes() >= bytes {
                break;
            }
        }
        Ok(())
    }

    /// Goes on from `case` if it still fails, and says whether it does.
    fn attempt(&mut self, case: Case, matching: MessageMatch) -> Result<bool> {
        let size = self.case.size();
        let wants_stop = self.watcher.as_mut().is_some_and(|watcher| watcher(size, self.trials).is_break());
        self.is_stopped |= wants_stop && self.may_stop;
        let key = (case.fingerprint(), matching);
        if self.is_stopped || self.refused.contains(&key) {
            return Ok(false);
        }
        self.trials += 1;
        let fails =
            case.write(&self.trial)?.map_or(Ok(false), |written| self.oracle.still_fails(&written, matching))?;
        if fails {
            self.case = case;
        } else {
            self.refused.insert(key);
        }
        Ok(fails)
    }
}

impl Case {
    fn size(&self) -> Size {
        let records = self.parts.iter().filter(|part| part.is_primary()).map(|part| part.records.len() as u64).sum();
        Size { files: self.parts.len() as u64, records, bytes: self.bytes() }
    }
}

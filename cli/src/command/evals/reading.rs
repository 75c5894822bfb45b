//! Reading sets of runs on all cores, and giving each run its task and its verdict.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use regex::Regex;
use rollbook_core::secret::Finder;
use rollbook_replay::diff::Normalisers;
use rollbook_replay::diff::batch::{Labels, Run, Summariser, Verdicts};
use rollbook_replay::redact::likely_secrets;
use rollbook_report::junit::Unreadable;
use rollbook_trace::event::Outcome;
use rollbook_trace::{Digest, Prices, RuleSet, Source, Task, Trace};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::{App, prices, sessions};

/// What says whether a run passed. One of these judges all the runs, so that both sides are judged alike.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JudgedBy {
    Labels,
    Scores,
    Rules,
    Outcome,
}

impl JudgedBy {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Labels => "A run passes if its label says so.",
            Self::Scores => "A run passes if its file gives it a full score.",
            Self::Rules => "A run passes if the rules find no error in it.",
            Self::Outcome => "A run passes if its last turn completed, since there are no scores or labels.",
        }
    }

    /// What to do when runs have no verdict.
    pub(crate) fn hint(self) -> &'static str {
        match self {
            Self::Labels => "name each run in the labels by its session id or its path",
            Self::Scores => "scores give verdicts only if none is above 1; for other runs, give `--labels`",
            Self::Rules | Self::Outcome => "these sources do not record how a turn ended; give `--labels` or `--rules`",
        }
    }
}

/// How runs are to be read and judged.
pub(crate) struct Reading<'a> {
    pub(crate) key: Option<&'a str>,
    /// One file for all sets, or one for each.
    pub(crate) labels: &'a [PathBuf],
    pub(crate) rules: &'a [PathBuf],
    pub(crate) normalisers: &'a Normalisers,
    pub(crate) secrets: Finder,
    /// Whether to note which runs hold a secret, for a page that is to be without them.
    pub(crate) notes_secrets: bool,
}

/// One set of runs, as it was named.
pub(crate) struct Set<'a> {
    pub(crate) paths: Vec<&'a Path>,
    pub(crate) sources: Vec<Source>,
    /// The trials to keep, if not all.
    pub(crate) trials: Option<&'a [u64]>,
}

/// The sets of runs, read and judged.
pub(crate) struct Runs {
    pub(crate) sets: Vec<Vec<Run>>,
    /// The session of each run, by its place's `source`.
    pub(crate) sources: Vec<Source>,
    pub(crate) with_secrets: Vec<usize>,
    pub(crate) judged_by: JudgedBy,
    /// What each labels file said.
    pub(crate) verdicts: Vec<Verdicts>,
    pub(crate) unreadable: Vec<Unreadable>,
}

/// A run whose key and verdict may depend on the other runs.
struct ReadRun {
    run: Run,
    task: Task,
    /// A hash of its first prompt as it was written.
    prompt: Option<Digest>,
    /// Whether the rules found no error or, without own rules, whether it completed.
    is_sound: Option<bool>,
    /// What a labels file may call it, and what one that is for its set alone also may.
    names: [Vec<String>; 2],
    has_secrets: bool,
}

impl Reading<'_> {
    pub(crate) fn read(&self, app: &mut App, sets: Vec<Set<'_>>) -> Result<Runs> {
        let rules = self.rules.iter().try_fold(RuleSet::built_in(), RuleSet::with_file).map_err(Failure::new)?;
        let rules = rules.with_prices(prices::load(app)?);
        Prices::prepare();
        let labels: Vec<_> = self.labels.iter().map(Labels::read).collect::<Result<_, _>>().map_err(Failure::new)?;
        let pattern = self.key.map(Regex::new).transpose().map_err(|error| {
            let error = error.to_string();
            Failure::new(error.lines().last().unwrap_or_default().trim_start_matches("error: ")).within("--key")
        })?;
        let summariser = Summariser::new(self.normalisers, self.secrets.clone());
        let reader = RunReader { reading: self, rules, pattern, summariser };

        let mut sources = Vec::new();
        let mut keys = Keys::default();
        let mut read = Vec::new();
        for set in sets {
            read.push(reader.read_set(app, &set, &mut sources, &mut keys)?);
        }
        if reader.pattern.is_none() {
            use_task_keys(&mut read);
        }
        let judged_by = self.judged_by(&read);
        let has_other_scale = read.iter().flatten().any(|run| run.task.shows_other_scale());
        for run in read.iter_mut().flatten() {
            if has_other_scale {
                run.task = std::mem::take(&mut run.task).on_other_scale();
            }
            run.run.passed = if judged_by == JudgedBy::Scores { run.task.passed } else { run.is_sound };
        }
        let verdicts = apply_labels(&labels, &mut read)?;
        Ok(Runs {
            with_secrets: read.iter().flatten().filter(|it| it.has_secrets).map(|it| it.run.place.source).collect(),
            sets: read.into_iter().map(|set| set.into_iter().map(|it| it.run).collect()).collect(),
            sources,
            judged_by,
            verdicts,
            unreadable: unreadable(app),
        })
    }

    fn judged_by(&self, sets: &[Vec<ReadRun>]) -> JudgedBy {
        let is_scored = |run: &ReadRun| run.task.passed.is_some() || run.task.score.is_some();
        if !self.labels.is_empty() {
            JudgedBy::Labels
        } else if sets.iter().flatten().any(is_scored) {
            JudgedBy::Scores
        } else if !self.rules.is_empty() {
            JudgedBy::Rules
        } else {
            JudgedBy::Outcome
        }
    }
}

struct RunReader<'a> {
    reading: &'a Reading<'a>,
    rules: RuleSet,
    pattern: Option<Regex>,
    summariser: Summariser<'a>,
}

impl RunReader<'_> {
    fn read_set(
        &self,
        app: &mut App,
        set: &Set<'_>,
        sources: &mut Vec<Source>,
        keys: &mut Keys,
    ) -> Result<Vec<ReadRun>> {
        let mut sessions_in = HashMap::<_, usize>::new();
        set.sources.iter().for_each(|source| *sessions_in.entry(source.path()).or_default() += 1);
        let read = |source: &Source| {
            let trace = source.read()?;
            let trial = trace.task().and_then(|task| task.trial);
            let is_wanted = set.trials.is_none_or(|wanted| trial.is_some_and(|trial| wanted.contains(&trial)));
            let run = is_wanted.then(|| {
                let mut read = self.read_run(&trace, &set.paths);
                read.run.place.session = (sessions_in[source.path()] > 1).then(|| source.id());
                (read, source.clone(), sessions::flaw_warnings(&trace))
            });
            Ok((trial, run))
        };
        let mut runs = Vec::new();
        let mut trials = Vec::new();
        sessions::map_sources(app, &set.sources, read, |app, (trial, read)| {
            trials.extend(trial);
            let Some((mut read, source, warnings)) = read else { return Ok(()) };
            warnings.iter().for_each(|warning| sessions::warn(app, warning));
            keys.share(&mut read);
            read.run.place.source = sources.len();
            sources.push(source);
            runs.push(read);
            Ok(())
        })?;
        require_trials(set, trials)?;
        Ok(runs)
    }

    fn read_run(&self, trace: &Trace, folders: &[&Path]) -> ReadRun {
        let checked = self.rules.check(trace).report;
        let mut run = self.summariser.run(trace, &checked.findings);
        let task = trace.task().cloned().unwrap_or_default();
        let folder = folders.iter().copied().find(|folder| trace.path().starts_with(folder)).unwrap_or(Path::new(""));
        let below = trace.path().strip_prefix(folder).unwrap_or(trace.path()).display().to_string();
        let mut prompt = None;
        if let Some(pattern) = &self.pattern {
            // A row of a large file has only its number for a path.
            let is_row = task.key.is_some() && !trace.path().is_file();
            let path = Some(below.as_str()).filter(|it| !it.is_empty());
            let texts = [task.key.as_deref().filter(|_| is_row), path, task.key.as_deref(), run.key.as_deref()];
            let key = texts.into_iter().flatten().find_map(|text| matched(pattern, text));
            run.key = key;
        } else if let Some(first) = trace.session().root_turns().find_map(|turn| turn.prompt.as_ref()) {
            prompt = Some(Digest::of(trace.content(first).text.as_bytes()));
        }
        let is_sound = match trace.session().outcome() {
            _ if !self.reading.rules.is_empty() => Some(checked.ok),
            Outcome::Unknown => None,
            outcome => Some(outcome == Outcome::Completed),
        };
        let names = if self.reading.labels.is_empty() { Default::default() } else { names(trace, folder, below) };
        let has_secrets = self.reading.notes_secrets
            && !likely_secrets(trace, &self.reading.secrets).is_ok_and(|secrets| secrets.is_empty());
        ReadRun { run, task, prompt, is_sound, names, has_secrets }
    }
}

/// Fails if `set` asks for a trial that is not among those `found`.
fn require_trials(set: &Set<'_>, mut found: Vec<u64>) -> Result<()> {
    found.sort_unstable();
    found.dedup();
    let Some(missing) = set.trials.unwrap_or_default().iter().find(|it| found.binary_search(it).is_err()) else {
        return Ok(());
    };
    let hint = match found[..] {
        [] => "no run there has the number of a trial or an epoch; leave out `--trials`".into(),
        [only] => format!("all runs there are of trial {only}"),
        [first, .., last] => format!("the trials there go from {first} to {last}"),
    };
    let place = Vec::from_iter(set.paths.iter().map(|path| path.to_string_lossy())).join(", ");
    Err(Failure::new(format!("no run in {place} is of trial {missing}")).within("--trials").hint(hint))
}

/// The keys so far, each kept once.
#[derive(Default)]
struct Keys {
    all: HashSet<Arc<str>>,
    by_prompt: HashMap<Digest, Option<Arc<str>>>,
}

impl Keys {
    /// Gives one key to the runs with the same prompt. A date in it is masked only in a run that happened on that day.
    fn share(&mut self, read: &mut ReadRun) {
        let key = &mut read.run.key;
        match key.as_ref().and_then(|key| self.all.get(key)) {
            Some(known) => *key = Some(known.clone()),
            None => self.all.extend(key.clone()),
        }
        if let Some(prompt) = read.prompt {
            *key = self.by_prompt.entry(prompt).or_insert(key.take()).clone();
        }
    }
}

/// Replaces prompts by the ids of the tasks, unless one set has none and could then not be paired.
fn use_task_keys(sets: &mut [Vec<ReadRun>]) {
    if sets.iter().all(|set| set.iter().any(|run| run.task.key.is_some())) {
        for read in sets.iter_mut().flatten() {
            read.run.key = read.task.key.take().map(Arc::from).or(read.run.key.take());
        }
    }
}

/// Gives each run the verdict of its labels file: the only one, or the one for its set.
fn apply_labels(files: &[Labels], sets: &mut [Vec<ReadRun>]) -> Result<Vec<Verdicts>> {
    let is_per_set = files.len() == sets.len();
    let judge = |(at, labels): (usize, &Labels)| {
        let own = if is_per_set { &mut sets[at..=at] } else { &mut sets[..] };
        let names_of = |read: &mut ReadRun| {
            let [mut names, within_set] = std::mem::take(&mut read.names);
            if is_per_set {
                names.extend(within_set.into_iter().chain(read.run.key.as_deref().map(String::from)));
            }
            names
        };
        let names: Vec<_> = own.iter_mut().flatten().map(names_of).collect();
        let verdicts = labels.judge(&Vec::from_iter(names.iter().map(Vec::as_slice))).map_err(Failure::new)?;
        own.iter_mut().flatten().zip(&verdicts.passed).for_each(|(read, passed)| read.run.passed = *passed);
        Ok(verdicts)
    };
    files.iter().enumerate().map(judge).collect()
}

/// What the first group matches, or else the whole pattern.
fn matched(pattern: &Regex, text: &str) -> Option<Arc<str>> {
    let captures = pattern.captures(text)?;
    Some(captures.get(1).or(captures.get(0))?.as_str().into())
}

/// The names that only this run has, and those that a run in another folder may have too.
fn names(trace: &Trace, folder: &Path, below: String) -> [Vec<String>; 2] {
    let path = trace.path();
    let from_folder = folder.file_name().map(|name| Path::new(name).join(&below));
    let paths = [Some(path.to_owned()), std::path::absolute(path).ok(), from_folder].into_iter().flatten();
    let own = [trace.session().id.clone()].into_iter().chain(paths.map(|path| path.display().to_string()));
    let stem = path.file_stem().map(|stem| stem.to_string_lossy().into_owned());
    [own.collect(), [below].into_iter().chain(stem).collect()]
}

/// The files and rows that were skipped, each once even if both sides have it.
fn unreadable(app: &mut App) -> Vec<Unreadable> {
    let mut seen = HashSet::new();
    let unread = app.unread.drain(..).filter(|it| seen.insert(it.clone()));
    unread.map(|(path, message)| Unreadable { file: path.display().to_string(), message }).collect()
}

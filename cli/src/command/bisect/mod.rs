//! `rollbook bisect`

mod judge;
mod rerun;
mod supervisor;
mod text;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollbook_core::os::RealPath;
use rollbook_replay::bisect::{Bisection, Journal, Outcome, Report, Rerun, Task, Verdict};
use rollbook_replay::fork::files::{self, StepCopy};
use rollbook_report::text::count;
use rollbook_trace::Trace;
use serde::Serialize;

use self::judge::{Judge, Judgement};
use self::rerun::{END, Finished, Rerunner, Runner};
use self::supervisor::Supervisor;
use super::serve::extend::Client;
use super::step_copy::CopyOptions;
use crate::agent::{self, OWN_AGENT_OPTIONS};
use crate::failure::{Failure, Result};
use crate::view::{hint_line, invocation};
use crate::{App, Status, sessions};

/// The files of a passing rerun are kept for this many of the requests that are nearest to the likeliest.
const MAX_PASSING_COPIES: usize = 3;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("judges").args(["judge", "rules"]).required(true).multiple(true)))]
#[command(mut_arg("folder", |it| it.help("Take the project and its settings from this folder. It is only read")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// A shell command to run in each rerun's files. Status 0 is a pass, and 125 says that it cannot tell
    #[arg(long, value_name = "COMMAND")]
    judge: Option<String>,
    /// A rerun passes only if `check --rules` with this file finds no error in it
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// Stop after this many reruns
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    max_reruns: u32,
    /// How long one rerun may take, and then its judge
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Forget the reruns of an earlier search that has not ended
    #[arg(long)]
    restart: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// With a command: the provider's base URL, as for `record`. By default, the one that the command would use
    #[arg(long, value_name = "URL", requires = "command")]
    upstream: Vec<String>,
    #[command(flatten)]
    copying: CopyOptions,
    #[command(flatten)]
    agent: agent::Options,
    /// The agent to run again, in place of Rollbook's. It is served the session up to each fork point
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = OWN_AGENT_OPTIONS)]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    report: &'a Report,
    session: &'a str,
    /// What the model did at the request that is named.
    answer: Option<text::Answer>,
    /// Where the files of `passing_fork` are, if they were kept.
    passing_files: Option<String>,
    /// Why the latest rerun that was no evidence had no verdict.
    unfinished_reason: Option<&'a str>,
}

/// A search that is under way.
struct Run<'a> {
    bisection: Bisection,
    rerunner: Rerunner<'a>,
    judge: Judge,
    max_reruns: u32,
    /// Passing reruns, each with its request, its id and its files.
    passing: Vec<(u32, String, StepCopy)>,
    last_failed: Option<Judgement>,
    last_unfinished: Option<Judgement>,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let files = arguments.copying.resolve(app, arguments.agent.config.folder.as_deref())?;
    let mut judge = Judge::new(arguments.judge.as_deref(), &arguments.rules, &files.current)?;
    let mut runner = arguments.runner(app)?;
    let (parent, journal) = arguments.parent(app, &arguments.question(&runner, &judge, &files))?;
    sessions::warn_of_flaws(app, &parent);
    let steps = runner.steps(&parent);
    let Some(first) = steps.first().copied() else {
        return Err(Failure::new("the session has no request from which it can be run again"));
    };
    if let Runner::Agent { options, config } = &mut runner {
        choose_model(app, &parent, &mut config.settings.model, options.script.is_some());
        options.agent(app.store.home(), app.store.clone(), config).map(drop)?;
        config.warnings.iter().for_each(|warning| sessions::warn(app, warning));
    }
    judge.learn(&parent, arguments.command.is_empty() && parent.session().behaviour.is_none());

    let supervisor = Supervisor::start(Duration::from_secs(arguments.timeout.into()))?;
    let mut rerunner = Rerunner::new(&parent, runner, files, &supervisor);
    rerunner.check_files(app, first)?;
    agent::hide_keys();
    if arguments.restart {
        journal.remove()?;
    }
    let bisection = Bisection::open(steps, journal).map_err(|error| Failure::from(error).hint("add --restart"))?;
    let max_reruns = arguments.max_reruns;
    let mut run =
        Run { bisection, rerunner, judge, max_reruns, passing: Vec::new(), last_failed: None, last_unfinished: None };
    run.search(app)?;
    run.conclude(app, arguments)
}

impl Arguments {
    fn runner(&self, app: &App) -> Result<Runner<'_>> {
        if self.command.is_empty() {
            let config = self.agent.config(app.store.home(), Vec::new())?.into();
            return Ok(Runner::Agent { options: &self.agent, config });
        }
        let client = Client { words: &self.command, upstream: &self.upstream };
        Ok(Runner::Client { client, model: self.agent.model.clone(), matching: self.copying.matching(app)? })
    }

    /// All but the session that decides the verdicts. A search goes on only from reruns that had the same.
    fn question(&self, runner: &Runner<'_>, judge: &Judge, files: &files::Options) -> String {
        let rules: Vec<_> = self.rules.iter().map(|path| std::fs::read_to_string(path).unwrap_or_default()).collect();
        let project = files.workspace.as_ref().unwrap_or(&files.current).real_path().unwrap_or_default();
        format!("{} {} {rules:?} {project:?} {}", runner.identity(), judge.identity(), files.loose)
    }

    /// The session, and the journal of its search. After a kill `last` is a rerun, and then means its parent.
    fn parent(&self, app: &mut App, question: &str) -> Result<(Trace, Journal)> {
        let named = self.session.read(app)?;
        let with_journal = |trace: Trace| {
            let session = trace.session();
            let journal = Journal::of(&app.store, &format!("{} {} {question}", session.id, trace.records().len()));
            (trace, journal)
        };
        let parent = named.session().forked_from.as_deref().filter(|_| self.session.name() == Path::new("last"));
        let parent = parent.and_then(|id| app.store.find(id).ok()?.read().ok()).map(with_journal);
        Ok(parent.filter(|(_, journal)| journal.exists()).unwrap_or_else(|| with_journal(named)))
    }
}

/// The reruns are to show what the session's model would do, so that is the default, and another gets a warning.
fn choose_model(app: &mut App, parent: &Trace, model: &mut String, is_scripted: bool) {
    let session = parent.session();
    let root = session.root().map(|root| root.id);
    let mut requests = session.inferences.values().filter(|request| Some(request.thread) == root);
    let Some(recorded) = requests.find_map(|request| request.settings.model.as_ref()).filter(|_| !is_scripted) else {
        return;
    };
    if model.is_empty() {
        model.clone_from(recorded);
    } else if model != recorded {
        sessions::warn(app, &format!("the session's model was {recorded}, and the reruns ask {model}"));
    }
}

impl Run<'_> {
    fn search(&mut self, app: &mut App) -> Result<()> {
        let earlier = self.bisection.report(false).reruns;
        if earlier > 0 {
            app.err.note(format!(
                "Going on from {} of an earlier search; --restart forgets them.",
                count(earlier, "rerun")
            ));
        }
        while let Some(task) = self.bisection.next(self.max_reruns).filter(|_| !self.is_interrupted()) {
            let mut rerun = Rerun::default();
            match task {
                Task::Rerun(step) => rerun.request = Some(step.request),
                Task::JudgeEnd => {}
                Task::Judge(unjudged) => rerun = unjudged,
            }
            let shows_progress = app.err.is_terminal();
            if shows_progress {
                app.err.prompt(&text::starting(
                    rerun.request,
                    self.bisection.report(false).reruns + 1,
                    self.max_reruns,
                ));
            }
            let judgement = self.try_once(app, rerun);
            if shows_progress {
                let judged = judgement.as_ref().ok().and_then(Option::as_ref);
                app.err.line(judged.map(|it| text::verdict(it, &self.bisection)).unwrap_or_default());
            }
            match judgement? {
                Some(it) if it.verdict == Verdict::Failed => self.last_failed = Some(it),
                Some(it) if it.verdict == Verdict::Unfinished => self.last_unfinished = Some(it),
                _ => {}
            }
        }
        Ok(())
    }

    fn is_interrupted(&self) -> bool {
        self.rerunner.supervisor.is_interrupted()
    }

    /// Runs, judges and records one rerun. `None` if the user stops the search meanwhile.
    fn try_once(&mut self, app: &mut App, mut rerun: Rerun) -> Result<Option<Judgement>> {
        let at = rerun.request.and_then(|request| self.bisection.step(request)).map_or(END, |step| step.event);
        // A rerun that waits for its judge may have been removed since, and must then run again after all.
        let waiting = rerun.folder.take().filter(|folder| folder.is_dir());
        let finished = match waiting.zip(rerun.session.as_ref().and_then(|id| app.store.find(id).ok())) {
            Some((folder, source)) => {
                Some(Finished { session: Some(source.read()?), copy: self.rerunner.reopen(&folder, at)?, flaw: None })
            }
            None => self.rerunner.run(app, at)?,
        };
        let Some(Finished { session, mut copy, flaw }) = finished else { return Ok(None) };
        let tokens = session.as_ref().map(|session| session.stats().tokens).unwrap_or_default();
        rerun.session = session.as_ref().map(|trace| trace.session().id.clone());
        rerun.input_tokens = tokens.input;
        rerun.output_tokens = tokens.output;
        let judged = session.as_ref().unwrap_or(self.rerunner.parent);
        let judgement = match flaw {
            Some(flaw) => Some(flaw),
            None => self.judge.judge(self.rerunner.supervisor, judged, at, &copy)?,
        };
        rerun.verdict = judgement.as_ref().map(|judgement| judgement.verdict);
        let own = rerun.request.zip(rerun.session.clone());
        if let Some((_, id)) = own.as_ref().filter(|_| judgement.is_none()) {
            copy.keep(&app.store, id);
            rerun.folder = Some(copy.top().into());
        }
        let has_passed = rerun.verdict == Some(Verdict::Passed);
        self.bisection.record(rerun)?;
        if let Some((request, id)) = own.filter(|_| has_passed) {
            self.keep_passing(request, id, copy);
        }
        Ok(judgement)
    }

    fn keep_passing(&mut self, request: u32, id: String, copy: StepCopy) {
        let suspect = self.bisection.suspect().request;
        self.passing.retain(|(known, ..)| *known != request);
        self.passing.push((request, id, copy));
        self.passing.sort_by_key(|(known, ..)| known.abs_diff(suspect));
        self.passing.truncate(MAX_PASSING_COPIES);
    }

    fn conclude(mut self, app: &mut App, arguments: &Arguments) -> Result<Status> {
        let parent = self.rerunner.parent;
        let report = self.bisection.report(self.is_interrupted());
        let passing = self.passing.iter_mut().find(|(_, id, _)| report.passing_fork.as_ref() == Some(id));
        let passing_files = passing.map(|(_, id, copy)| {
            copy.keep(&app.store, id);
            copy.folder().to_string_lossy().into_owned()
        });
        if arguments.json {
            app.out.json(&Document {
                report: &report,
                session: &parent.session().id,
                answer: report.request.and_then(|request| text::Answer::to(parent, request)),
                passing_files,
                unfinished_reason: self.last_unfinished.as_ref().map(|it| it.reason.as_str()),
            });
        } else {
            text::report(&mut app.out, parent, &report);
            let failed = self.last_failed.as_ref().filter(|_| report.outcome == Outcome::NonePassed);
            failed.into_iter().chain(&self.last_unfinished).for_each(|it| text::reason(&mut app.out, it));
            suggest(app, arguments, parent, &report, passing_files)?;
        }
        let is_interrupted = self.is_interrupted();
        self.bisection.close(is_interrupted)?;
        Ok(report.request.is_some().into())
    }
}

fn suggest(app: &mut App, arguments: &Arguments, parent: &Trace, report: &Report, files: Option<String>) -> Result<()> {
    match report.outcome {
        _ if report.settled => {}
        Outcome::Interrupted => app.out.line(hint_line("the same command goes on from here")),
        Outcome::Unfinished => app.out.line(hint_line("mend that, and run the same command again")),
        _ => app.out.line(hint_line("the same command with a higher --max-reruns goes on from here")),
    }
    let Some(fork) = &report.passing_fork else { return Ok(()) };
    let fork = app.short_id(fork)?;
    let files = files.map(|folder| format!(" Its files are in {folder}.")).unwrap_or_default();
    app.out.line(format!("Session {fork} is a rerun from that request that passed.{files}"));
    // By the time that the user runs this, `last` may be another session.
    let diff = match arguments.session.name() == Path::new("last") {
        true if app.store.find(&parent.session().id).is_ok() => {
            format!("{} diff {} {fork}", invocation(), app.short_id(&parent.session().id)?)
        }
        _ => arguments.session.command("diff", &fork),
    };
    app.out.line(format!("Next: {diff}"));
    Ok(())
}

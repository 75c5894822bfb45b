//! Running a session again from one step to its end, in a copy: by Rollbook's agent, or by the user's command.

use std::cell::RefCell;
use std::collections::VecDeque;

use rollbook_replay::bisect::{Step, Verdict, agent_steps, client_steps, later_prompts, provider_failure};
use rollbook_replay::fork::files::{self, StepCopy};
use rollbook_replay::fork::{Change, Fork};
use rollbook_replay::http::{GoLive, Listener, LiveFrom, Matching, Recorded, ServeReport};
use rollbook_runtime::config::Config;
use rollbook_runtime::workspace::ProjectCopy;
use rollbook_runtime::{Input, Thread, TurnResult};
use rollbook_trace::event::Outcome;
use rollbook_trace::{Seq, Trace};

use super::judge::Judgement;
use super::supervisor::{Exit, Stop, Supervisor};
use crate::agent::{self, block_on};
use crate::command::serve::extend::{Client, LiveServer};
use crate::command::serve::report::place;
use crate::command::step_copy;
use crate::failure::Result;
use crate::{App, sessions};

/// The search comes back to the same few steps, so this many copies that recorded commands made are kept.
const MAX_REBUILT: usize = 3;
/// As a fork point, the end of any session.
pub(super) const END: Seq = Seq(u64::MAX);

/// Who takes the steps after the fork point.
pub(super) enum Runner<'a> {
    Agent { options: &'a agent::Options, config: Box<Config> },
    Client { client: Client<'a>, model: Option<String>, matching: Matching },
}

pub(super) struct Rerunner<'a> {
    pub(super) parent: &'a Trace,
    pub(super) supervisor: &'a Supervisor,
    runner: Runner<'a>,
    files: files::Options,
    rebuilt: RefCell<VecDeque<(Seq, StepCopy)>>,
    /// The warnings that have been printed, which every rerun would repeat.
    warned: RefCell<Vec<String>>,
}

/// A rerun that was not interrupted.
pub(super) struct Finished {
    /// Its session. The end of the parent needs none, unless a client has to come there.
    pub(super) session: Option<Trace>,
    pub(super) copy: StepCopy,
    /// Why it is no evidence, if it is not.
    pub(super) flaw: Option<Judgement>,
}

fn unfinished(reason: impl Into<String>) -> Judgement {
    Judgement::new(Verdict::Unfinished, reason)
}

const TOO_LONG: &str = "the rerun took longer than --timeout";

impl Runner<'_> {
    pub(super) fn steps(&self, parent: &Trace) -> Vec<Step> {
        match self {
            Self::Agent { .. } => agent_steps(parent),
            Self::Client { .. } => client_steps(parent),
        }
    }

    /// A text that changes whenever the reruns may go otherwise. It leaves out where the provider is.
    pub(super) fn identity(&self) -> String {
        match self {
            Self::Agent { options, config } => {
                let script = options.script.as_ref().map(|path| std::fs::read_to_string(path).unwrap_or_default());
                format!("{:?} {script:?}", config.settings.entries())
            }
            Self::Client { client, model, .. } => format!("{:?} {model:?}", client.words),
        }
    }
}

impl<'a> Rerunner<'a> {
    pub(super) fn new(
        parent: &'a Trace,
        runner: Runner<'a>,
        files: files::Options,
        supervisor: &'a Supervisor,
    ) -> Self {
        Self { parent, supervisor, runner, files, rebuilt: RefCell::default(), warned: RefCell::default() }
    }

    fn warn_once(&self, app: &mut App, warnings: impl IntoIterator<Item = String>) {
        let mut warned = self.warned.borrow_mut();
        for warning in warnings {
            if !warned.contains(&warning) {
                sessions::warn(app, &warning);
                warned.push(warning);
            }
        }
    }

    /// Fails before anything is paid for if some step's files cannot be made, and warns of what they lack.
    pub(super) fn check_files(&mut self, app: &mut App, first: Step) -> Result<()> {
        if matches!(self.runner, Runner::Client { .. }) {
            let copy = StepCopy::at_start(ProjectCopy::temporary()?, self.parent, &self.files)?;
            return step_copy::check_for_client(app, &copy, self.parent);
        }
        for at in [Seq(first.event.0 - 1), END] {
            self.warn_once(app, self.copy_at(at)?.iter().flat_map(step_copy::warnings));
            self.files.is_start_checked = true;
        }
        Ok(())
    }

    /// The files just after the event `at`. `None` if the user stops the search meanwhile.
    fn copy_at(&self, at: Seq) -> Result<Option<StepCopy>> {
        let mut rebuilt = self.rebuilt.borrow_mut();
        if let Some((_, copy)) = rebuilt.iter().find(|(known, _)| *known == at) {
            return Ok(Some(copy.duplicate()?));
        }
        let making = self.supervisor.unless_interrupted(StepCopy::at(self.parent, at, &self.files));
        let Some(copy) = block_on(async { Ok(making.await.transpose()?) })? else { return Ok(None) };
        if copy.calls_run_again() > 0 {
            rebuilt.truncate(MAX_REBUILT - 1);
            rebuilt.push_front((at, copy.duplicate()?));
        }
        Ok(Some(copy))
    }

    /// The copy in `folder`, in which an earlier process ran the session again from the event `at`.
    pub(super) fn reopen(&self, folder: &std::path::Path, at: Seq) -> Result<StepCopy> {
        Ok(StepCopy::in_folder(ProjectCopy::at(folder)?, self.parent, at, &self.files)?)
    }

    /// Runs the session again from the event `at`, or only makes its files if that is [`END`]. `None` if the user stops
    /// the search meanwhile.
    pub(super) fn run(&self, app: &mut App, at: Seq) -> Result<Option<Finished>> {
        match &self.runner {
            Runner::Agent { .. } if at == END => {
                Ok(self.copy_at(END)?.map(|copy| Finished { session: None, copy, flaw: None }))
            }
            Runner::Agent { options, config } => self.run_agent(app, options, config, at),
            Runner::Client { client, model, matching } => {
                let mut go_live = GoLive::new(LiveFrom::Event(at));
                go_live.model.clone_from(model);
                self.run_client(app, client, matching, go_live)
            }
        }
    }

    fn run_agent(&self, app: &App, options: &agent::Options, config: &Config, at: Seq) -> Result<Option<Finished>> {
        let agent = options.agent(app.store.home(), app.store.clone(), config)?;
        let fork = Fork::at(self.parent, at, &Change::default())?;
        let Some(copy) = self.copy_at(fork.after())? else { return Ok(None) };
        let prompts = later_prompts(self.parent, at);
        let id = fork.write(&app.store)?;
        let supervisor = self.supervisor;
        let ran = copy.inside(|cwd| {
            block_on(async {
                let mut thread = fork.open(&agent.cwd(cwd), &id).await?;
                let ended = supervisor.limit(run_turns(&mut thread, fork.prompt(), prompts)).await;
                thread.close()?;
                Ok(ended)
            })
        });
        // A fork that could not be opened has no events of its own.
        let ended = ran.map_err(Into::into).flatten().inspect_err(|_| drop(app.store.remove(&id)))?;
        app.store.mark_rerun(&id)?;
        let session = app.store.find(&id)?.read()?;
        let flaw = match ended {
            Err(Stop::Interrupted) => return Ok(None),
            Err(Stop::TimedOut) => Some(TOO_LONG.into()),
            Ok(result) => result.map(|_| provider_failure(&session))?,
        };
        Ok(Some(Finished { session: Some(session), copy, flaw: flaw.map(unfinished) }))
    }

    fn run_client(
        &self,
        app: &mut App,
        client: &Client<'_>,
        matching: &Matching,
        go_live: GoLive,
    ) -> Result<Option<Finished>> {
        let must_go_live = go_live.from != LiveFrom::Event(END);
        let copy = StepCopy::at_start(ProjectCopy::temporary()?, self.parent, &self.files)?;
        let (Exit { status, output }, (served, recorded)) = block_on(async {
            let listener = Listener::bind("127.0.0.1:0").await?;
            let mut live = LiveServer::new(app, client, &listener, (self.parent.clone(), matching.clone()), go_live)?;
            self.warn_once(app, live.plan.warnings.clone());
            tokio::spawn(live.server.run(listener));
            let exit = self.supervisor.run(&copy, &mut live.command).await;
            let ended = live.finish().await?;
            Ok((exit?, ended))
        })?;
        recorded.session.iter().try_for_each(|id| app.store.mark_rerun(id))?;
        let session = recorded.session.as_ref().map(|id| app.store.find(id)?.read()).transpose()?;
        let flaw = match status {
            Err(Stop::Interrupted) => return Ok(None),
            Err(Stop::TimedOut) => Some(TOO_LONG.into()),
            Ok(status) if status.code().is_none() => Some(format!("the command ended with {status}")),
            Ok(_) => not_a_rerun(&served, &recorded, must_go_live).or_else(|| provider_failure(session.as_ref()?)),
        };
        Ok(Some(Finished { session, copy, flaw: flaw.map(|reason| Judgement { output, ..unfinished(reason) }) }))
    }
}

/// Ends the turn that the fork is in, and then runs those of the `later` prompts, as long as each completes.
async fn run_turns(
    thread: &mut Thread,
    first: Option<&str>,
    later: Vec<Input>,
) -> rollbook_runtime::Result<TurnResult> {
    let mut result = match first {
        Some(prompt) => thread.run(prompt).await?,
        None => thread.proceed().finish().await?,
    };
    for prompt in later {
        if result.outcome != Outcome::Completed {
            break;
        }
        result = thread.run(prompt).await?;
    }
    Ok(result)
}

/// Why a client's run was not one from the fork point, if it was not.
fn not_a_rerun(served: &ServeReport, recorded: &Recorded, must_go_live: bool) -> Option<String> {
    if let Some(found) = &served.divergence {
        let sides = format!("{} was {}, and is now {}", found.field, found.recorded, found.now);
        return Some(format!("the command left the recording before the fork point, at {}: {sides}", place(found)));
    }
    if let Some(reason) = recorded.refused.keys().next() {
        return Some(format!("a request was refused: {reason}"));
    }
    let went_live = served.live.as_ref().is_some_and(|live| live.requests > 0);
    (must_go_live && !went_live).then(|| "the command sent no request from the fork point on".into())
}

//! `rollbook run`: one turn, through the embedding API.

mod events;
pub(super) mod fork;
mod narration;
mod options;
mod terminal;

use std::io::{IsTerminal, Read};
use std::path::Path;

use rollbook_replay::fork::CONTINUE;
use rollbook_runtime::config::Config;
use rollbook_runtime::{Input, Progress, Thread, TurnResult};
use rollbook_trace::event::Outcome;
use rollbook_trace::{OutputFormat, Store};

use self::events::JsonReporter;
use self::fork::{Prepared, Request};
use self::narration::TextReporter;
pub(crate) use self::options::{Arguments, Options};
use self::options::{SessionChoice, Task};
use self::terminal::Terminal;
use crate::agent::{block_on, ephemeral_home, hide_keys};
use crate::failure::{Failure, Result};
use crate::signals::Signals;
use crate::telemetry::Telemetry;
use crate::view::invocation;
use crate::{App, Status};

/// What a thread is to do once it is open.
enum Work {
    Turn(Input),
    /// The rest of the turn that a fork inherited.
    RestOfTurn,
    Compaction,
}

/// Shows a turn while it runs.
trait Reporter {
    fn started(&mut self, app: &mut App, id: &str);
    fn progress(&mut self, app: &mut App, progress: Progress);
    fn ended(&mut self, app: &mut App, result: &TurnResult);
}

pub(super) fn run(app: &mut App, arguments: Arguments) -> Result<Status> {
    let (options, mut task) = arguments.resolve()?;
    let config = options.agent.config(app.store.home(), options.flags()?)?;
    let Some((folder, scope)) = task.fork.take() else { return run_task(app, &options, config, &task, None) };
    let name = match task.session.take() {
        Some(SessionChoice::Named(name)) => name,
        _ if scope.has_other_agents() => "last".into(),
        last => session_id(&app.store, &last.unwrap_or(SessionChoice::Last { anywhere: false }), &config.cwd)?,
    };
    let parent = crate::sessions::SessionArgument::named(name).within(&scope).read(app)?;
    let request = Request { parent, at: None, imposed: None, result_file: None, folder };
    run_task(app, &options, config, &task, Some(request))
}

/// Runs the turn of `rollbook fork`.
pub(super) fn fork(app: &mut App, options: &Options, prompt: Option<String>, request: Request) -> Result<Status> {
    let config = options.agent.config(app.store.home(), options.flags()?)?;
    run_task(app, options, config, &Task { session: None, prompt, compacts: false, fork: None }, Some(request))
}

fn run_task(
    app: &mut App,
    options: &Options,
    mut config: Config,
    task: &Task,
    fork: Option<Request>,
) -> Result<Status> {
    let guard = app.output_guard().inputs(options.inputs());
    let guard = fork.iter().fold(guard, |guard, fork| guard.session(&fork.parent).inputs(&fork.result_file));
    let output = options.output_last_message.as_ref().map(|path| guard.check(path, OutputFormat::Answer));
    let output = output.transpose()?;
    let ephemeral_home = options.ephemeral.then(ephemeral_home).transpose()?;
    let store = ephemeral_home.as_ref().map_or_else(|| app.store.clone(), |home| Store::new(home.path()));
    let mut agent = options.agent.agent(app.store.home(), store.clone(), &config)?;
    let resumed = task.session.as_ref().map(|which| session_id(&store, which, &config.cwd)).transpose()?;
    resumed.iter().for_each(|id| super::step_copy::warn_of_resume(app, id, &config.cwd));
    let mut work = choose_work(options, task, fork.is_some())?;
    let mut forked = None;
    let mut step_copy = None;
    if let Some(request) = fork {
        let has_prompt = matches!(work, Work::Turn(_));
        let Prepared { fork, id, agent: moved, cwd, copy } =
            request.prepare(app, &store, agent, &config.cwd, has_prompt)?;
        if let Some(prompt) = fork.prompt().filter(|_| !has_prompt) {
            work = Work::Turn(prompt.into());
        }
        agent = moved;
        config.cwd = cwd;
        forked = Some((fork, id));
        step_copy = copy;
    }
    let mut terminal = Terminal::attach();
    if let Some(terminal) = &terminal {
        agent = agent.approver(terminal.approver());
    }
    hide_keys();

    let mut reporter: Box<dyn Reporter + Send> = if options.json {
        Box::new(JsonReporter::new(&config.cwd))
    } else {
        Box::new(TextReporter::new(app, !options.ephemeral))
    };
    let telemetry = Telemetry::start(&config.otel, &store);
    let turn = async || {
        let mut thread = match (&forked, &resumed) {
            // A fork that cannot be opened has no events of its own yet, so it is removed.
            (Some((fork, id)), _) => fork.open(&agent, id).await.inspect_err(|_| drop(store.remove(id)))?,
            (None, Some(id)) => agent.resume_thread(id).await?,
            (None, None) => agent.start_thread().await?,
        };
        let result = drive(app, &mut thread, work, &mut *reporter, terminal.as_mut()).await?;
        let id = thread.id().to_owned();
        // The session is closed before its end is printed, since a caller may kill this process on reading that.
        thread.close()?;
        telemetry.turn_ended(&id);
        Ok(result)
    };
    let result = match &step_copy {
        Some((copy, _)) => copy.inside(|_| block_on(turn())).map_err(Failure::from).inspect_err(|_| {
            forked.iter().for_each(|(_, id)| drop(store.remove(id)));
        }),
        None => Ok(block_on(turn())),
    };
    let Some(result) = result?? else { return Ok(Status::Fails) };
    let answer = result.answer.as_ref().filter(|_| result.outcome == Outcome::Completed);
    let saved = output.zip(answer).map(|(output, answer)| output.write_bytes(answer.as_bytes()));
    reporter.ended(app, &result);
    app.out.flush();
    if let Some((copy, owner)) = &step_copy {
        super::step_copy::tell_of_files(app, copy, app.store.find(owner).is_ok().then_some(owner));
    }
    telemetry.finish().iter().for_each(|cause| crate::sessions::warn(app, cause));
    saved.transpose()?;
    Ok((result.outcome == Outcome::Completed).into())
}

fn choose_work(options: &Options, task: &Task, is_fork: bool) -> Result<Work> {
    if task.compacts {
        return Ok(Work::Compaction);
    }
    let prompt = match read_prompt(task.prompt.as_deref())? {
        Some(prompt) => prompt,
        None if is_fork && options.images.is_empty() => return Ok(Work::RestOfTurn),
        None if is_fork || task.session.is_some() => CONTINUE.into(),
        None => return Err(Failure::new("there is no prompt").hint("give it as an argument, or on standard input")),
    };
    Ok(Work::Turn(options.images.iter().try_fold(Input::from(prompt), Input::image)?))
}

fn session_id(store: &Store, which: &SessionChoice, cwd: &Path) -> Result<String> {
    match which {
        SessionChoice::Named(name) if Path::new(name).is_file() && store.find(name).is_err() => {
            Err(Failure::new(format!("{name} is a file, and only a session in the store can be resumed"))
                .hint(format!("first run `{} import` on it", invocation())))
        }
        SessionChoice::Named(name) => Ok(store.find(name)?.id()),
        SessionChoice::Last { anywhere } => {
            let here = |summary: &rollbook_trace::Summary| {
                let is_here = *anywhere || summary.cwd.as_deref() == cwd.to_str();
                summary.resumable && is_here && !store.is_rerun(&summary.id)
            };
            let none = || {
                Failure::new(format!("no session has been run in {}", cwd.display()))
                    .hint("--all takes the last session of any folder")
            };
            store.list(1, here)?.pop().map(|summary| summary.id).ok_or_else(none)
        }
    }
}

/// Joins the prompt argument with what is piped to standard input. Returns `None` if both are empty.
fn read_prompt(argument: Option<&str>) -> Result<Option<String>> {
    let mut piped = String::new();
    if !std::io::stdin().is_terminal() || argument == Some("-") {
        let failed = |cause| Failure::io("read", "standard input".as_ref(), &cause).hint("it must be UTF-8 text");
        std::io::stdin().read_to_string(&mut piped).map_err(failed)?;
    }
    let argument = argument.filter(|prompt| *prompt != "-" && !prompt.trim().is_empty());
    Ok(match argument {
        _ if piped.trim().is_empty() => argument.map(str::to_owned),
        Some(prompt) => Some(format!("{prompt}\n\n<stdin>\n{}\n</stdin>", piped.trim_end())),
        None => Some(piped),
    })
}

/// Runs the turn. The first signal interrupts it; a second gives up waiting, and then there is no result.
async fn drive(
    app: &mut App,
    thread: &mut Thread,
    work: Work,
    reporter: &mut dyn Reporter,
    mut terminal: Option<&mut Terminal>,
) -> Result<Option<TurnResult>> {
    let mut signals = Signals::listen()?;
    reporter.started(app, thread.id());
    let control = thread.control();
    let mut turn = match work {
        Work::Turn(input) => thread.run_streamed(input),
        Work::RestOfTurn => thread.proceed(),
        Work::Compaction => thread.compact(),
    };
    let mut stopping = false;
    loop {
        // Progress comes first, so that a question is asked below what led to it.
        tokio::select! {
            biased;
            progress = turn.next() => match progress {
                Some(progress) => reporter.progress(app, progress),
                None => return Ok(Some(turn.finish().await?)),
            },
            _ = signals.next() => {
                if std::mem::replace(&mut stopping, true) {
                    return Ok(None);
                }
                control.interrupt();
            }
            Some(event) = async { terminal.as_mut()?.next().await } => {
                if let Some(message) = terminal.as_mut().and_then(|terminal| terminal.handle(&mut app.err, event))
                    && !control.steer(message).await
                {
                    crate::sessions::warn(app, "the turn had ended, so that message was not sent");
                }
            }
        }
        app.out.flush();
        if app.out.is_closed() && !std::mem::replace(&mut stopping, true) {
            control.interrupt();
        }
    }
}

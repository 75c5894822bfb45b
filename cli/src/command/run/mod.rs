//! `rollbook run`: one turn, through the embedding API.

mod events;
mod narration;
mod options;
mod terminal;

use std::io::{IsTerminal, Read};
use std::path::Path;

use rollbook_replay::FakeProvider;
use rollbook_runtime::{Agent, Input, Progress, Thread, TurnResult};
use rollbook_trace::Store;
use rollbook_trace::event::Outcome;
use tokio::signal::unix::{SignalKind, signal};

use self::events::Events;
use self::narration::Narration;
pub(crate) use self::options::Arguments;
use self::options::{Options, Task, Which};
use self::terminal::Terminal;
use crate::config::{Config, read_text};
use crate::failure::{Failure, Result};
use crate::view::invocation;
use crate::{App, Status};

/// What a resume says when its user has nothing to add.
const CONTINUE: &str = "Continue where you left off.";

/// How a turn is shown while it runs.
trait Display {
    fn started(&mut self, app: &mut App, id: &str);
    fn progress(&mut self, app: &mut App, progress: Progress);
    fn ended(&mut self, app: &mut App, result: &TurnResult);
}

pub(super) fn run(app: &mut App, arguments: Arguments) -> Result<Status> {
    let (options, task) = arguments.resolve()?;
    let config = Config::load(app.store.home(), &options.config, options.flags()?)?;
    // It goes, with the session in it, when this command ends.
    let scratch = options
        .ephemeral
        .then(tempfile::tempdir)
        .transpose()
        .map_err(|cause| Failure::io("create", &std::env::temp_dir(), &cause))?;
    let store = scratch.as_ref().map_or_else(|| app.store.clone(), |scratch| Store::new(scratch.path()));
    let mut agent = agent(app, store.clone(), &options, &config)?;
    let resumed = task.session.as_ref().map(|which| session_id(&store, which, &config.cwd)).transpose()?;
    let input = input(&task, &options)?;
    let mut terminal = Terminal::attach();
    if let Some(terminal) = &terminal {
        agent = agent.approver(terminal.approver());
    }
    // Otherwise a command that runs as the same user could read the keys in this process's environment.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);

    let mut display: Box<dyn Display> = if options.json {
        Box::new(Events::new(&config.cwd))
    } else {
        Box::new(Narration::new(app, !options.ephemeral))
    };
    let result = block_on(async {
        let mut thread = match &resumed {
            Some(id) => agent.resume_thread(id).await?,
            None => agent.start_thread().await?,
        };
        let result = drive(app, &mut thread, input, &mut *display, terminal.as_mut()).await?;
        // The session is closed before its end is printed, since a caller may kill this process on reading that.
        thread.close()?;
        Ok(result)
    })?;
    let Some(result) = result else { return Ok(Status::Fails) };
    let saved = options
        .output_last_message
        .as_ref()
        .zip(result.answer.as_ref())
        .filter(|_| result.outcome == Outcome::Completed);
    let saved =
        saved.map(|(path, answer)| std::fs::write(path, answer).map_err(|cause| Failure::io("write", path, &cause)));
    display.ended(app, &result);
    saved.transpose()?;
    Ok((result.outcome == Outcome::Completed).into())
}

pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|cause| Failure::new(format!("cannot start the runtime: {cause}")))?.block_on(work)
}

fn agent(app: &App, store: Store, options: &Options, config: &Config) -> Result<Agent> {
    let mut settings = config.settings.clone();
    for folder in &options.add_dir {
        let root = std::path::absolute(folder).map_err(|cause| Failure::io("use", folder, &cause))?;
        settings.sandbox_workspace_write.writable_roots.push(root);
    }
    let agent = match &options.script {
        Some(path) => {
            let script =
                read_text(path)?.parse().map_err(|error| Failure::new(format!("{}, {error}", path.display())))?;
            settings.model_provider = "script".into();
            if settings.model.is_empty() {
                settings.model = "scripted".into();
            }
            Agent::new(store, FakeProvider::new(script), settings)
        }
        None => Agent::new(store, config.provider()?.connect()?, settings),
    };
    let rules = if options.ignore_rules { Default::default() } else { config.rules()? };
    let agent = config
        .key_variables()
        .into_iter()
        .fold(agent.cwd(&config.cwd).home(app.store.home()).rules(rules), Agent::key_variable);
    let agent = config.mcp_servers.iter().fold(agent, |agent, (id, server)| agent.mcp_server(id, server.clone()));
    Ok(config.warnings.iter().fold(agent, Agent::warning))
}

fn session_id(store: &Store, which: &Which, cwd: &Path) -> Result<String> {
    match which {
        Which::Named(name) if Path::new(name).is_file() && store.find(name).is_err() => {
            Err(Failure::new(format!("{name} is a file, and only a session in the store can be resumed"))
                .hint(format!("first run `{} import` on it", invocation())))
        }
        Which::Named(name) => Ok(store.find(name)?.id()),
        Which::Last { anywhere } => {
            let here = |summary: &rollbook_trace::Summary| {
                summary.resumable && (*anywhere || summary.cwd.as_deref() == cwd.to_str())
            };
            let none = || {
                Failure::new(format!("no session has been run in {}", cwd.display()))
                    .hint("--all takes the last session of any folder")
            };
            store.list(1, here)?.pop().map(|summary| summary.id).ok_or_else(none)
        }
    }
}

/// The user's message; `None` for a compaction.
fn input(task: &Task, options: &Options) -> Result<Option<Input>> {
    if task.compacts {
        return Ok(None);
    }
    let mut piped = String::new();
    if !std::io::stdin().is_terminal() || task.prompt.as_deref() == Some("-") {
        std::io::stdin()
            .read_to_string(&mut piped)
            .map_err(|cause| Failure::io("read", "standard input".as_ref(), &cause).hint("it must be UTF-8 text"))?;
    }
    let text = match (
        task.prompt.as_deref().filter(|prompt| *prompt != "-" && !prompt.trim().is_empty()),
        piped.trim().is_empty(),
    ) {
        (Some(prompt), true) => prompt.to_owned(),
        (Some(prompt), false) => format!("{prompt}\n\n<stdin>\n{}\n</stdin>", piped.trim_end()),
        (None, false) => piped,
        (None, true) if task.session.is_some() => CONTINUE.into(),
        (None, true) => {
            return Err(Failure::new("there is no prompt").hint("give it as an argument, or on standard input"));
        }
    };
    Ok(Some(options.images.iter().try_fold(Input::from(text), Input::image)?))
}

/// Runs the turn. The first signal interrupts it; a second gives up waiting, and then there is no result.
async fn drive(
    app: &mut App,
    thread: &mut Thread,
    input: Option<Input>,
    display: &mut dyn Display,
    mut terminal: Option<&mut Terminal>,
) -> Result<Option<TurnResult>> {
    let listen = |kind| signal(kind).map_err(|cause| Failure::new(format!("cannot listen for signals: {cause}")));
    let (mut interrupt, mut terminate, mut hangup) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?, listen(SignalKind::hangup())?);
    display.started(app, thread.id());
    let control = thread.control();
    let mut turn = match input {
        Some(input) => thread.run_streamed(input),
        None => thread.compact(),
    };
    let mut stopping = false;
    loop {
        let signalled = async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hangup.recv() => {} }
        };
        // Progress comes first, so that a question is asked below what led to it.
        tokio::select! {
            biased;
            progress = turn.next() => match progress {
                Some(progress) => display.progress(app, progress),
                None => return Ok(Some(turn.finish().await?)),
            },
            () = signalled => {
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

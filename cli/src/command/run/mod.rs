//! `rollbook run`: one turn, through the embedding API.

mod events;
mod narration;
mod options;
mod terminal;

use std::io::{IsTerminal, Read};
use std::path::Path;

use rollbook_runtime::{Input, Progress, Thread, TurnResult};
use rollbook_trace::Store;
use rollbook_trace::event::Outcome;

use self::events::Events;
use self::narration::Narration;
pub(crate) use self::options::Arguments;
use self::options::{Options, Task, Which};
use self::terminal::Terminal;
use crate::agent::{block_on, hide_keys, scratch};
use crate::failure::{Failure, Result};
use crate::signals::Signals;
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
    let config = options.agent.config(app.store.home(), options.flags()?)?;
    let scratch = options.ephemeral.then(scratch).transpose()?;
    let store = scratch.as_ref().map_or_else(|| app.store.clone(), |scratch| Store::new(scratch.path()));
    let mut agent = options.agent.agent(app.store.home(), store.clone(), &config)?;
    let resumed = task.session.as_ref().map(|which| session_id(&store, which, &config.cwd)).transpose()?;
    let input = input(&task, &options)?;
    let mut terminal = Terminal::attach();
    if let Some(terminal) = &terminal {
        agent = agent.approver(terminal.approver());
    }
    hide_keys();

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
    let mut signals = Signals::listen()?;
    display.started(app, thread.id());
    let control = thread.control();
    let mut turn = match input {
        Some(input) => thread.run_streamed(input),
        None => thread.compact(),
    };
    let mut stopping = false;
    loop {
        // Progress comes first, so that a question is asked below what led to it.
        tokio::select! {
            biased;
            progress = turn.next() => match progress {
                Some(progress) => display.progress(app, progress),
                None => return Ok(Some(turn.finish().await?)),
            },
            () = signals.next() => {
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

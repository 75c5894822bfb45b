//! `rollbook memory`

use rollbook_report::text::{DIM, Line, count, one_line};
use rollbook_runtime::{Agent, Memory, PhaseFailure};

use crate::agent::{self, block_on, hide_keys};
use crate::config::read_text;
use crate::failure::{Failure, Result};
use crate::view::invocation;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Have the model take notes from finished sessions, then bring MEMORY.md up to date
    Update(Box<Update>),
    /// Remove what was learnt from a session, and do not read it again
    Forget {
        /// The session: an id, its start, or `last`
        session: String,
    },
}

#[derive(clap::Args)]
struct Update {
    /// Read these sessions in the store; by default, the latest that are unread
    #[arg(value_name = "SESSION")]
    sessions: Vec<String>,
    /// How many unread sessions to read
    #[arg(short = 'n', long, value_name = "N", default_value_t = 8, conflicts_with = "sessions")]
    limit: usize,
    #[command(flatten)]
    agent: agent::Options,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let file = Memory::file(app.store.home());
    match &arguments.action {
        None if file.exists() => app.out.text(&read_text(&file)?),
        None => app.err.line(format!("The memory is empty. `{} memory update` fills it.", invocation())),
        Some(Action::Forget { session }) => {
            let lines = Memory::open(app.store.home())?.forget(&app.store, session)?;
            app.out.line(format!("Removed {} from {}", count(lines, "line"), file.display()));
        }
        Some(Action::Update(options)) => {
            let config = options.agent.config(app.store.home(), Vec::new())?;
            if !config.settings.features.memories {
                return Err(Failure::new("memory is off").hint("set features.memories = true in config.toml"));
            }
            let agent = options.agent.agent(app.store.home(), app.store.clone(), &config)?;
            config.warnings.iter().for_each(|warning| sessions::warn(app, warning));
            hide_keys();
            return block_on(update(app, &agent, options));
        }
    }
    Ok(Status::Holds)
}

async fn update(app: &mut App, agent: &Agent, options: &Update) -> Result<Status> {
    let memory = Memory::open(app.store.home())?;
    let mut ids: Vec<_> = options.sessions.iter().map(|name| Ok(app.store.find(name)?.id())).collect::<Result<_>>()?;
    let mut deferred = 0;
    if ids.is_empty() {
        ids.extend(memory.unread(agent)?.into_iter().map(|summary| summary.id));
        deferred = ids.split_off(options.limit.min(ids.len())).len();
    }
    let mut status = Status::Holds;
    for id in &ids {
        match memory.extract(agent, id).await? {
            Ok(notes) => {
                let by = notes.extracted_by.as_deref().unwrap_or_default();
                let heading = Line::from(format!("{id:.8}: {}", count(notes.notes.len(), "note")));
                app.out.line(heading.with(DIM, format!("  (read in {by:.8})")));
                for note in &notes.notes {
                    app.out.line(Line::from(format!("  {} ", note.text)).with(DIM, notes.links(note).join(" ")));
                }
            }
            Err(setback) => status = report_failure(app, &format!("{id:.8} is still unread"), &setback),
        }
        app.out.flush();
    }
    let file = Memory::file(app.store.home());
    match memory.consolidate(agent).await? {
        Ok(Some(by)) => {
            app.out.line(Line::from(format!("Updated {}", file.display())).with(DIM, format!("  (in {by:.8})")))
        }
        Ok(None) => app.out.line("There are no new notes"),
        Err(setback) => status = report_failure(app, "MEMORY.md is as it was", &setback),
    }
    if deferred > 0 {
        app.out.line(format!("Not read yet: {}", count(deferred, "earlier session")));
    }
    Ok(status)
}

/// Warns of what went wrong and its consequence, and returns the status that the command then has.
fn report_failure(app: &mut App, consequence: &str, PhaseFailure { session, problem, .. }: &PhaseFailure) -> Status {
    sessions::warn(app, &format!("{consequence}: {}; see `{} show {session:.8}`", one_line(problem), invocation()));
    Status::Fails
}

//! `rollbook repair`

use rollbook_trace::resume::{Target, repair};

use super::new_session::{self, Options};
use crate::failure::{Failure, Result};
use crate::view::Meter;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(app: &mut App, Arguments { session, options }: &Arguments) -> Result<Status> {
    let source = session.find(app)?;
    let homes = sessions::homes()?;
    let handoff = session.command("handoff", "--to AGENT");
    let meter = Meter::waiting("Checking the session");
    let attempt = repair(&source, &homes, rollbook_runtime::image::fitted_url)?;
    drop(meter);
    let Some(attempt) = attempt else {
        let titles = Target::all().map(Target::title).collect::<Vec<_>>().join(", ");
        let message = format!("{} is not the session file of one of {titles}", session.name().display());
        return Err(Failure::new(message).hint(format!("`{handoff}` writes any session for one of them")));
    };
    let status = new_session::conclude(app, &attempt, &homes, options)?;
    if attempt.session.is_none() && !options.json {
        if attempt.unmended.is_empty() {
            app.out.line("There is nothing to repair in the files that its agent resumes.");
        }
        app.out.note(format!("If the session cannot go on, `{handoff}` writes its conversation afresh."));
    }
    Ok(status)
}

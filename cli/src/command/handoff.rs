//! `rollbook handoff`

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rollbook_replay::fork::{Error, handoff};
use rollbook_trace::resume::Target;

use super::new_session::{self, Options};
use crate::failure::{Failure, Result};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// The agent that goes on, in the current folder
    #[arg(long, value_name = "AGENT", value_parser = target_parser())]
    to: Target,
    /// Go on from this event, and not from the end: a number, an id, a call id, `request:N` or `line:N`
    #[arg(long, value_name = "EVENT")]
    at: Option<String>,
    #[command(flatten)]
    options: Options,
}

fn target_parser() -> impl TypedValueParser<Value = Target> {
    let named = |name: String| Target::all().find(|target| target.name() == name).ok_or("no such agent");
    PossibleValuesParser::new(Target::all().map(Target::name)).try_map(named)
}

pub(super) fn run(app: &mut App, Arguments { session, to, at, options }: &Arguments) -> Result<Status> {
    let trace = session.read_and_warn(app)?;
    let at = at.as_deref().map(|at| trace.locate(at)).transpose()?.map(|located| located.seq);
    let homes = sessions::homes()?;
    let attempt = handoff(&trace, at, *to, &homes).map_err(|error| match error {
        Error::Trace(error) => error.into(),
        Error::Empty => Failure::new("there is no conversation to hand off by then")
            .hint(format!("`{}` lists the session's events", session.command("show", ""))),
        error => Failure::new(error),
    })?;
    new_session::conclude(app, &attempt, &homes, options)
}

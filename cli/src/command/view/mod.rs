//! `rollbook view`

mod browser;
mod list;

use std::path::PathBuf;

use rollbook_replay::diff::diff;
use rollbook_report::page::Page;
use rollbook_report::text::objects::line_number;
use rollbook_trace::{OutputFormat, Source, Trace};

use super::diff::IgnoreOptions;
use super::output::Target;
use crate::failure::{Failure, Result};
use crate::sessions::Selection;
use crate::sharing::Redaction;
use crate::view::Meter;
use crate::{App, Status, prices, sessions};

#[derive(clap::Args)]
#[command(mut_group("IgnoreOptions", |group| group.requires("other")))]
pub(crate) struct Arguments {
    /// An id, `last`, a bundle, another agent's file, or `-`. With none, or a folder of several, a list opens
    #[arg(value_name = "SESSION")]
    name: Option<PathBuf>,
    /// Another session, to show beside the first and aligned with it
    #[arg(value_name = "OTHER")]
    other: Option<PathBuf>,
    /// More sessions, files or folders; all are then listed
    #[arg(value_name = "MORE")]
    more: Vec<PathBuf>,
    /// Which session of OTHER, where that holds several
    #[arg(long, value_name = "ID", requires = "other")]
    other_session: Option<String>,
    /// Open the debugger at this event: a number, an id, a call id, request:N or line:N
    #[arg(long, value_name = "EVENT", requires = "name")]
    at: Option<String>,
    /// Write the page to this file, with its secrets replaced, and open no browser
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    ignoring: IgnoreOptions,
    #[command(flatten)]
    redaction: Redaction,
    #[command(flatten)]
    selection: Selection,
}

impl Arguments {
    /// A page that only its owner's browser opens shows the sessions as they are.
    fn redacts(&self) -> bool {
        self.output.is_some() || self.redaction.is_asked_for()
    }
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let Arguments { name, other, more, selection, .. } = arguments;
    let names: Vec<_> = name.iter().chain(other).chain(more).cloned().collect();
    let has_filters = !selection.filter()?.is_empty();
    if let ([name, other], false) = (names.as_slice(), has_filters) {
        let one = selection.argument(name).find(app)?;
        let other = selection.argument(other).choosing(arguments.other_session.as_ref()).find(app)?;
        return show_sessions(app, arguments, &[one, other]);
    }
    let sources = selection.candidates(app, &names)?;
    match (sources.len(), &arguments.at) {
        (0, _) => Err(selection.none_found(app)),
        (1, _) if names.len() == 1 && !has_filters => show_sessions(app, arguments, &sources),
        (_, Some(event)) => Err(Failure::new(format!("--at {event} is an event of one session, and this is a list"))
            .details(sources.iter().map(|source| format!("{}  {}", source.id(), source.path().display())))
            .hint("name one of these, by its file or with --session")),
        (_, None) => list::show(app, arguments, sources),
    }
}

/// Shows one session, or two side by side.
fn show_sessions(app: &mut App, arguments: &Arguments, sources: &[Source]) -> Result<Status> {
    let normalisers = arguments.other.as_ref().map(|_| arguments.ignoring.normalisers(app)).transpose()?;
    let prices = prices::load(app)?;
    let meter = Meter::reading("Reading", sources);
    let traces = sources.iter().map(Source::read).collect::<Result<Vec<_>, _>>()?;
    drop(meter);
    let traces: Vec<_> = traces.iter().collect();
    let start = arguments.at.as_ref().map(|event| address_of(traces[0], event)).transpose()?;
    Page::check_size(&traces)?;
    let redaction = &arguments.redaction;
    let guard = traces.iter().fold(app.output_guard(), |guard, trace| guard.session(trace));
    let guard = guard.inputs(&redaction.pattern_files);
    let target = arguments.output.as_ref().map(|path| Target::new(path, &guard, OutputFormat::Html)).transpose()?;
    let mut redactor = if arguments.redacts() { redaction.redactor(&traces)? } else { None };
    let shown = redaction.page_sessions(app, &traces, redactor.as_mut(), true)?;
    let comparison = match (shown.as_slice(), &normalisers) {
        ([one, other], Some(normalisers)) => {
            sessions::warn_of_flaws(app, &other.trace);
            Some(diff(&one.trace, &other.trace, normalisers))
        }
        _ => None,
    };
    let page = Page::of(&shown, comparison.as_ref(), start, &prices)?;
    match &target {
        Some(target) => target.write_page(app, &shown[0].trace, &page)?,
        None => {
            sessions::warn_of_flaws(app, &shown[0].trace);
            browser::show(app, &Vec::from_iter(traces.iter().map(|trace| trace.session().id.as_str())), &page)?;
        }
    }
    redactor.iter().for_each(|redactor| redaction.report(app, &traces, redactor.secrets()));
    Ok(Status::Holds)
}

/// The page's address for an EVENT. The page also shows a line that no event comes from.
fn address_of(trace: &Trace, event: &str) -> Result<String> {
    let error = match trace.locate(event) {
        Ok(record) => return Ok(record.seq.to_string()),
        Err(error) => error,
    };
    let mut is_line = false;
    trace.visit_lines(|place, _| is_line |= event.strip_prefix("line:") == Some(&line_number(place)))?;
    if is_line { Ok(event.into()) } else { Err(error.into()) }
}

//! The page that lists many sessions, and holds the newest of them.

use std::cmp::Reverse;
use std::collections::HashMap;

use rollbook_replay::redact::Redactor;
use rollbook_report::page::{Listed, Page};
use rollbook_report::text::count;
use rollbook_trace::{OutputFormat, Position, Prices, Seq, Source, Summary, Trace};

use super::{Arguments, browser};
use crate::command::output::Target;
use crate::failure::{Failure, Result};
use crate::view::{Meter, invocation, quoted};
use crate::{App, Status, prices, sessions};

/// A browser reads the whole file each time that one of its sessions is opened.
const MAX_HELD_BYTES: u64 = 32_000_000;
const MAX_HELD_SESSIONS: usize = 200;

/// What the page holds so far.
#[derive(Default)]
struct Held {
    bytes: u64,
    sessions: usize,
}

impl Held {
    fn has_room_for(&self, source: &Source) -> bool {
        self.sessions < MAX_HELD_SESSIONS && sessions::weight(source) <= MAX_HELD_BYTES - self.bytes
    }

    fn add(&mut self, source: &Source) {
        self.bytes += sessions::weight(source);
        self.sessions += 1;
    }
}

pub(super) fn show(app: &mut App, arguments: &Arguments, mut sources: Vec<Source>) -> Result<Status> {
    let redaction = &arguments.redaction;
    let guard = app.output_guard().inputs(sources.iter().flat_map(Source::paths)).inputs(&redaction.pattern_files);
    let target = arguments.output.as_ref().map(|path| Target::new(path, &guard, OutputFormat::Html)).transpose()?;
    let prices = prices::load(app)?;
    let filter = arguments.selection.filter()?;
    sources.retain(|source| filter.may_accept(source));
    let summaries = sessions::summaries(&sources, Some(&prices));
    let mut listed: Vec<_> = sources.into_iter().zip(summaries).collect();
    listed.retain(|(_, summary)| summary.error.is_some() || filter.accepts(summary));
    if listed.is_empty() {
        return Err(Failure::new("no session passes the filters").hint("widen them, or leave them out"));
    }
    listed.sort_by_key(|(_, summary)| Reverse(summary.started));

    let mut redactor = if arguments.redacts() { redaction.redactor(&[])? } else { None };
    let mut traces = redactor.as_mut().map(|it| redact_summaries(it, &mut listed)).transpose()?.unwrap_or_default();
    let mut rows = Vec::new();
    let mut held = Held::default();
    let meter = Meter::waiting("Writing the page");
    for (at, (source, summary)) in listed.iter().enumerate() {
        let fits = summary.error.is_none() && held.has_room_for(source);
        let page =
            if fits { page_of(app, arguments, source, traces.remove(&at), redactor.as_mut(), &prices) } else { None };
        if page.is_some() {
            held.add(source);
        }
        // Only a session that was found in its agent's own folder is sure to be found again by its id.
        let name = if arguments.name.is_none() { source.id() } else { source.path().display().to_string() };
        let mut command = format!("{} view {}", invocation(), quoted(&name));
        if let Some(redactor) = &mut redactor {
            command = masked(redactor, command);
        }
        rows.push((Listed::of(summary, command), page));
    }
    drop(meter);
    let page = Page::list(rows)?;
    match &target {
        Some(target) => target.write_list(app, &count(listed.len(), "session"), &page)?,
        None => browser::show(app, &Vec::from_iter(listed.iter().map(|(_, summary)| summary.id.as_str())), &page)?,
    }
    redactor.iter().for_each(|redactor| redaction.report(app, &[], redactor.secrets()));
    Ok(Status::Holds)
}

/// Learns the secrets of every session, and masks them in what the list says of each. Returns the sessions that the page
/// will hold, by their positions, so that they need not be read again.
fn redact_summaries(redactor: &mut Redactor, listed: &mut [(Source, Summary)]) -> Result<HashMap<usize, Trace>> {
    let _meter = Meter::waiting("Looking for secrets");
    let mut held = Held::default();
    let mut traces = HashMap::new();
    for (at, (source, summary)) in listed.iter_mut().enumerate() {
        let Ok(trace) = source.read() else {
            summary.title.clear();
            continue;
        };
        redactor.learn(&trace)?;
        // A title is the start of a prompt, and may end inside a secret. So the whole prompt is masked.
        let prompt = trace.session().root_turns().find_map(|turn| turn.prompt.as_ref());
        summary.title = prompt.map(|prompt| trace.content(prompt).text).unwrap_or_default();
        if held.has_room_for(source) {
            held.add(source);
            traces.insert(at, trace);
        }
    }
    for (_, Summary { title, cwd, error, models, .. }) in listed {
        for text in [Some(title), cwd.as_mut(), error.as_mut()].into_iter().flatten() {
            *text = masked(redactor, std::mem::take(text));
        }
        *models = std::mem::take(models).into_iter().map(|model| masked(redactor, model)).collect();
    }
    Ok(traces)
}

fn masked(redactor: &mut Redactor, text: String) -> String {
    let mut bytes = text.into_bytes();
    redactor.mask(&mut bytes, Position::Event(Seq::default()));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A session whose page cannot be made is still listed, with a warning.
fn page_of(
    app: &mut App,
    arguments: &Arguments,
    source: &Source,
    trace: Option<Trace>,
    redactor: Option<&mut Redactor>,
    prices: &Prices,
) -> Option<Page> {
    let make = |app: &mut App| -> Result<Page> {
        let trace = trace.map_or_else(|| source.read(), Ok)?;
        Page::check_size(&[&trace])?;
        let shown = arguments.redaction.page_sessions(app, &[&trace], redactor, true)?;
        Ok(Page::of(&shown, None, None, prices)?)
    };
    let warning = |failure| format!("{} is listed, and cannot be opened from the list: {failure}", source.id());
    make(app).map_err(|failure| sessions::warn(app, &warning(failure))).ok()
}

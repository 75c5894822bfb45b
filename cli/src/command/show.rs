//! `rollbook show`

use std::time::Duration;

use regex::Regex;
use rollbook_core::os::path_in_json;
use rollbook_report::text::objects::{belonging, place};
use rollbook_report::text::timeline::{Row, Timeline};
use rollbook_report::text::{DIM, Depth, Line, count, summary};
use rollbook_trace::event::{Event, Item, Origin, Outcome, Record, Requester};
use rollbook_trace::{Seq, Summary, Timing, Trace};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::view::{Out, overview};
use crate::{App, Status, sessions};

/// A session with more requests and calls than this opens as one line a turn.
const MAX_STEPS_LISTED: usize = 60;
/// How many rows are shown on each side of the event that `--at` names.
const NEIGHBOURS: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// Only this turn, counted from 1, with what its sub-agents did meanwhile
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
    /// Only this event in full, and the rows around it: a number, an id, a call id, request:N or line:N
    #[arg(long, value_name = "EVENT", conflicts_with_all = ["turn", "errors", "tool", "grep", "follow"])]
    at: Option<String>,
    /// Only what failed, was refused or was interrupted
    #[arg(long)]
    errors: bool,
    /// Only the calls of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only rows whose whole text matches this regular expression
    #[arg(long, value_name = "REGEX")]
    grep: Option<Regex>,
    /// Fold nothing, and show reasoning and instructions too
    #[arg(long)]
    full: bool,
    /// Go on showing events as they are written, until the session stops
    #[arg(short, long)]
    follow: bool,
    /// Print the events as JSON; with --follow, one a line. Only --full includes long payloads
    #[arg(long)]
    json: bool,
}

/// The rows that the arguments ask for.
struct Filter<'a> {
    arguments: &'a Arguments,
    /// The same session with nothing folded, which is what `--grep` searches.
    unfolded: Timeline<'a>,
    events: std::ops::Range<Seq>,
}

impl<'a> Filter<'a> {
    fn new(arguments: &'a Arguments, trace: &'a Trace) -> Self {
        let start = |number: u32| {
            trace.session().root_turns().find(|turn| turn.number == number).map_or(Seq(u64::MAX), |turn| turn.id.0)
        };
        let events = arguments.turn.map_or(Seq(0)..Seq(u64::MAX), |turn| start(turn)..start(turn.saturating_add(1)));
        Self { arguments, unfolded: Timeline::new(trace, Depth::Full, arguments.follow), events }
    }

    fn by_content(&self) -> bool {
        self.arguments.errors || self.arguments.tool.is_some() || self.arguments.grep.is_some()
    }

    fn accepts(&self, record: &Record) -> bool {
        let Arguments { errors, tool, grep, .. } = self.arguments;
        let matches = |row: Row| {
            (row.is_error || !errors)
                && tool.as_ref().is_none_or(|tool| row.tools.contains(tool))
                && grep.as_ref().is_none_or(|it| it.is_match(&row.text()))
        };
        self.events.contains(&record.seq) && (!self.by_content() || self.unfolded.row(record).is_some_and(matches))
    }

    /// The accepted records of `trace`, from position `from` on.
    fn records<'t>(&self, trace: &'t Trace, from: usize) -> impl Iterator<Item = &'t Record> {
        trace.records().iter().skip(from).filter(|record| self.accepts(record))
    }
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let mut trace = arguments.session.read_and_warn(app)?;
    if arguments.follow {
        return follow(app, arguments, &mut trace);
    }
    if let Some(event) = &arguments.at {
        return show_event(&mut app.out, arguments, &trace, trace.locate(event)?);
    }
    let session = trace.session();
    let turns = session.root_turns().count();
    if let Some(turn) = arguments.turn.filter(|turn| !(1..=turns).contains(&(*turn as usize))) {
        return Err(Failure::new(format!("there is no turn {turn}: the session has {}", count(turns, "turn"))));
    }
    let filter = Filter::new(arguments, &trace);
    if arguments.json {
        let events: Vec<_> = filter.records(&trace, 0).map(|it| event_json(&trace, it, arguments.full)).collect();
        app.out.json(&document(&trace, events));
        return Ok(Status::Holds);
    }
    let out = &mut app.out;
    overview::headline(out, &trace);
    out.blank();
    let narrowed = filter.by_content() || arguments.turn.is_some();
    if session.inferences.len() + session.calls.len() > MAX_STEPS_LISTED && !narrowed && !arguments.full {
        overview::turn_table(out, &trace);
        print_footer(out, &trace);
        let failed = session.root_turns().rev().find(|turn| turn.outcome == Outcome::Failed);
        let turn = failed.or(session.root_turns().next_back()).map_or(1, |turn| turn.number);
        let next = arguments.session.command("show", &format!("--turn {turn}"));
        out.line(Line::from(format!("Next: {next}")).with(DIM, "  (or --errors, --tool, --grep, --full)"));
        return Ok(Status::Holds);
    }
    if print_rows(out, &filter, &trace, 0) == 0 {
        out.note(if narrowed { "Nothing matches." } else { "Nothing has happened yet." });
    }
    print_footer(out, &trace);
    if trace.records().iter().any(|record| record.place.is_some()) {
        out.note("The first column has the lines of the file. To see a row in full, add --at line:N.");
    }
    for (number, file) in (1..).zip(trace.files()).skip(1) {
        if trace.records().iter().any(|record| record.place.is_some_and(|place| place.file + 1 == number)) {
            out.note(format!("{number}:N is line N of {}", file.display()));
        }
    }
    Ok(Status::Holds)
}

/// What `--json` prints.
fn document(trace: &Trace, events: Vec<Value>) -> Value {
    let session = trace.session();
    json!({
        "session": Summary::of(trace), "time": Timing::of(session), "not_recorded": session.not_recorded,
        "flaws": trace.flaws(), "events": events,
    })
}

/// Prints the row that tells of `record` unfolded, between its neighbours.
fn show_event(out: &mut Out, arguments: &Arguments, trace: &Trace, record: &Record) -> Result<Status> {
    if arguments.json {
        out.json(&document(trace, vec![event_json(trace, record, true)]));
        return Ok(Status::Holds);
    }
    overview::headline(out, trace);
    out.blank();
    let unfolded = Timeline::new(trace, Depth::Full, false);
    let around = Timeline::new(trace, if arguments.full { Depth::Full } else { Depth::Folded }, false);
    let told_by = row_event(trace, record);
    let (earlier, later) = trace.records().split_at(trace.records().partition_point(|it| it.seq < told_by));
    let before: Vec<_> = earlier.iter().rev().filter_map(|it| around.row(it)).take(NEIGHBOURS).collect();
    before.into_iter().rev().for_each(|row| out.row(&around, row));
    match (later.first().and_then(|it| unfolded.row(it)), &record.event) {
        (Some(row), _) => out.row(&unfolded, row),
        (None, Event::ItemAdded { item, .. }) => {
            let content = trace.content(&item.json);
            out.text(&(content.call.map_or(content.text, |call| format!("{} {}", call.name, call.input)) + "\n"));
        }
        (None, event) => out.note(format!("{}: {}", place(trace, record.seq), event.kind())),
    }
    later.iter().skip(1).filter_map(|it| around.row(it)).take(NEIGHBOURS).for_each(|row| out.row(&around, row));
    if let Some(turn) = trace.session().root_turns().rfind(|turn| turn.id.0 <= record.seq) {
        out.blank();
        out.note(format!("Its turn: {}", arguments.session.command("show", &format!("--turn {}", turn.number))));
    }
    Ok(Status::Holds)
}

/// The event whose row tells of `record`: a response and its calls are in the request's, and a result in the call's end.
fn row_event(trace: &Trace, record: &Record) -> Seq {
    match &record.event {
        Event::InferenceFinished { inference, .. }
        | Event::CallRequested { requester: Requester::Model(inference), .. }
        | Event::ItemAdded { item: Item { origin: Origin::Model(inference), .. }, .. } => inference.0,
        Event::ItemAdded { item: Item { origin: Origin::Tool(call), .. }, .. } => {
            trace.session().calls.get(call).and_then(|call| call.life.end).unwrap_or(record.seq)
        }
        _ => record.seq,
    }
}

/// Prints where the time went, and what was not recorded or not understood.
fn print_footer(out: &mut Out, trace: &Trace) {
    let session = trace.session();
    out.blank();
    let timing = Timing::of(session);
    let [split, longest] = summary::time(&timing, false);
    for (name, text) in [("Time", split), ("Longest:", longest)] {
        if !text.is_empty() && timing.total_ms > 0 {
            out.note(format!("{name} {text}"));
        }
    }
    summary::not_recorded(trace).into_iter().for_each(|gaps| out.note(gaps));
    summary::lower_bounds(&trace.shortfalls()).into_iter().for_each(|bounds| out.note(bounds));
    let unknown: Vec<_> = session.unknown_records.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    if !unknown.is_empty() {
        out.note(format!("Records of unknown types: {}.", unknown.join(", ")));
    }
}

/// Prints the rows of the records from position `from` on, and returns how many there were.
fn print_rows(out: &mut Out, filter: &Filter<'_>, trace: &Trace, from: usize) -> usize {
    let Arguments { full, follow, grep, .. } = filter.arguments;
    let timeline = Timeline::new(trace, if *full { Depth::Full } else { Depth::Folded }, *follow);
    let mut printed = 0;
    for record in filter.records(trace, from) {
        let Some(mut row) = timeline.row(record) else { continue };
        // The match may be in the part that folding would hide, so the matching lines are shown.
        if let Some(pattern) = grep.as_ref().filter(|_| !full) {
            let text = filter.unfolded.row(record).map(|row| row.text()).unwrap_or_default();
            let matches = text.lines().skip(1).filter(|line| pattern.is_match(line));
            row.body = matches.map(str::trim_start).collect::<Vec<_>>().join("\n");
        }
        out.row(&timeline, row);
        printed += 1;
    }
    printed
}

fn follow(app: &mut App, arguments: &Arguments, trace: &mut Trace) -> Result<Status> {
    let mut shown = 0;
    let mut sizes = Vec::new();
    loop {
        // Another agent holds no lock, so its session counts as live until its turn ends.
        let is_foreign = trace.files().first().is_some_and(|file| *file == trace.path());
        let live = trace.is_live() || (is_foreign && trace.session().outcome() == Outcome::Unfinished);
        // Refreshing reads another agent's files from the start, so it is done only when a file's size has changed.
        // A session in a database has no size to look at.
        let now: Vec<_> = trace.files().iter().map(|file| file.metadata().ok().map(|it| it.len())).collect();
        if now.is_empty() || now.contains(&None) || std::mem::replace(&mut sizes, now) != sizes {
            trace.refresh()?;
        }
        let filter = Filter::new(arguments, trace);
        if arguments.json {
            filter.records(trace, shown).for_each(|it| app.out.json(&event_json(trace, it, arguments.full)));
        } else {
            print_rows(&mut app.out, &filter, trace, shown);
        }
        shown = shown.max(trace.records().len());
        app.out.flush();
        if !live || app.out.is_closed() {
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    if !arguments.json {
        app.out.blank();
        overview::headline(&mut app.out, trace);
    }
    Ok(Status::Holds)
}

/// A record as JSON, with its thread, its turn and where it came from.
fn event_json(trace: &Trace, record: &Record, full: bool) -> Value {
    let loaded = full.then(|| trace.load(record).ok()).flatten();
    let mut value = json!(loaded.as_ref().unwrap_or(record));
    let (thread, turn) = belonging(record, trace.session());
    value["kind"] = json!(record.event.kind());
    value["thread"] = json!(thread);
    value["turn"] = json!(turn);
    if let Some(place) = record.place {
        value["file"] = json!(trace.files().get(place.file as usize).map(|file| path_in_json(file)));
        value["line"] = json!(place.line);
    }
    value
}

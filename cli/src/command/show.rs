//! `rollbook show`

use std::time::Duration;

use regex::Regex;
use rollbook_report::text::objects::belonging;
use rollbook_report::text::timeline::{Row, Timeline};
use rollbook_report::text::{DIM, Depth, Line, count, summary};
use rollbook_trace::event::{Outcome, Record};
use rollbook_trace::{Seq, Summary, Timing, Trace};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::view::overview;
use crate::{App, Status, sessions};

/// A session with more requests and calls than this opens as one line a turn.
const LONG: usize = 60;
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::One,
    /// Only this turn, counted from 1, with what its sub-agents did meanwhile
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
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
    whole: Timeline<'a>,
    events: std::ops::Range<Seq>,
}

impl<'a> Filter<'a> {
    fn new(arguments: &'a Arguments, trace: &'a Trace) -> Self {
        let start = |number: u32| {
            trace.session().root_turns().find(|turn| turn.number == number).map_or(Seq(u64::MAX), |turn| turn.id.0)
        };
        let events = arguments.turn.map_or(Seq(0)..Seq(u64::MAX), |turn| start(turn)..start(turn.saturating_add(1)));
        Self { arguments, whole: Timeline::new(trace, Depth::Full, arguments.follow), events }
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
        self.events.contains(&record.seq) && (!self.by_content() || self.whole.row(record).is_some_and(matches))
    }
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let mut trace = arguments.session.read(app)?;
    sessions::warn_of_flaws(app, &trace);
    if arguments.follow {
        return follow(app, arguments, &mut trace);
    }
    let session = trace.session();
    if let Some(turn) = arguments.turn.filter(|turn| !(1..=session.root_turns().count()).contains(&(*turn as usize))) {
        return Err(Failure::new(format!(
            "there is no turn {turn}: the session has {}",
            count(session.root_turns().count(), "turn")
        )));
    }
    let filter = Filter::new(arguments, &trace);
    if arguments.json {
        let events: Vec<_> = trace
            .records()
            .iter()
            .filter(|record| filter.accepts(record))
            .map(|it| event(&trace, it, arguments.full))
            .collect();
        let time = Timing::of(session);
        let not_recorded = &session.not_recorded;
        app.out.json(&json!({
            "session": Summary::of(&trace), "time": time, "not_recorded": not_recorded,
            "flaws": trace.flaws(), "events": events,
        }));
        return Ok(Status::Holds);
    }
    overview::headline(&mut app.out, &trace);
    app.out.blank();
    let narrowed = filter.by_content() || arguments.turn.is_some();
    let overview = session.inferences.len() + session.calls.len() > LONG && !narrowed && !arguments.full;
    if overview {
        overview::overview(&mut app.out, &trace);
    } else if rows(app, &filter, &trace, 0) == 0 {
        app.out.line(Line::styled(DIM, if narrowed { "Nothing matches." } else { "Nothing has happened yet." }));
    }
    app.out.blank();
    let [split, longest] = summary::time(&Timing::of(session), false);
    let timed = [("Time", split), ("Longest:", longest)]
        .into_iter()
        .filter(|(_, text)| !text.is_empty() && session.life.started.is_some());
    timed.for_each(|(name, text)| app.out.line(Line::styled(DIM, format!("{name} {text}"))));
    summary::not_recorded(&trace).into_iter().for_each(|gaps| app.out.line(Line::styled(DIM, gaps)));
    let unknown: Vec<_> = session.unknown_records.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    if !unknown.is_empty() {
        app.out.line(Line::styled(DIM, format!("Records of unknown types: {}.", unknown.join(", "))));
    }
    for (number, file) in (1..).zip(trace.files()).skip(1).filter(|_| !overview) {
        let has_events = |record: &Record| record.place.is_some_and(|place| place.file + 1 == number);
        if trace.records().iter().any(has_events) {
            app.out.line(Line::styled(DIM, format!("{number}:N is line N of {}", file.display())));
        }
    }
    if overview {
        let turn = session
            .root_turns()
            .rev()
            .find(|turn| turn.outcome == Outcome::Failed)
            .or(session.root_turns().next_back());
        let next = arguments.session.command("show", &format!("--turn {}", turn.map_or(1, |turn| turn.number)));
        app.out.line(Line::from(format!("Next: {next}")).with(DIM, "  (or --errors, --tool, --grep, --full)"));
    }
    Ok(Status::Holds)
}

/// Prints the rows of the records from position `from` on, and says how many there were.
fn rows(app: &mut App, filter: &Filter<'_>, trace: &Trace, from: usize) -> usize {
    let Arguments { full, follow, grep, .. } = filter.arguments;
    let timeline = Timeline::new(trace, if *full { Depth::Full } else { Depth::Folded }, *follow);
    let mut printed = 0;
    for record in trace.records().iter().skip(from).filter(|record| filter.accepts(record)) {
        let Some(mut row) = timeline.row(record) else { continue };
        // What matched may be in the part that folding would hide.
        if let Some(pattern) = grep.as_ref().filter(|_| !full) {
            let whole = filter.whole.row(record).map(|whole| whole.text()).unwrap_or_default();
            row.body = whole
                .lines()
                .skip(1)
                .filter(|line| pattern.is_match(line))
                .map(str::trim_start)
                .collect::<Vec<_>>()
                .join("\n");
        }
        app.out.row(&timeline, row);
        printed += 1;
    }
    printed
}

fn follow(app: &mut App, arguments: &Arguments, trace: &mut Trace) -> Result<Status> {
    let mut shown = 0;
    let mut sizes = Vec::new();
    loop {
        // Another agent holds no lock, so its session counts as live until its turn ends.
        let live = trace.is_live()
            || (!trace.files().is_empty()
                && trace.files()[0] == trace.path()
                && trace.session().outcome() == Outcome::Unfinished);
        // Another agent's files are read from the start each time, so only when one has changed.
        let now: Vec<_> = trace.files().iter().map(|file| file.metadata().ok().map(|it| it.len())).collect();
        if now.is_empty() || std::mem::replace(&mut sizes, now) != sizes {
            trace.refresh()?;
        }
        let filter = Filter::new(arguments, trace);
        if arguments.json {
            trace
                .records()
                .iter()
                .skip(shown)
                .filter(|record| filter.accepts(record))
                .for_each(|it| app.out.json(&event(trace, it, arguments.full)));
        } else {
            rows(app, &filter, trace, shown);
        }
        shown = shown.max(trace.records().len());
        app.out.flush();
        if !live || app.out.is_closed() {
            break;
        }
        std::thread::sleep(POLL);
    }
    if !arguments.json {
        app.out.blank();
        overview::headline(&mut app.out, trace);
    }
    Ok(Status::Holds)
}

/// A record as JSON, with its thread, its turn and where it came from.
fn event(trace: &Trace, record: &Record, full: bool) -> Value {
    let loaded = full.then(|| trace.load(record).ok()).flatten();
    let mut value = json!(loaded.as_ref().unwrap_or(record));
    let (thread, turn) = belonging(record, trace.session());
    value["kind"] = json!(record.event.kind());
    value["thread"] = json!(thread);
    value["turn"] = json!(turn);
    if let Some(place) = record.place {
        value["file"] = json!(trace.files().get(place.file as usize).map(|file| file.to_string_lossy()));
        value["line"] = json!(place.line);
    }
    value
}

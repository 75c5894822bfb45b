//! `rollbook search`

mod reference;
mod text;

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rollbook_core::parallel;
use rollbook_report::text::clean;
use rollbook_trace::{
    Field, FlawKind, Hits, Match, MatchOrder, PatternError, Search, SearchOptions, Source, newest_first,
};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use self::reference::References;
use self::text::Printer;
use crate::failure::{Failure, Result};
use crate::view::Meter;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A regular expression. It may match across lines, and `^` and `$` match at the ends of each
    #[arg(value_name = "PATTERN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pattern: String,
    /// Ids, bundles, or other agents' files and folders; by default, every agent's sessions on this machine
    #[arg(value_name = "SESSION")]
    sessions: Vec<PathBuf>,
    /// Ignore letter case
    #[arg(short, long)]
    ignore_case: bool,
    /// Take the pattern as plain text
    #[arg(short = 'F', long)]
    fixed_strings: bool,
    /// Only in these kinds of text
    #[arg(long = "in", value_name = "KIND", value_delimiter = ',', value_parser = field_parser())]
    fields: Vec<Field>,
    /// Only in the calls and results of these tools
    #[arg(long = "tool", value_name = "NAME", value_delimiter = ',')]
    tools: Vec<String>,
    /// Stop after this many matches
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: sessions::Selection,
}

fn field_parser() -> impl TypedValueParser<Value = Field> {
    PossibleValuesParser::new(Field::ALL.iter().map(|field| field.as_str()))
        .try_map(|word| Field::ALL.iter().copied().find(|field| field.as_str() == word).ok_or("there is no such kind"))
}

/// A match, with the arguments that lead `show`, `view` and `handoff` to it.
#[derive(Serialize)]
struct Referenced {
    #[serde(flatten)]
    found: Match,
    reference: Vec<String>,
}

/// The matches so far. `--json` prints it as it is.
#[derive(Default, Serialize)]
struct Results {
    /// Empty if they are printed as they are found.
    matches: Vec<Referenced>,
    /// Whether `--limit` left some out.
    more: bool,
    /// The files and folders that were not searched.
    unreadable: Vec<String>,
    #[serde(skip)]
    count: u64,
    #[serde(skip)]
    printer: Printer,
}

/// The search need not go on.
struct Enough;

impl Results {
    fn add(
        &mut self,
        app: &mut App,
        arguments: &Arguments,
        found: Match,
        reference: Vec<String>,
    ) -> Result<(), Enough> {
        self.more = arguments.limit == Some(self.count);
        if self.more || app.out.is_closed() {
            return Err(Enough);
        }
        self.count += 1;
        if arguments.json {
            self.matches.push(Referenced { found, reference });
        } else {
            self.printer.print(&mut app.out, &found, &reference);
        }
        Ok(())
    }
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let search = compile(arguments)?;
    let sources = newest_first(arguments.selection.candidates(app, &arguments.sessions)?);
    if sources.is_empty() {
        arguments.selection.none_found(app).warn(&mut app.err);
    }
    let references = References::new(app, &arguments.sessions, &sources)?;
    let mut results = Results::default();
    let _: Result<(), Enough> = each_match(app, &search, &sources, |app, source, found| {
        let reference = references.to(source, &found);
        results.add(app, arguments, found, reference)
    });
    results.unreadable = app.unread.iter().map(|(path, _)| path.display().to_string()).collect();
    if arguments.json {
        app.out.json(&results);
    } else {
        results.printer.finish(app, results.count, results.more, sources.len());
    }
    Ok((results.count > 0).into())
}

/// Searches `sources` on all cores, and visits the matches in order as soon as they are known.
fn each_match(
    app: &mut App,
    search: &Search,
    sources: &[Source],
    mut visit: impl FnMut(&mut App, &Source, Match) -> Result<(), Enough>,
) -> Result<(), Enough> {
    let meter = Meter::reading("Searching", sources);
    let numbered: Vec<_> = sources.iter().enumerate().collect();
    let mut order = MatchOrder::default();
    let work = |(_, source): &(usize, &Source)| {
        let Some(trace) = search.may_match(source).then(|| source.read()).transpose()? else {
            return Ok((Hits::default(), Vec::new()));
        };
        // A match may lie in a record that could not be read.
        let is_damaged = trace.flaws().iter().any(|flaw| flaw.kind == FlawKind::Damage);
        Ok((search.hits(&trace), if is_damaged { sessions::flaw_warnings(&trace) } else { Vec::new() }))
    };
    parallel::in_order(
        &numbered,
        |it| sessions::weight(it.1),
        work,
        |(at, source), hits| {
            meter.finished(source);
            match hits {
                Ok((hits, warnings)) => {
                    warnings.iter().for_each(|warning| sessions::warn(app, warning));
                    order.add(at, hits).into_iter().try_for_each(|found| visit(app, source, found))?;
                }
                Err(error) => sessions::skip_unreadable(app, source.path(), &error),
            }
            app.out.flush();
            if app.out.is_closed() { Err(Enough) } else { Ok(()) }
        },
    )?;
    order.finish().into_iter().try_for_each(|(at, found)| visit(app, &sources[at], found))
}

fn compile(arguments: &Arguments) -> Result<Search> {
    let mut options = SearchOptions::default();
    options.ignore_case = arguments.ignore_case;
    options.is_literal = arguments.fixed_strings;
    options.fields = arguments.fields.clone();
    options.tools = arguments.tools.clone();
    options.filter = arguments.selection.filter()?;
    Search::new(&arguments.pattern, options).map_err(|error| bad_pattern(&arguments.pattern, &error))
}

/// The error, with the pattern and a mark below its fault.
fn bad_pattern(pattern: &str, PatternError { problem, place, .. }: &PatternError) -> Failure {
    let before = pattern.get(..place.start).unwrap_or_default();
    let [margin, marks] = [before, pattern.get(place.clone()).unwrap_or_default()].map(|it| clean(it, &[]).width());
    Failure::new(format!(
        "the pattern is no regular expression: {problem}, at character {}",
        before.chars().count() + 1
    ))
    .details([pattern.to_owned(), " ".repeat(margin) + &"^".repeat(marks.max(1))])
    .hint("put `\\` before a character that stands for itself, or add -F to look for plain text")
}

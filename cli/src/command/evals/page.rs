//! `-o report.html`: the report as one page, which also holds as many of the runs that it names as fit.

use std::path::{Path, PathBuf};

use rollbook_replay::diff::{Normalisers, diff};
use rollbook_replay::redact::Redactor;
use rollbook_report::page::{Evaluation, Page, View};
use rollbook_report::text::count;
use rollbook_trace::{OutputFormat, Position, Prices, Seq, Source};

use super::reading::{Runs, Set};
use super::text::{open_command, view_command};
use crate::command::output::Target;
use crate::failure::{Failure, Result};
use crate::sharing::Redaction;
use crate::view::Meter;
use crate::{App, prices, sessions};

/// A browser reads the whole file each time that one of its views is opened.
const MAX_HELD_BYTES: u64 = 16_000_000;
const MAX_HELD_VIEWS: usize = 80;
/// No view takes more than this, so that one long run leaves room for others.
const MAX_VIEW_BYTES: u64 = 6_000_000;

/// Where a report's page goes, and how its views are made.
pub(crate) struct ReportPage<'a> {
    target: Target,
    redaction: &'a Redaction,
    normalisers: &'a Normalisers,
    prices: Prices,
}

impl<'a> ReportPage<'a> {
    /// Checks, before any run is read, that the page may be written to `path`. It must replace none of `inputs`.
    pub(crate) fn prepare<'p>(
        app: &App,
        path: &Path,
        sets: &[Set<'_>],
        inputs: impl Iterator<Item = &'p PathBuf>,
        redaction: &'a Redaction,
        normalisers: &'a Normalisers,
    ) -> Result<Self> {
        let mut files: Vec<_> = sets.iter().flat_map(|set| &set.sources).flat_map(Source::paths).collect();
        files.dedup();
        let guard = app.output_guard().inputs(files).inputs(inputs).inputs(&redaction.pattern_files);
        Ok(Self {
            target: Target::new(path, &guard, OutputFormat::Html)?,
            redaction,
            normalisers,
            prices: prices::load(app)?,
        })
    }

    /// Whether the page takes the place of all other output.
    pub(crate) fn is_printed(&self) -> bool {
        matches!(self.target, Target::Stdout)
    }

    pub(crate) fn write(&self, app: &mut App, evaluation: &Evaluation<'_>, runs: &Runs) -> Result<()> {
        app.out.flush();
        let meter = Meter::waiting("Writing the page");
        let mut redactor = self.redaction.redactor(&[])?;
        if let Some(redactor) = &mut redactor {
            // A secret may be recognisable in one run, and stand bare in another.
            runs.with_secrets
                .iter()
                .try_for_each(|at| Ok::<_, Failure>(redactor.learn(&runs.sources[*at].read()?)?))?;
        }
        let held = self.views(app, evaluation, runs, redactor.as_mut());
        let description = format!("a report with {}", count(held.len(), "view"));
        let command = |view: View<'_>| match view {
            View::Pair(example) => view_command(example),
            View::Run(run) => open_command("view", run),
        };
        let mut mask = |text: &str| {
            let mut bytes = text.as_bytes().to_vec();
            redactor.iter_mut().for_each(|redactor| redactor.mask(&mut bytes, Position::Event(Seq::default())));
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let page = Page::report(evaluation, held, &command, &mut mask);
        drop(meter);
        self.target.write_list(app, &description, &page)?;
        redactor.iter().for_each(|redactor| self.redaction.report(app, &[], redactor.secrets()));
        Ok(())
    }

    /// The pages of the views that fit, each with its sources. The report gives a command for the others.
    fn views(
        &self,
        app: &mut App,
        evaluation: &Evaluation<'_>,
        runs: &Runs,
        mut redactor: Option<&mut Redactor>,
    ) -> Vec<(Vec<usize>, Page)> {
        let mut held: Vec<(Vec<usize>, Page)> = Vec::new();
        let mut room = MAX_HELD_BYTES;
        for numbers in evaluation.views().into_iter().map(View::sources) {
            let sources: Vec<_> = numbers.iter().map(|at| &runs.sources[*at]).collect();
            let most = room.min(MAX_VIEW_BYTES);
            let is_held = held.iter().any(|(known, _)| *known == numbers);
            if is_held || held.len() == MAX_HELD_VIEWS || sources.iter().map(|it| it.bytes()).sum::<u64>() > most {
                continue;
            }
            match self.view(app, &sources, redactor.as_deref_mut()) {
                Ok(page) if page.data_bytes() <= most => {
                    room -= page.data_bytes();
                    held.push((numbers, page));
                }
                Ok(_) => {}
                Err(failure) => {
                    sessions::warn(app, &format!("{} cannot be opened from the report: {failure}", sources[0].id()));
                }
            }
        }
        held
    }

    fn view(&self, app: &mut App, sources: &[&Source], redactor: Option<&mut Redactor>) -> Result<Page> {
        let traces = sources.iter().map(|source| source.read()).collect::<Result<Vec<_>, _>>()?;
        let traces: Vec<_> = traces.iter().collect();
        Page::check_size(&traces)?;
        let shown = self.redaction.page_sessions(app, &traces, redactor, true)?;
        let comparison = if let [a, b] = &shown[..] { Some(diff(&a.trace, &b.trace, self.normalisers)) } else { None };
        Ok(Page::of(&shown, comparison.as_ref(), None, &self.prices)?)
    }
}

/// Fails if both JSON and the page are to be printed.
pub(crate) fn refuse_two_outputs(output: Option<&Path>, is_json: bool) -> Result<()> {
    if is_json && output.is_some_and(|path| path == "-") {
        return Err(Failure::new("JSON and the page cannot both be printed").hint("give `-o` a file"));
    }
    Ok(())
}

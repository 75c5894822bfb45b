//! The lists of a report in the terminal, and the commands that open their examples.

use rollbook_replay::diff::batch::{Example, FailedRun, Scores, UnmatchedLabel};
use rollbook_report::junit::Unreadable;
use rollbook_report::text::evals::{percent, shown_ks, unmatched_label};
use rollbook_report::text::{BOLD, DIM, Line, number};

use crate::view::{Out, invocation, quoted};

/// How many entries of a list are printed unless all are asked for.
pub(crate) const MAX_ENTRIES: usize = 5;

/// Prints the start of each list, or all of it.
#[derive(Clone, Copy)]
pub(crate) struct Lists {
    pub(crate) shows_all: bool,
}

impl Lists {
    pub(crate) fn print<T>(self, out: &mut Out, heading: &str, entries: &[T], print: impl Fn(&mut Out, &T)) {
        if entries.is_empty() {
            return;
        }
        out.blank();
        out.line(Line::styled(BOLD, format!("{heading}:")));
        let shown = if self.shows_all { entries.len() } else { MAX_ENTRIES };
        entries.iter().take(shown).for_each(|entry| print(out, entry));
        if let more @ 1.. = entries.len().saturating_sub(shown) {
            out.note(format!("  … {} more; --all prints them", number(more as u64)));
        }
    }

    pub(crate) fn print_faults(self, out: &mut Out, unreadable: &[Unreadable], unmatched: &[UnmatchedLabel]) {
        self.print(out, "Could not be read", unreadable, |out, it| out.line(format!("  {}", it.message)));
        self.print(out, "Labels that match no run", unmatched, |out, it| {
            out.line(format!("  {}", unmatched_label(it)))
        });
    }
}

/// pass@k and pass^k of each of the named sets, if any has several runs of most tasks.
pub(crate) fn print_passes_by_k(out: &mut Out, sets: &[(&str, &Scores)]) {
    let ks = sets.iter().map(|(_, scores)| shown_ks(scores)).max_by_key(|ks| ks.last().copied()).unwrap_or_default();
    if ks.len() < 2 {
        return;
    }
    let row = |name: String, cell: &dyn Fn(usize) -> Line| {
        Vec::from_iter([Line::styled(DIM, name)].into_iter().chain(ks.iter().map(|k| cell(*k))))
    };
    let rates = |name: String, values: &[f64]| {
        row(name, &|k| Line::from(values.get(k - 1).map(|value| percent(*value)).unwrap_or_default()))
    };
    let mut rows = vec![row(String::new(), &|k| Line::styled(DIM, format!("k={k}")))];
    rows.extend(sets.iter().map(|(name, scores)| rates(format!("{name}pass@k"), &scores.pass_at_k)));
    rows.extend(sets.iter().map(|(name, scores)| rates(format!("{name}pass^k"), &scores.pass_hat_k)));
    out.blank();
    out.table(rows, &Vec::from_iter(1..=ks.len()));
}

/// A path that cannot be taken for an option.
fn argument(path: &str) -> String {
    if path.starts_with('-') && path != "-" { quoted(&format!("./{path}")) } else { quoted(path) }
}

fn option(name: &str, value: &str) -> String {
    format!(" {name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, quoted(value))
}

/// The command that compares two runs. One `--session` chooses on the side that holds several.
pub(crate) fn diff_command(example: &Example) -> String {
    let sessions: String = example.sessions.iter().flatten().map(|id| option("--session", id)).collect();
    format!("{} diff {} {}{sessions}", invocation(), argument(&example.a), argument(&example.b))
}

/// The command that shows two runs side by side.
pub(crate) fn view_command(example: &Example) -> String {
    let choices = ["--session", "--other-session"].into_iter().zip(&example.sessions);
    let sessions: String = choices.filter_map(|(name, id)| Some(option(name, id.as_ref()?))).collect();
    format!("{} view {} {}{sessions}", invocation(), argument(&example.a), argument(&example.b))
}

/// The command that opens a run where it failed, with `show` or `view`.
pub(crate) fn open_command(command: &str, run: &FailedRun) -> String {
    let session = run.place.session.as_ref().map(|id| option("--session", id)).unwrap_or_default();
    let event = run.event.map(|event| format!(" --at {event}")).unwrap_or_default();
    format!("{} {command} {}{session}{event}", invocation(), argument(&run.place.path))
}

//! How two sessions compare, for the page: their aligned steps, and each difference.

use rollbook_replay::diff::{Change, Diff, Difference, Mark, Row};
use rollbook_trace::Seq;
use serde::Serialize;

use super::texts::{TextId, Texts};

#[derive(Serialize)]
pub(super) struct Comparison {
    headline: String,
    pairs: Vec<Pair>,
    /// The first is the one that the page opens at.
    differences: Vec<DifferenceEntry>,
    ignored: Vec<String>,
    not_compared: Vec<&'static str>,
}

/// A step of A beside the step of B that corresponds to it.
#[derive(Serialize)]
struct Pair {
    sides: [Option<Seq>; 2],
    mark: Mark,
    differences: Vec<usize>,
}

#[derive(Serialize)]
struct DifferenceEntry {
    summary: String,
    subject: String,
    order_only: bool,
    fields: Vec<Field>,
}

#[derive(Serialize)]
struct Field {
    name: String,
    sides: [Option<TextId>; 2],
    /// The line of the field at which both sides start.
    line: usize,
}

impl Comparison {
    pub(super) fn of(diff: &Diff, texts: &mut Texts) -> Self {
        let mut pairs = Vec::new();
        for thread in &diff.threads {
            let mark = match (thread.a, thread.b) {
                (Some(_), None) => Mark::OnlyA,
                (None, Some(_)) => Mark::OnlyB,
                _ => Mark::Same,
            };
            let sides = [thread.a, thread.b].map(|id| id.map(|id| id.0));
            pairs.push(Pair { sides, mark, differences: Vec::new() });
            let pair = |row: &Row| Pair { sides: [row.a, row.b], mark: row.mark, differences: row.differences.clone() };
            pairs.extend(thread.rows.iter().map(pair));
        }
        Self {
            headline: diff.headline(),
            pairs,
            differences: diff.differences.iter().map(|difference| entry(difference, texts)).collect(),
            ignored: diff.ignored.clone(),
            not_compared: diff.not_compared.iter().map(|gap| gap.describe()).collect(),
        }
    }
}

fn entry(difference: &Difference, texts: &mut Texts) -> DifferenceEntry {
    let field = |change: &Change| Field {
        name: change.field.clone(),
        sides: [&change.a, &change.b].map(|side| side.as_ref().map(|text| texts.add(text))),
        line: change.line,
    };
    DifferenceEntry {
        summary: difference.summary(),
        subject: difference.subject.clone(),
        order_only: difference.order_only,
        fields: difference.changes.iter().map(field).collect(),
    }
}

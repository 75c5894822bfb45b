//! A field with its recorded and its present value, each short enough for one line.

use rollbook_trace::{Seq, Trace, TurnId};

use crate::report::line_of;
use crate::{Cause, Divergence};

/// How much of a long text is shown, and how much of that comes before the first difference.
pub(crate) const SHOWN_CHARS: usize = 160;
const LEAD_CHARS: usize = 40;

/// What differs, before it is placed in a session as a [`Divergence`].
pub(crate) struct Mismatch {
    pub(crate) field: String,
    pub(crate) recorded: String,
    pub(crate) now: String,
}

impl Mismatch {
    pub(crate) fn new(field: impl Into<String>, recorded: impl Into<String>, now: impl Into<String>) -> Self {
        Self { field: field.into(), recorded: recorded.into(), now: now.into() }
    }

    /// Quotes each text from just before the first difference. A `…` outside the quotes marks a cut.
    pub(crate) fn of_texts(field: impl Into<String>, texts: [Option<&str>; 2]) -> Self {
        let [a, b] = texts.map(|text| text.unwrap_or_default().chars());
        let from = a.zip(b).take_while(|(a, b)| a == b).count().saturating_sub(LEAD_CHARS);
        let [recorded, now] = texts.map(|text| {
            let Some(text) = text else { return "nothing".into() };
            let (shown, ellipsis) = excerpt(text, from);
            format!("{}{shown:?}{ellipsis}", if from > 0 { "…" } else { "" })
        });
        Self::new(field, recorded, now)
    }

    /// A divergence at `event`, with no request, call, line or turn.
    pub(crate) fn at_event(self, event: Seq, cause: Cause) -> Divergence {
        let Self { field, recorded, now } = self;
        Divergence { cause, request: None, call_id: None, event, line: None, turn: None, field, recorded, now }
    }

    /// A divergence at `event`, with that event's line and the number of `turn`.
    pub(crate) fn in_trace(self, trace: &Trace, event: Seq, turn: Option<TurnId>, cause: Cause) -> Divergence {
        let turn = turn.and_then(|turn| trace.session().turns.get(&turn)).map(|turn| turn.number);
        Divergence { line: line_of(trace, event), turn, ..self.at_event(event, cause) }
    }
}

/// The start of a text, with `…` if there is more.
pub(crate) fn abridged(text: &str) -> String {
    let (shown, ellipsis) = excerpt(text, 0);
    shown + ellipsis
}

fn excerpt(text: &str, from: usize) -> (String, &'static str) {
    let mut rest = text.chars().skip(from);
    (rest.by_ref().take(SHOWN_CHARS).collect(), if rest.next().is_some() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_are_shown_around_their_first_difference() {
        let [a, b] = ["x", "y"].map(|middle| "é".repeat(500) + middle + &"ü".repeat(500));
        let quoted = |texts| {
            let mismatch = Mismatch::of_texts("", texts);
            [mismatch.recorded, mismatch.now]
        };
        let shown = |middle| format!("…\"{}{middle}{}\"…", "é".repeat(40), "ü".repeat(119));
        assert_eq!(quoted([Some(&a), Some(&b)]), ["x", "y"].map(shown));
        assert_eq!(quoted([Some("a\n…"), None]), [r#""a\n…""#, "nothing"]);
    }
}

//! Showing two texts around the place at which they part, on one line each.

/// How much of a long text is shown, and how much of that comes before the first difference.
pub(crate) const SHOWN_CHARS: usize = 160;
const LEAD_CHARS: usize = 40;

/// Each text in quotes, from just before their first difference. A `…` outside the quotes marks a cut.
pub(crate) fn parting(texts: [Option<&str>; 2]) -> [String; 2] {
    let [a, b] = texts.map(|text| text.unwrap_or_default().chars());
    let from = a.zip(b).take_while(|(a, b)| a == b).count().saturating_sub(LEAD_CHARS);
    texts.map(|text| {
        let Some(text) = text else { return "nothing".into() };
        let (shown, goes_on) = part(text, from);
        format!("{}{shown:?}{goes_on}", if from > 0 { "…" } else { "" })
    })
}

/// The start of a text, as it is.
pub(crate) fn start(text: &str) -> String {
    let (shown, goes_on) = part(text, 0);
    shown + goes_on
}

fn part(text: &str, from: usize) -> (String, &'static str) {
    let mut rest = text.chars().skip(from);
    (rest.by_ref().take(SHOWN_CHARS).collect(), if rest.next().is_some() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_are_shown_around_their_first_difference() {
        let [a, b] = ["x", "y"].map(|middle| "é".repeat(500) + middle + &"ü".repeat(500));
        let shown = |middle| format!("…\"{}{middle}{}\"…", "é".repeat(40), "ü".repeat(119));
        assert_eq!(parting([Some(&a), Some(&b)]), ["x", "y"].map(shown));
        assert_eq!(parting([Some("a\n…"), None]), [r#""a\n…""#, "nothing"]);
    }
}

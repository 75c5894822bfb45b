//! Writing the report's markup. Whatever comes from a run passes through [`Html::quote`], and so stays text.

use std::collections::HashMap;

use rollbook_replay::diff::batch::{Example, FailedRun};

use crate::text::{clean, count, one_line};

/// How much of a task's key, a name or a changed line is shown.
const MAX_QUOTED_BYTES: usize = 400;

/// Something that the report links to.
#[derive(Clone, Copy)]
pub enum View<'a> {
    /// Two runs side by side.
    Pair(&'a Example),
    /// One run, at the event that shows how it failed.
    Run(&'a FailedRun),
}

impl View<'_> {
    /// The numbers by which the caller knows its runs.
    pub fn sources(self) -> Vec<usize> {
        match self {
            Self::Pair(example) => example.sources.to_vec(),
            Self::Run(run) => vec![run.place.source],
        }
    }
}

pub(super) struct Html<'a> {
    pub(super) markup: String,
    /// The number of the data of each view that the page holds, by its sources.
    pub(super) held: HashMap<Vec<usize>, usize>,
    /// Gives the command that opens a view.
    pub(super) command: &'a dyn Fn(View<'_>) -> String,
    /// Replaces the secrets in a text.
    pub(super) mask: &'a mut dyn FnMut(&str) -> String,
}

/// `text` as it may stand between tags, or in a quoted attribute.
pub(super) fn escaped(text: &str) -> String {
    let text = clean(text, &['\t']).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}

/// The start of a long text.
pub(super) fn start_of(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_QUOTED_BYTES);
    if end < text.len() { format!("{}…", &text[..end]) } else { text.into() }
}

impl Html<'_> {
    pub(super) fn add(&mut self, markup: impl AsRef<str>) {
        self.markup.push_str(markup.as_ref());
        self.markup.push('\n');
    }

    /// A text from a run, on one line. It is masked before it is cut, since half a secret would not be recognised.
    pub(super) fn quote(&mut self, text: &str) -> String {
        escaped(&start_of(&one_line(&(self.mask)(text))))
    }

    pub(super) fn paragraph(&mut self, class: &str, text: &str) {
        self.add(format!(r#"<p class="{class}">{}</p>"#, escaped(text)));
    }

    /// Says how many rows of a list were left out, if any were.
    pub(super) fn more(&mut self, total: usize, shown: usize, noun: &str) {
        if total > shown {
            self.paragraph("note", &format!("And {}; --json has them all.", count(total - shown, noun)));
        }
    }

    /// A link to `view` or, if the page does not hold it, the command that opens it.
    pub(super) fn link(&mut self, view: View<'_>) -> String {
        let (label, address) = match view {
            View::Pair(_) => ("Side by side", String::new()),
            View::Run(run) => ("Open a run", run.event.map(|event| format!("#{event}")).unwrap_or_default()),
        };
        match self.held.get(&view.sources()) {
            Some(number) => format!(r#"<a class="open" href="?session={number}{address}">{label}</a>"#),
            None => {
                let command = escaped(&(self.mask)(&(self.command)(view)));
                format!(r#"<details><summary>Command</summary><code class="command">{command}</code></details>"#)
            }
        }
    }

    /// Texts from runs, folded under a heading.
    pub(super) fn folded(&mut self, heading: &str, texts: impl IntoIterator<Item = String>) -> String {
        let items: String =
            texts.into_iter().map(|text| format!("<li><code>{}</code></li>", self.quote(&text))).collect();
        if items.is_empty() {
            items
        } else {
            format!("<details><summary>{heading}</summary><ul>{items}</ul></details>")
        }
    }
}

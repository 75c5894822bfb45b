//! Markdown as a flat list of tokens, from which the page builds its elements.
//!
//! Only the tags named here can come out. HTML stays text, no image is loaded, and a link must be a web or mail address.

use pulldown_cmark::{Alignment, Event, HeadingLevel, LinkType, Options, Parser, Tag};
use serde::Serialize;

/// Elements that lie deeper are left out, and their text stays.
const MAX_DEPTH: usize = 32;
const SAFE_SCHEMES: [&str; 3] = ["http://", "https://", "mailto:"];

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(super) enum Token {
    Text(String),
    /// A tag, with a link's address, a list's first number or a cell's alignment.
    Start(&'static str, String),
    End,
}

/// `None` if `text` has no markup, and so reads as it is.
pub(super) fn tokens(text: &str) -> Option<Vec<Token>> {
    let mut writer = TokenWriter::default();
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    Parser::new_ext(text, options).for_each(|event| writer.add(event));
    let is_plain =
        matches!(writer.tokens.as_slice(), [Token::Start("p", _), Token::Text(all), Token::End] if all == text);
    (!is_plain && !writer.tokens.is_empty()).then_some(writer.tokens)
}

#[derive(Default)]
struct TokenWriter {
    tokens: Vec<Token>,
    /// What ends each open element: the end of its tag, or words, or nothing.
    endings: Vec<Option<Token>>,
    columns: Vec<Alignment>,
    column: usize,
    cell_tag: &'static str,
}

impl TokenWriter {
    fn add(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(_) => self.end(),
            Event::Code(code) => {
                self.open("code", "");
                self.text(&code);
                self.end();
            }
            Event::Rule => {
                self.open("hr", "");
                self.end();
            }
            // People and models mean the line breaks that they write.
            Event::SoftBreak | Event::HardBreak => self.text("\n"),
            Event::TaskListMarker(is_done) => self.text(if is_done { "☑ " } else { "☐ " }),
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => self.text(&text),
        }
    }

    fn start(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Paragraph | Tag::HtmlBlock => self.open("p", ""),
            Tag::Heading { level: HeadingLevel::H1, .. } => self.open("h3", ""),
            Tag::Heading { level: HeadingLevel::H2, .. } => self.open("h4", ""),
            Tag::Heading { .. } => self.open("h5", ""),
            Tag::BlockQuote(_) => self.open("blockquote", ""),
            Tag::CodeBlock(_) => self.open("pre", ""),
            Tag::List(Some(first)) => self.open("ol", &first.to_string()),
            Tag::List(None) => self.open("ul", ""),
            Tag::Item => self.open("li", ""),
            Tag::Emphasis => self.open("em", ""),
            Tag::Strong => self.open("strong", ""),
            Tag::Strikethrough => self.open("del", ""),
            Tag::Table(columns) => {
                self.columns = columns;
                self.open("table", "");
            }
            Tag::TableHead => self.start_row("th"),
            Tag::TableRow => self.start_row("td"),
            Tag::TableCell => self.start_cell(),
            Tag::Link { link_type: LinkType::Email, dest_url, .. } => self.open("a", &format!("mailto:{dest_url}")),
            Tag::Link { dest_url, .. } if is_safe(&dest_url) => self.open("a", &dest_url),
            Tag::Link { link_type: LinkType::Autolink, .. } => self.endings.push(None),
            Tag::Link { dest_url, .. } => self.endings.push(Some(Token::Text(format!(" ({dest_url})")))),
            Tag::Image { dest_url, .. } => {
                self.text("[image: ");
                self.endings.push(Some(Token::Text(format!(" ({dest_url})]"))));
            }
            _ => self.endings.push(None),
        }
    }

    fn start_row(&mut self, cell_tag: &'static str) {
        self.column = 0;
        self.cell_tag = cell_tag;
        self.open("tr", "");
    }

    fn start_cell(&mut self) {
        let alignment = match self.columns.get(self.column) {
            Some(Alignment::Right) => "right",
            Some(Alignment::Center) => "center",
            _ => "",
        };
        self.column += 1;
        self.open(self.cell_tag, alignment);
    }

    fn open(&mut self, tag: &'static str, detail: &str) {
        let fits = self.endings.len() < MAX_DEPTH;
        self.tokens.extend(fits.then(|| Token::Start(tag, detail.into())));
        self.endings.push(fits.then_some(Token::End));
    }

    fn end(&mut self) {
        match self.endings.pop().flatten() {
            Some(Token::Text(words)) => self.text(&words),
            ending => self.tokens.extend(ending),
        }
    }

    /// Neighbouring texts are joined, so that a search can match across them.
    fn text(&mut self, text: &str) {
        match self.tokens.last_mut() {
            Some(Token::Text(before)) => before.push_str(text),
            _ => self.tokens.push(Token::Text(text.into())),
        }
    }
}

fn is_safe(address: &str) -> bool {
    SAFE_SCHEMES.iter().any(|scheme| address.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parsed(text: &str) -> Value {
        json!(tokens(text))
    }

    #[test]
    fn plain_text_needs_no_tokens_and_markup_becomes_tags() {
        assert_eq!(parsed("Fix snake_case_name,\nand 2 * 3."), Value::Null);
        let list = json!([["ol", "3"], ["li", ""], "run ", ["code", ""], "a<b", null, null, null]);
        assert_eq!(parsed("3. run `a<b`"), list);
    }

    #[test]
    fn html_images_and_addresses_that_could_run_stay_text() {
        let text =
            "a <img src=x> ![cat](https://e.test/c.png) [go](javascript:alert(1)) <JavaScript:x> [f](/etc/passwd)";
        let shown =
            "a <img src=x> [image: cat (https://e.test/c.png)] go (javascript:alert(1)) JavaScript:x f (/etc/passwd)";
        assert_eq!(parsed(text), json!([["p", ""], shown, null]));
        assert_eq!(parsed("[go](HTTPS://e.test)"), json!([["p", ""], ["a", "HTTPS://e.test"], "go", null, null]));
    }

    #[test]
    fn deep_nesting_is_flattened_and_keeps_its_text() {
        let tokens = tokens(&format!("{} deep", ">".repeat(5_000))).unwrap();
        assert_eq!((tokens.len(), &tokens[MAX_DEPTH]), (2 * MAX_DEPTH + 1, &Token::Text("deep".into())));
    }
}

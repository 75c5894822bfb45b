//! One line of styled text that is safe to print.

use std::borrow::Cow;
use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

/// Whether a terminal would act on `character`, or reorder the text around it.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}' | '\u{2029}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes each character that [`is_active`], except for those in `allowed`.
pub fn clean<'a>(text: &'a str, allowed: &[char]) -> Cow<'a, str> {
    let harmful = |character: char| is_active(character) && !allowed.contains(&character);
    if !text.contains(harmful) {
        return Cow::Borrowed(text);
    }
    let mut cleaned = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        let _ = match character {
            _ if !harmful(character) => cleaned.write_char(character),
            '\t' => cleaned.write_str("    "),
            '\n' | '\r' => write!(cleaned, "{}", character.escape_default()),
            '\0'..='\u{ff}' => write!(cleaned, "\\x{:02x}", u32::from(character)),
            _ => write!(cleaned, "{}", character.escape_unicode()),
        };
    }
    Cow::Owned(cleaned)
}

#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Line(Vec<(Style, String)>);

impl Line {
    pub fn styled(style: Style, text: impl AsRef<str>) -> Self {
        Self::default().with(style, text)
    }

    pub fn with(mut self, style: Style, text: impl AsRef<str>) -> Self {
        self.0.push((style, clean(text.as_ref(), &[]).into_owned()));
        self
    }

    pub fn text(self, text: impl AsRef<str>) -> Self {
        self.with(PLAIN, text)
    }

    /// Adds `: reason`, if there is one.
    pub fn reason(self, reason: Option<impl AsRef<str>>) -> Self {
        reason.into_iter().fold(self, |line, reason| line.text(format!(": {}", reason.as_ref())))
    }

    pub fn then(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn spans(&self) -> impl Iterator<Item = (Style, &str)> {
        self.0.iter().map(|(style, text)| (*style, text.as_str()))
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.width()).sum()
    }

    pub fn padded(self, width: usize) -> Self {
        let missing = width.saturating_sub(self.width());
        self.text(" ".repeat(missing))
    }

    /// Cuts the line to `width` columns. A line that was cut ends in an ellipsis.
    pub fn fitted(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let mut room = Some(width.saturating_sub(1));
        let mut fitted = Self::default();
        for (style, text) in self.0 {
            let mut fits = |character: &char| {
                room = room.and_then(|room| room.checked_sub(character.width().unwrap_or(0)));
                room.is_some()
            };
            fitted.0.push((style, text.chars().take_while(&mut fits).collect()));
        }
        fitted.with(DIM, "…")
    }

    pub fn render(&self, color: bool) -> String {
        let mut rendered = String::new();
        for (style, text) in self.0.iter().filter(|(_, text)| !text.is_empty()) {
            let _ = if color { write!(rendered, "{style}{text}{style:#}") } else { rendered.write_str(text) };
        }
        rendered.truncate(rendered.trim_end_matches(' ').len());
        rendered
    }
}

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Self::styled(PLAIN, text)
    }
}

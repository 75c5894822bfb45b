//! What an agent makes up afresh in each run, so that it is no difference between two runs.
//!
//! Every pattern is tied to the agent's own words around a value. JSON that a tool printed may be quoted once more, so
//! a quote in a pattern may have backslashes before it. Dates and UUIDs need no entry, since they are found everywhere.

/// One agent's `varies.rs`.
pub struct Variation {
    /// The members of a request or an item that only name it or its session.
    pub id_members: &'static [&'static str],
    /// Patterns whose groups hold a value that nothing refers to later.
    pub masked: &'static [(Kind, &'static str)],
    /// Patterns whose group holds the number of a running command.
    pub processes: &'static [(Evidence, &'static str)],
    /// Patterns whose group holds another value that a result hands out, and that a later call may use.
    pub handed_out: &'static [(Kind, &'static str)],
    /// The random names that can be told by their shape, and so are paired wherever they stand.
    pub names: &'static [RandomName],
    /// Patterns for the words before the session's own id, if the agent's requests give it only in their text.
    pub own_id_labels: &'static [&'static str],
    /// The XML tags of the notes that the agent puts before or after the text of a prompt or a result.
    pub note_tags: &'static [&'static str],
    /// How the notes start with which it shows files again after a compaction, if their order varies. The note that
    /// follows each has the file's content.
    pub restored_file: Option<&'static str>,
}

/// What a value is. Each kind belongs to one normaliser.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Id,
    CallId,
    Time,
    Chunk,
    TokenCount,
    Process,
    TemporaryPath,
}

/// How sure the words around a number make it that it is one of the agent's processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// Only the agent writes them.
    OwnWords,
    /// Any program may write them.
    CommonWords,
}

pub struct RandomName {
    pub kind: Kind,
    /// The pattern of the name alone. Other words may have this shape too, such as a commit's hash.
    pub shape: &'static str,
    /// A word is such a name if one of these stands before it somewhere in the session.
    pub labels: &'static [&'static str],
}

impl RandomName {
    /// The name of a file in which the agent saves an output that is too long to send.
    pub(crate) const fn of_saved_output(shape: &'static str) -> Self {
        Self { kind: Kind::TemporaryPath, shape, labels: &["/"] }
    }
}

impl Variation {
    pub(crate) const NONE: Self = Self {
        id_members: &[],
        masked: &[],
        processes: &[],
        handed_out: &[],
        names: &[],
        own_id_labels: &[],
        note_tags: &[],
        restored_file: None,
    };

    /// Splits `text` into what it says and the notes that follow that, if any do.
    pub fn split_notes<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let mut rest = text;
        while let Some(before) = self.note_tags.iter().find_map(|tag| before_last_note(rest, tag)) {
            rest = before;
        }
        (rest.len() < text.len()).then(|| text.split_at(rest.len()))
    }

    /// `text` without the notes before and after it, and without the blank space around it.
    pub fn without_notes<'a>(&self, text: &'a str) -> &'a str {
        let mut rest = text;
        while let Some(after) = self.note_tags.iter().find_map(|tag| after_first_note(rest, tag)) {
            rest = after;
        }
        self.split_notes(rest).map_or(rest, |(said, _)| said).trim()
    }
}

fn before_last_note<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let inside = text.trim_end().strip_suffix('>')?.strip_suffix(tag)?.strip_suffix("</")?;
    let (before, _) = inside.rsplit_once(&format!("<{tag}>"))?;
    (before.is_empty() || before.ends_with('\n')).then_some(before)
}

fn after_first_note<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let inside = text.trim_start().strip_prefix('<')?.strip_prefix(tag)?.strip_prefix('>')?;
    Some(inside.split_once(&format!("</{tag}>"))?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_notes_at_either_end_are_taken_off() {
        let agent = Variation { note_tags: &["note"], ..Variation::NONE };
        let notes = "<note>a</note>\n\n<note>b</note>\n";
        assert_eq!(agent.split_notes(&format!("out\n\n{notes}")), Some(("out\n\n", notes)));
        assert_eq!(agent.without_notes(&format!("{notes} out\n{notes}")), "out");
        for text in ["out <note>a</note>", "one\n<note>a</note>\ntwo", "out\n</note>", "<note>open"] {
            assert_eq!((agent.split_notes(text), agent.without_notes(text)), (None, text));
        }
    }
}

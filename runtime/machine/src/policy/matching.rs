//! How well a rule's words match a command's.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RuleMatch {
    No,
    /// It depends on whether a word is the value of the option before it.
    Ambiguous,
    /// It depends on a word that is known only at run time.
    DependsOnExpansion,
    Yes,
}

pub(super) fn is_among(word: Option<&str>, spellings: &[String]) -> bool {
    spellings.iter().any(|spelling| Some(spelling.as_str()) == word)
}

//! Command lines, as a user can paste them.

/// Quotes `word` for a shell.
pub(crate) fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into)
}

/// How this program was called, so that a suggested command can be pasted.
pub(crate) fn invocation() -> String {
    std::env::args_os().next().map_or_else(|| "rollbook".into(), |name| quoted(&name.to_string_lossy()))
}

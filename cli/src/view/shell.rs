//! Command lines, as a user can paste them.

/// Quotes `word` for a shell.
pub(crate) fn quoted(word: &str) -> String {
    if cfg!(windows) {
        // Both cmd.exe and PowerShell take this, and neither gives the backslash a meaning.
        let is_plain = !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || r"\/:._-".contains(it));
        return if is_plain { word.into() } else { format!("\"{}\"", word.replace('"', "\"\"")) };
    }
    shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into)
}

/// How this program was called, so that a suggested command can be pasted.
pub(crate) fn invocation() -> String {
    std::env::args_os().next().map_or_else(|| "rollbook".into(), |name| quoted(&name.to_string_lossy()))
}

//! Tells the model that a command needed withheld credentials, and how to ask for them.
//!
//! The kernel does not say what it refused, so this goes by what the command and its output mention.

use std::path::Path;

use rollbook_machine::Unreadable;

use super::CredentialFiles;
use crate::process::HOW_TO_ASK;
use crate::sandbox::UNDO_NOTE;

/// How programs say that they have no login, or that it was refused.
const LOGIN_FAILURES: [&str; 11] = [
    "E401",
    "ENEEDAUTH",
    "got 401",
    "401 Error",
    "401 Client Error",
    "401 Unauthorized",
    "User for ",
    "no token found",
    "(publickey",
    "could not read Username",
    "Unable to locate credentials",
];

/// The note for a sandboxed `command` that printed `output`, if it seems to have needed a credential.
pub(crate) fn advice(
    files: &CredentialFiles,
    unreadable: &Unreadable,
    withheld: &[String],
    command: &str,
    output: &str,
    failed: bool,
) -> Option<String> {
    // What follows is Rollbook's own note, which may name a path that is also unreadable.
    let output = output.split(UNDO_NOTE).next().unwrap_or_default();
    let was_denied = failed || output.contains("Permission denied");
    let text = if was_denied { format!("{command}\n{output}") } else { command.to_owned() };
    let home = files.home();
    // Unless access was denied, only `~/` and `$HOME/` forms count, since a bare `.npmrc` may be the project's own.
    let spellings = |path: &Path| {
        let in_home = home.and_then(|home| path.strip_prefix(home).ok()).map(Path::to_string_lossy);
        // A plain word, such as `store`, is no path.
        let is_a_path = in_home.as_ref().is_some_and(|rest| rest.starts_with('.') || rest.contains('/'));
        let starts: &[&str] = if was_denied && is_a_path { &[""] } else { &["~/", "$HOME/", "${HOME}/"] };
        let short = in_home.into_iter().flat_map(|rest| starts.iter().map(move |start| format!("{start}{rest}")));
        [path.to_string_lossy().into_owned()].into_iter().chain(short).collect::<Vec<_>>()
    };
    let exceptions =
        unreadable.except.iter().filter(|exception| unreadable.paths.iter().any(|it| exception.starts_with(it)));
    let text = exceptions.flat_map(|path| spellings(path)).fold(text, |text, path| text.replace(&path, ""));

    let is_mentioned = |path: &&std::path::PathBuf| {
        // Every spelling has the file's name, which rules out nearly all paths cheaply.
        let has_name = path.file_name().is_none_or(|name| text.contains(&*name.to_string_lossy()));
        has_name && spellings(path).iter().any(|it| mentions(&text, it)) && path.exists()
    };
    let reason = if let Some(path) = unreadable.paths.iter().find(is_mentioned) {
        if unreadable.stand_ins.iter().any(|stand_in| stand_in.path == *path) {
            format!("{} holds credentials, which are withheld from commands.", path.display())
        } else {
            format!("{} is kept from commands, since it may hold credentials.", path.display())
        }
    } else if let Some(name) = withheld.iter().find(|name| mentions(&text, name)) {
        format!("The variable {name} looks like a credential, so it is withheld from commands.")
    } else if failed && LOGIN_FAILURES.iter().any(|failure| output.contains(failure)) {
        "Commands get none of the user's credentials, in files or in variables.".to_owned()
    } else {
        return None;
    };
    Some(format!("{reason} {HOW_TO_ASK}"))
}

/// Whether `name` stands in `text`, and not as a part of a longer name.
fn mentions(text: &str, name: &str) -> bool {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    text.match_indices(name)
        .any(|(at, _)| !text[..at].ends_with(is_in_name) && !text[at + name.len()..].starts_with(is_in_name))
}

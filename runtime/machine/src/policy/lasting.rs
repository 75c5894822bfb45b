//! Chooses the prefix that an "always allow" answer saves, and refuses one that would allow far more than was seen.

use super::command::{Command, Word};
use super::file::is_program_name;
use super::script::Script;
use super::{destructive, wrapper};

/// One more argument turns these against any file or host, whatever came before it.
const NEVER: [&str; 19] = [
    "rm", "mv", "cp", "ln", "dd", "tee", "chmod", "chown", "find", "sed", "awk", "gawk", "ssh", "scp", "rsync", "curl",
    "wget", "source", ".",
];

/// Without a script's name, these run any code. A version number after the name is ignored.
const INTERPRETERS: [&str; 13] =
    ["python", "pypy", "py", "node", "nodejs", "perl", "ruby", "php", "lua", "Rscript", "osascript", "pwsh", "java"];

/// These do too many things to be allowed without a subcommand.
const TOOLBOXES: [&str; 19] = [
    "git", "gh", "cargo", "go", "npm", "npx", "pnpm", "yarn", "bun", "bunx", "deno", "pip", "pipx", "uv", "uvx",
    "poetry", "docker", "podman", "kubectl",
];

/// The model's suggestion if `script` is one plain command that starts with it and it is narrow enough; else the whole
/// command, if that is narrow enough.
pub(crate) fn lasting_prefix(script: &str, suggested: Option<&[String]>) -> Option<Vec<String>> {
    let script = Script::parse(script);
    let [command] = script.commands.as_slice() else { return None };
    if script.opaque || script.compound || wrapper::look_inside(command).is_some() {
        return None;
    }
    let whole: Vec<String> = command.words.iter().cloned().collect::<Option<_>>()?;
    if destructive::reason(command).is_some() {
        return None;
    }
    let mut choices = suggested.filter(|prefix| whole.starts_with(prefix)).into_iter().chain([whole.as_slice()]);
    choices.find(|prefix| is_narrow(&command.words[..prefix.len()])).map(<[String]>::to_vec)
}

fn is_narrow(prefix: &[Word]) -> bool {
    let prefix = Command::of(prefix);
    let Some(program) = prefix.program() else { return false };
    if !prefix.word(0).is_some_and(is_program_name) || NEVER.contains(&program) || wrapper::runs_anything(program) {
        return false;
    }
    let family = program.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let names_something = |at| prefix.word(at).is_some_and(|word| !word.starts_with(['-', '+']));
    if INTERPRETERS.contains(&family) || wrapper::SHELLS.contains(&family) {
        names_something(if prefix.word(1) == Some("-m") { 2 } else { 1 })
    } else if TOOLBOXES.contains(&family) {
        let at = if program == "git" { prefix.git_subcommand_at() } else { 1 };
        // `cargo run` needs no name after it: it runs this project.
        let open_ended = matches!(prefix.word(at), Some("run" | "exec" | "x" | "dlx" | "eval" | "config"));
        names_something(if open_ended && program != "cargo" { at + 1 } else { at })
    } else {
        true
    }
}

//! Chooses the prefix that an "always allow" answer saves, and refuses one that would allow far more than was seen.

use super::command::{Command, Word, without_version};
use super::file::is_program_name;
use super::script::Script;
use super::{destructive, wrapper};

/// One more argument can aim these programs at any file or host, so no prefix of theirs is safe.
const NEVER_SAVED: [&str; 19] = [
    "rm", "mv", "cp", "ln", "dd", "tee", "chmod", "chown", "find", "sed", "awk", "gawk", "ssh", "scp", "rsync", "curl",
    "wget", "source", ".",
];

/// Without a script's name, these run any code. A version number after the name is ignored.
const INTERPRETERS: [&str; 13] =
    ["python", "pypy", "py", "node", "nodejs", "perl", "ruby", "php", "lua", "Rscript", "osascript", "pwsh", "java"];

/// These do too many things to be allowed without a subcommand.
const MULTI_TOOLS: [&str; 19] = [
    "git", "gh", "cargo", "go", "npm", "npx", "pnpm", "yarn", "bun", "bunx", "deno", "pip", "pipx", "uv", "uvx",
    "poetry", "docker", "podman", "kubectl",
];

/// The prefix to save for `script`, which must be one plain command: the model's suggestion if the command starts with
/// it, or else the whole command. Either must be narrow enough.
pub(crate) fn prefix_to_save(script: &str, suggested: Option<&[String]>) -> Option<Vec<String>> {
    let script = Script::parse(script);
    let [command] = script.commands.as_slice() else { return None };
    if script.opaque || script.compound || wrapper::unwrap_command(command).is_some() {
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
    if !prefix.word(0).is_some_and(is_program_name) || NEVER_SAVED.contains(&program) || wrapper::runs_anything(program)
    {
        return false;
    }
    let family = without_version(program);
    let names_something = |at| prefix.word(at).is_some_and(|word| !word.starts_with(['-', '+']));
    if INTERPRETERS.contains(&family) || wrapper::SHELLS.contains(&family) {
        names_something(if prefix.word(1) == Some("-m") { 2 } else { 1 })
    } else if MULTI_TOOLS.contains(&family) {
        let at = if program == "git" { prefix.git_subcommand_at() } else { 1 };
        // `cargo run` needs no name after it: it runs this project.
        let open_ended = matches!(prefix.word(at), Some("run" | "exec" | "x" | "dlx" | "eval" | "config"));
        names_something(if open_ended && program != "cargo" { at + 1 } else { at })
    } else {
        true
    }
}

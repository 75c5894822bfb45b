//! The built-in class of commands that write nothing and run nothing else, given their options.

use super::command::{Arguments, Command};

/// No option makes these write or run anything.
const ALWAYS: [&str; 43] = [
    ":",
    "basename",
    "cat",
    "cd",
    "cksum",
    "cmp",
    "column",
    "comm",
    "cut",
    "df",
    "diff",
    "dirname",
    "du",
    "echo",
    "egrep",
    "expr",
    "false",
    "fgrep",
    "fold",
    "grep",
    "head",
    "id",
    "jq",
    "ls",
    "md5sum",
    "nl",
    "nproc",
    "od",
    "paste",
    "pwd",
    "readlink",
    "realpath",
    "rev",
    "seq",
    "sha256sum",
    "stat",
    "tac",
    "tail",
    "tr",
    "true",
    "uname",
    "wc",
    "which",
];

pub(super) fn is_read_only(command: &Command) -> bool {
    let Some(program) = command.system_program().filter(|_| command.is_literal()) else { return false };
    let arguments = command.arguments();
    match program {
        "git" => git_only_reads(command),
        "sed" => sed_only_prints(&arguments),
        "find" => !arguments
            .has_any(&["-delete", "-exec", "-execdir", "-ok", "-okdir", "-fls", "-fprint", "-fprint0", "-fprintf"]),
        "rg" => !arguments.has_option("z", &["pre", "hostname-bin", "search-zip"]),
        "sort" => !arguments.has_option("oT", &["output", "compress-program", "temporary-directory"]),
        "base64" => !arguments.has_option("o", &["output"]),
        "tree" => !arguments.has_option("oR", &[]),
        "file" => !arguments.has_option("CzZp", &["compile", "uncompress-noreport", "preserve-date"]),
        // A second operand is a file to write. After the first, even `-c` may be taken for one.
        "uniq" => !arguments.has_any(&["--"]) && arguments.0.iter().rev().skip(1).all(|word| is_option(word)),
        "date" => arguments.0.iter().all(|word| word.starts_with('+') || ["-u", "-R", "-I"].contains(word)),
        // `-v` names a variable, and bash runs the substitutions in an array subscript there. zsh does so for numbers.
        "printf" | "test" => !arguments.has_option("v", &[]) && !arguments.0.iter().any(|word| word.contains('[')),
        "command" => arguments.starts_with_any(&["-v", "-V"]),
        "whoami" | "hostname" => arguments.0.is_empty(),
        _ => ALWAYS.contains(&program),
    }
}

fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

fn git_only_reads(command: &Command) -> bool {
    // Other global options, `-c` above all, can name a program to run.
    let mut at = 1;
    loop {
        match command.word(at) {
            Some("-C") => at += 2,
            Some("--no-pager" | "-P" | "--no-optional-locks") => at += 1,
            _ => break,
        }
    }
    let arguments = command.arguments_after(at);
    if arguments.has_option("", &["output", "ext-diff", "textconv", "open-files-in-pager", "show-signature", "help"]) {
        return false;
    }
    match command.word(at).unwrap_or_default() {
        "status" | "log" | "diff" | "show" | "blame" | "shortlog" | "describe" | "rev-parse" | "rev-list"
        | "ls-files" | "ls-tree" | "merge-base" | "show-ref" | "check-ignore" | "--version" => true,
        "cat-file" => !arguments.has_option("", &["filters"]),
        "grep" => !arguments.has_option("O", &[]),
        "branch" => {
            arguments.are_all_among(&["-a", "-r", "-v", "-vv", "--all", "--remotes", "--list", "--show-current"])
        }
        "tag" => arguments.are_all_among(&["-l", "--list", "-n"]),
        "remote" => arguments.are_all_among(&["-v", "--verbose"]) || arguments.starts_with_any(&["get-url"]),
        "stash" => arguments.starts_with_any(&["list", "show"]),
        "worktree" => arguments.starts_with_any(&["list"]),
        _ => false,
    }
}

/// sed's own language can write files and run programs, so only a small part of it is accepted.
fn sed_only_prints(arguments: &Arguments<'_>) -> bool {
    let plain_options = arguments.0.iter().all(|word| !is_option(word) || ["-n", "-E", "-r"].contains(word));
    plain_options && arguments.operands().next().is_some_and(|program| program.split(';').all(sed_step_only_prints))
}

fn sed_step_only_prints(step: &str) -> bool {
    // An escape or a bracket could hide a slash, and then the pieces below would not be the ones that sed sees.
    if step.contains(['[', '\n']) || step.contains("\\/") {
        return false;
    }
    let is_address = |text: &str| text.chars().all(|letter| letter.is_ascii_digit() || ",$+ ".contains(letter));
    let is_print = |text: &str| text.trim_end().strip_suffix(['p', 'q', 'd', '=']).is_some_and(is_address);
    match step.split('/').collect::<Vec<_>>()[..] {
        [action] => action.is_empty() || is_print(action),
        [before, _, action] => is_address(before) && is_print(action),
        [before, _, ",", _, action] => is_address(before) && is_print(action),
        [action, _, _, flags] => {
            action.strip_suffix('s').is_some_and(is_address) && flags.chars().all(|flag| "gip".contains(flag))
        }
        _ => false,
    }
}

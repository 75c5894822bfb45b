//! Tools that run another command in an environment of their own, as `uv run` and `npx` do.
//!
//! Their options are many and change often, so each word that could be the program is tried.

use super::command::{Command, Word, without_version};
use super::wrapper::{Wrapped, joined};

/// The programs, the words after which the command follows, and how many operands come before it.
const RUNNERS: [(&str, &[&str], usize); 10] = [
    ("npx pnpx bunx uvx dotenv", &[], 0),
    ("uv poetry pipenv pdm hatch rye pixi pipx conda mamba micromamba op doppler yarn", &["run"], 0),
    ("npm pnpm yarn bundle mise asdf rbenv pyenv", &["exec"], 0),
    ("pnpm yarn", &["dlx"], 0),
    ("npm bun mise", &["x"], 0),
    ("python py", &["-m"], 0),
    ("rustup", &["run"], 1),
    ("direnv aws-vault", &["exec"], 1),
    ("git", &["submodule", "foreach"], 0),
    ("git", &["bisect", "run"], 0),
];

/// How many words are tried as the program.
const MAX_STARTS: usize = 8;

/// The commands that `command` may run, if it is such a tool.
pub(super) fn possible_commands(command: &Command) -> Wrapped {
    let mut wrapped = Wrapped::default();
    for words in RUNNERS.iter().filter_map(|runner| words_after(command, runner)) {
        for start in starts(words).into_iter().take(MAX_STARTS) {
            let mut words = words[start..].to_vec();
            if words[0].as_ref().is_some_and(|first| first.contains(' ')) {
                wrapped.scripts.push(joined(&words));
                continue;
            }
            // A package may be named with its version, as in `npm@10`.
            if let Some(program) = &mut words[0] {
                program.truncate(program.rfind('@').filter(|at| *at > 0).unwrap_or(program.len()));
            }
            wrapped.commands.push(Command { words, input: command.input.clone() });
        }
    }
    wrapped
}

/// The words that follow the runner's own.
fn words_after<'a>(
    command: &'a Command,
    (programs, subcommands, operands): &(&str, &[&str], usize),
) -> Option<&'a [Word]> {
    let program = without_version(command.program()?);
    programs.split(' ').find(|listed| *listed == program)?;
    let mut rest = &command.words[1..];
    for subcommand in *subcommands {
        rest = &rest[rest.iter().position(|word| word.as_deref() == Some(subcommand))? + 1..];
    }
    for _ in 0..*operands {
        rest = &rest[rest.iter().position(|word| !is_option(word))? + 1..];
    }
    Some(rest)
}

/// Where the program may stand: at each word that follows an option, up to the first that can be nothing else, and
/// after `--`.
fn starts(words: &[Word]) -> Vec<usize> {
    let mut starts = Vec::new();
    for at in (0..words.len()).filter(|at| !is_option(&words[*at])) {
        starts.push(at);
        if at == 0 || !is_option(&words[at - 1]) || words[at - 1].as_deref() == Some("--") {
            break;
        }
    }
    let after_dashes = words.iter().position(|word| word.as_deref() == Some("--")).map(|at| at + 1);
    starts.extend(after_dashes.filter(|at| *at < words.len() && !starts.contains(at)));
    starts
}

fn is_option(word: &Word) -> bool {
    word.as_ref().is_some_and(|word| word.starts_with('-'))
}

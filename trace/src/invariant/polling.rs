//! Telling a call that waits for a running job from one that is stuck. Both repeat, and both may fail.
//!
//! | A call is waiting if it is | For example |
//! | --- | --- |
//! | The agent's tool for polling, unless the job has ended or does not exist | `write_stdin` with no text, `TaskOutput` |
//! | A command that starts or ends with `sleep`, or sleeps in a loop | `sleep 30; ./status.sh` |
//! | Any call whose output says that something is still running | `./job-status.sh 12` |
//! | A probe whose output says that something is under way | `gh pr checks` |
//! | A probe while a job from the same turn is in the background | `curl localhost:8080` |

use rollbook_core::json::Object;
use rollbook_sources::{ToolKind, runs_in_background};

use crate::event::CallStatus;
use crate::{Call, Trace};

/// The programs that look at a job, and that fail until it is ready.
const PROBES: &[&str] = &[
    "[",
    "cat",
    "curl",
    "docker",
    "gh",
    "grep",
    "head",
    "jq",
    "kill",
    "kubectl",
    "ls",
    "lsof",
    "nc",
    "pg_isready",
    "pgrep",
    "ps",
    "stat",
    "tail",
    "test",
    "wget",
];
/// The programs that do work of their own. Sleeping before one of them makes it a retry, and no poll.
const BUILDERS: &[&str] =
    &["cargo", "gcc", "go", "gradle", "make", "mvn", "npm", "pip", "pnpm", "pytest", "tsc", "yarn"];
const SLEEPS: [&str; 2] = ["sleep", "Start-Sleep"];
/// What a tool for polling says of a job that is not there.
const GONE: [&str; 7] = ["not found", "no such", "unknown", "found with id", "not running", "no longer", "already"];
const UNDER_WAY: [&str; 4] = ["pending", "in progress", "in_progress", "queued"];
/// What says so whichever tool it comes from.
const STILL_UNDER_WAY: [&str; 6] =
    ["still running", "still pending", "still in progress", "not ready", "not finished", "not yet finished"];

/// What a call has to do with waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Waiting {
    /// It does nothing but sleep, so what follows it is a fresh look.
    Pause,
    /// It waits for a job.
    Poll,
    /// It only looks, and is a poll if a job is in the background.
    Probe,
    No,
}

impl Waiting {
    /// `asked` is the command of `call`, or else its arguments.
    pub(super) fn of(trace: &Trace, call: &Call, asked: &str) -> Self {
        if matches!(call.status, CallStatus::Invalid | CallStatus::Denied) {
            return Self::No;
        }
        let says = |phrases: &[&str]| {
            let output = call.result.as_ref().map(|result| trace.text(&result.output).to_lowercase());
            let starts_a_word = |output: &str, at: usize| !output[..at].ends_with(char::is_alphabetic);
            let has = |output: &str, phrase| output.match_indices(phrase).any(|(at, _)| starts_a_word(output, at));
            output.is_some_and(|output| phrases.iter().any(|phrase| has(&output, *phrase)))
        };
        let has_failed = call.status == CallStatus::Failed;
        if has_failed && says(&STILL_UNDER_WAY) {
            return Self::Poll;
        }
        if call.command.is_none() {
            let has_exited = call.result.as_ref().is_some_and(|result| result.exit_code.is_some());
            let is_over = || has_failed && (has_exited || says(&GONE));
            return if is_polling_tool(&call.name, asked) && !is_over() { Self::Poll } else { Self::No };
        }
        match Self::of_command(asked) {
            Self::Probe if has_failed && says(&UNDER_WAY) => Self::Poll,
            waiting => waiting,
        }
    }

    fn of_command(command: &str) -> Self {
        let command = command.replace(">&", ">");
        let steps = command.split([';', '&', '|', '\n', '(', ')']);
        let programs: Vec<_> = steps.filter_map(program).filter(|program| !matches!(*program, "cd" | "echo")).collect();
        let sleeps = |program: &&str| SLEEPS.contains(program);
        let is_loop = programs.iter().any(|program| matches!(*program, "while" | "until" | "for"));
        let sleeps_at_an_end = programs.first().is_some_and(sleeps) || programs.last().is_some_and(sleeps);
        match programs[..] {
            // An agent that types into a terminal polls it by typing nothing.
            [] if command.trim().is_empty() => Self::Poll,
            [] => Self::No,
            _ if programs.iter().all(sleeps) => Self::Pause,
            _ if programs.iter().any(|program| BUILDERS.contains(program)) => Self::No,
            _ if sleeps_at_an_end || (is_loop && programs.iter().any(sleeps)) => Self::Poll,
            _ if programs.iter().all(|program| PROBES.contains(program)) => Self::Probe,
            _ => Self::No,
        }
    }
}

/// The first word of one step of a command line that is not there to structure it.
fn program(step: &str) -> Option<&str> {
    let is_structure = |word: &&str| matches!(*word, "do" | "then" | "else" | "if" | "fi" | "!" | "{" | "}");
    let mut words = step.split_whitespace().skip_while(is_structure);
    words.next().and_then(|first| if first == "timeout" { words.nth(1) } else { Some(first) })
}

fn is_polling_tool(name: &str, input: &str) -> bool {
    match ToolKind::of(name) {
        ToolKind::Poller => true,
        ToolKind::ShellInput => Object::parse(input.as_bytes())
            .is_some_and(|arguments| arguments.str("chars").is_none_or(|chars| chars.is_empty())),
        _ => false,
    }
}

/// Whether `call` left its command, which is `asked`, running when it returned.
pub(super) fn starts_job(trace: &Trace, call: &Call, asked: &str) -> bool {
    /// Arguments that are no longer than this beside their command have no room for a flag, and are not read.
    const BARE_ARGUMENT_BYTES: u64 = 24;
    let Some(command) = &call.command else { return false };
    let ends_in_ampersand = |line: &str| line.trim_end().ends_with('&') && !line.trim_end().ends_with("&&");
    call.result.as_ref().is_some_and(|result| result.process.is_some())
        || asked.lines().any(|line| ends_in_ampersand(line) || line.contains(" & "))
        || (call.input.len() > command.len() + BARE_ARGUMENT_BYTES && runs_in_background(&trace.text(&call.input)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_waits_only_if_sleeping_is_its_point() {
        for (command, waiting) in [
            ("sleep 30", Waiting::Pause),
            ("cd app && sleep 30 && ./status.sh", Waiting::Poll),
            ("until curl -f localhost; do sleep 1; done", Waiting::Poll),
            ("curl -f localhost 2>&1 | jq .ready", Waiting::Probe),
            ("./server & sleep 2; make test", Waiting::No),
            ("cargo test sleep", Waiting::No),
            ("timeout 5 curl localhost", Waiting::Probe),
            ("sleep 1 && cargo build", Waiting::No),
            ("cd missing", Waiting::No),
        ] {
            assert_eq!(Waiting::of_command(command), waiting, "{command}");
        }
    }
}

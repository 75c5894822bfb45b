//! Running the agent's program once for each prompt, and judging how each run ends.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use rollbook_runtime::workspace::{Guest, GuestCommand};
use rollbook_sources::redrive::Headless;
use rollbook_trace::event::CallResult;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::installation::Installation;
use super::setup::Options;
use crate::Divergence;
use crate::http::Server;
use crate::http::serve::turns::{Ending, Prompt, TurnPlayback};

/// A file from a stranger may claim that a call took any time.
const MAX_RECORDED_WAIT: Duration = Duration::from_secs(30 * 60);
const MAX_VERSION_WAIT: Duration = Duration::from_secs(20);
/// How long an agent gets to note its last answer, before it is stopped where the session's turn was.
const BEFORE_CUT: Duration = Duration::from_secs(2);
/// What stands for a hook's or another notice's words, where those made a turn go on after an answer.
const GO_ON: &str = "(The recorded session goes on here.)";
/// How much of the agent's output is kept.
const LAST_LINES: usize = 20;
const LAST_CHARS: usize = 4000;

pub(super) struct Runner<'a> {
    pub(super) guest: Guest,
    pub(super) installation: &'a Installation,
    pub(super) headless: Headless,
    pub(super) playback: &'a TurnPlayback,
    pub(super) server: &'a Server,
    pub(super) options: &'a Options,
}

#[derive(Default)]
pub(super) struct Ran {
    pub(super) version: Option<String>,
    pub(super) turns: u32,
    pub(super) divergence: Option<Divergence>,
    pub(super) last_output: Option<String>,
}

/// Why the agent was stopped.
#[derive(Clone, Copy)]
enum Stop {
    Diverged,
    /// The recorded turn was interrupted here.
    Cut,
    Silent(Duration),
}

impl Runner<'_> {
    pub(super) async fn run(&self) -> Ran {
        let mut ran = Ran { version: self.version().await, ..Ran::default() };
        let mut runs = 0;
        for prompt in &self.playback.prompts {
            ran.turns += 1;
            self.playback.begin(prompt);
            let mut input = prompt.text.as_str();
            let (result, stop) = loop {
                runs += 1;
                let (result, stop) = self.run_once(runs, prompt, input).await;
                if result.exit_code != Some(0) || stop.is_some() || !self.playback.goes_on_after_answer(prompt) {
                    break (result, stop);
                }
                input = GO_ON;
            };
            ran.divergence = self.server.report().divergence;
            if ran.divergence.is_none() {
                ran.divergence = self.judge_end(prompt, &result, stop);
                ran.last_output = ran.divergence.is_some().then(|| last_lines(&self.output(&result)));
            }
            if ran.divergence.is_some() {
                return ran;
            }
        }
        Ran { divergence: self.playback.missing_request(false, "the agent never sent it"), ..ran }
    }

    fn command<'a>(&'a self, arguments: &[String], input: &'a str) -> GuestCommand<'a> {
        let argv = [&self.installation.command, arguments].concat();
        GuestCommand { argv, variables: &self.headless.variables, input }
    }

    fn output(&self, result: &CallResult) -> String {
        self.playback.trace().text(&result.output)
    }

    async fn version(&self) -> Option<String> {
        let wait = sleep(self.options.timeout.min(MAX_VERSION_WAIT));
        let result = self.guest.run(0, self.command(&["--version".into()], ""), wait).await;
        version_in(&self.output(&result)).filter(|_| result.exit_code == Some(0))
    }

    async fn run_once(&self, number: u32, prompt: &Prompt, input: &str) -> (CallResult, Option<Stop>) {
        let steps = self.playback.steps();
        let arguments = if number == 1 { &self.headless.first } else { &self.headless.later };
        let mut stop = None;
        let watch = async {
            stop = Some(tokio::select! {
                _ = self.server.diverged() => Stop::Diverged,
                stop = self.watch(prompt, steps) => stop,
            });
        };
        let result = self.guest.run(number.into(), self.command(arguments, input), watch).await;
        (result, stop)
    }

    /// Waits until the agent has been silent for too long, or has come to where the turn was cut.
    async fn watch(&self, prompt: &Prompt, mut steps: watch::Receiver<bool>) -> Stop {
        let slowest = prompt.slowest.min(MAX_RECORDED_WAIT);
        let patience = self.options.timeout.saturating_add(2 * slowest);
        loop {
            let is_waiting_for_an_answer = *steps.borrow_and_update();
            let is_over = prompt.ending == Ending::Cut && !self.playback.awaits_more();
            let (wait, stop) = match is_over {
                true if is_waiting_for_an_answer => (BEFORE_CUT, Stop::Cut),
                true => (BEFORE_CUT + slowest, Stop::Cut),
                false => (patience, Stop::Silent(patience)),
            };
            if timeout(wait, steps.changed()).await.is_err() {
                return stop;
            }
        }
    }

    fn judge_end(&self, prompt: &Prompt, result: &CallResult, stop: Option<Stop>) -> Option<Divergence> {
        let now = match (stop, result.exit_code) {
            (Some(Stop::Diverged | Stop::Cut), _) => return None,
            (Some(Stop::Silent(wait)), _) => format!("the agent hung, and was stopped after {} s", wait.as_secs()),
            (None, Some(status)) => format!("the agent exited with status {status}"),
            (None, None) => "the agent could not be started".into(),
        };
        let has_exited = stop.is_none();
        // Agents differ in the status with which a failed turn ends.
        let is_as_recorded = has_exited && (result.exit_code == Some(0) || prompt.ending != Ending::Answered);
        let missing = self.playback.missing_request(has_exited, &now);
        missing.or_else(|| (!is_as_recorded).then(|| self.playback.wrong_end(prompt, &now)))
    }
}

/// The first word of `text` that looks like a version.
pub(super) fn version_in(text: &str) -> Option<String> {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[0-9]+(?:\.[0-9]+)+(?:[-+][0-9A-Za-z]+(?:[-.][0-9A-Za-z]+)*)?").expect("a valid pattern")
    });
    Some(VERSION.find(text)?.as_str().into())
}

fn last_lines(output: &str) -> String {
    let lines: Vec<_> = output.trim_end().lines().collect();
    let text = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
    text.chars().skip(text.chars().count().saturating_sub(LAST_CHARS)).collect()
}

//! Commands, which go through the real table of processes and the real protocol to a helper that the seed controls.

use fastrand::Rng;
use rollbook_machine::Job;
use rollbook_machine::tool::WriteStdin;
use rollbook_runtime::simulated::{Fate, Run, SimulatedCommands};
use rollbook_trace::event::{CallResult, CallStatus};

use super::Oracle;
use super::ledger::Ledger;

const FAULTS: [(Fate, &str); 7] = [
    (Fate::SandboxDoesNotStart, "sandbox that does not start"),
    (Fate::Refused, "helper that refuses"),
    (Fate::HelperDiesSilently, "helper dying before its answer"),
    (Fate::HelperStalls, "helper that stalls"),
    (Fate::HelperAnswersLate, "helper that answers late"),
    (Fate::HelperDies, "helper dying under a command"),
    (Fate::KeeperDies, "keeper dying under a command"),
];

/// The commands of one process. Each result is judged against what the helper did.
#[derive(Default)]
pub(super) struct Commands(SimulatedCommands);

fn has_output(result: &CallResult, output: &str) -> bool {
    result.output.bytes().is_some_and(|bytes| bytes == output.as_bytes())
}

impl Commands {
    pub(super) fn exec(&self, number: u64, job: &Job, output: &str, rng: &mut Rng, ledger: &mut Ledger) -> CallResult {
        let fate = match rng.u8(0..12) {
            0 | 1 => {
                let (fate, name) = FAULTS[rng.usize(..FAULTS.len())];
                ledger.note(name);
                fate
            }
            2..5 => Fate::GoesOn,
            code => Fate::Exits(u8::from(code < 7)),
        };
        if fate == Fate::SandboxDoesNotStart || rng.u8(0..12) == 0 {
            ledger.note("helper dying between commands");
            self.0.kill_helpers();
        }
        let output = format!("{output}of {number}\n");
        let result = self.0.exec(number, job.confinement.as_ref(), fate, &output);
        let runs = self.runs_of(number);
        let is_confined = job.confinement.is_some();
        let ran = |is_running| runs == [Run { number, is_confined, is_running }];
        let holds = match fate {
            Fate::Exits(code) => ran(false) && result.exit_code == Some(code.into()) && has_output(&result, &output),
            Fate::GoesOn => ran(true) && result.process == Some(number),
            _ => (runs.is_empty() || ran(false)) && result.status == CallStatus::Failed,
        };
        if !holds {
            ledger.fail(Oracle::Truthful, format!("command {number} had the fate {fate:?}, {runs:?}, and {result:?}"));
        }
        result
    }

    pub(super) fn write_stdin(&self, input: &WriteStdin, rng: &mut Rng, ledger: &mut Ledger) -> CallResult {
        let number = input.session_id;
        let was_running = self.is_running(number);
        let exit = rng.bool().then(|| ("Bye.\n", rng.u8(0..2)));
        let result = self.0.write_stdin(number, &input.chars, exit);
        let holds = match exit {
            _ if !was_running => result.status == CallStatus::Failed,
            Some((output, code)) => result.exit_code == Some(code.into()) && has_output(&result, output),
            None => result.process == Some(number) && result.exit_code.is_none(),
        };
        if !holds {
            ledger
                .fail(Oracle::Truthful, format!("process {number} (running: {was_running}, {exit:?}) gave {result:?}"));
        }
        result
    }

    /// Cancels the call that would have had `result`, which ends its command if that is still running.
    pub(super) fn cancel(&self, result: &CallResult, ledger: &mut Ledger) -> CallResult {
        let Some(number) = result.process.filter(|number| self.is_running(*number)) else {
            return CallResult::new(CallStatus::Interrupted, "");
        };
        ledger.note("running command cancelled");
        let result = self.0.cancel(number);
        if self.is_running(number) || result.status != CallStatus::Interrupted {
            ledger.fail(Oracle::Truthful, format!("process {number} was cancelled, and gave {result:?}"));
        }
        result
    }

    fn runs_of(&self, number: u64) -> Vec<Run> {
        self.0.runs().into_iter().filter(|run| run.number == number).collect()
    }

    fn is_running(&self, number: u64) -> bool {
        self.runs_of(number).iter().any(|run| run.is_running)
    }
}

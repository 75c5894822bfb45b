//! The real table of processes, its sandboxes and Rollbook's end of their helpers, run against stand-ins.
//!
//! Each method returns only once all that it caused has been noticed, so the same calls give the same results.

use std::future::{pending, ready};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rollbook_core::build;
use rollbook_machine::Confinement;
use rollbook_trace::event::CallResult;
use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;

use super::helper::stand_in::StandIns;
pub use super::helper::stand_in::{Fate, Run};
use super::sandboxes::Sandboxes;
use super::{Command, Processes};
use crate::sandbox::{Isolation, Limits, Network, Sandbox};
use crate::sync::lock;

/// How long a call waits for a command that is going to end. Only a bug uses it up.
const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
}

/// The commands of one simulated process.
pub struct SimulatedCommands {
    processes: Processes,
    stand_ins: Arc<Mutex<StandIns>>,
}

impl Default for SimulatedCommands {
    fn default() -> Self {
        let stand_ins = Arc::default();
        let launched = Arc::clone(&stand_ins);
        let processes = Processes::new(PathBuf::new());
        *lock(&processes.sandboxes) =
            Sandboxes::launching(PathBuf::new(), Box::new(move || StandIns::launch(&launched)));
        Self { processes, stand_ins }
    }
}

impl SimulatedCommands {
    /// Runs the command `number`, which meets `fate` and prints `output` if it gets that far.
    pub fn exec(&self, number: u64, confinement: Option<&Confinement>, fate: Fate, output: &str) -> CallResult {
        lock(&self.stand_ins).next = Some((fate, output.into()));
        let command = Command {
            number,
            argv: vec!["sh".into(), number.to_string()],
            cwd: "/".into(),
            tty: true,
            yield_time: if fate == Fate::GoesOn { Duration::ZERO } else { PATIENCE },
            confinement: None,
            sandbox: Some(confinement.map(sandbox_for).unwrap_or_default()),
            env: Vec::new(),
        };
        self.finish(self.processes.exec(command, |_: &[u8]| {}, pending()))
    }

    /// Types `chars` into the command `number`. With an `exit`, that prints the text and exits with the code.
    pub fn write_stdin(&self, number: u64, chars: &str, exit: Option<(&str, u8)>) -> CallResult {
        exit.into_iter().for_each(|(output, code)| lock(&self.stand_ins).exit(number, output, code));
        let wait = if exit.is_some() { PATIENCE } else { Duration::ZERO };
        self.finish(self.processes.write_stdin(number, chars, wait, |_: &[u8]| {}, pending()))
    }

    /// Cancels a call that waits for the command `number`.
    pub fn cancel(&self, number: u64) -> CallResult {
        let keepers = async {
            loop {
                lock(&self.stand_ins).end_unwanted();
                yield_now().await;
            }
        };
        self.finish(async {
            tokio::select! {
                biased;
                result = self.processes.write_stdin(number, "", PATIENCE, |_: &[u8]| {}, ready(())) => result,
                never = keepers => never,
            }
        })
    }

    /// Kills every helper, and so every command.
    pub fn kill_helpers(&self) {
        lock(&self.stand_ins).kill_helpers();
        RUNTIME.with(|runtime| runtime.block_on(self.settle()));
    }

    /// Every command that has been started.
    pub fn runs(&self) -> Vec<Run> {
        lock(&self.stand_ins).runs()
    }

    fn finish(&self, call: impl Future<Output = CallResult>) -> CallResult {
        let result = RUNTIME.with(|runtime| {
            let result = runtime.block_on(call);
            runtime.block_on(self.settle());
            result
        });
        build!(CallResult { duration_ms: Some(1), ..result })
    }

    async fn settle(&self) {
        while self.runs().iter().any(|run| !run.is_running && self.processes.is_alive(run.number)) {
            yield_now().await;
        }
    }
}

impl Drop for SimulatedCommands {
    fn drop(&mut self) {
        self.kill_helpers();
    }
}

/// A sandbox of its own for each set of writable roots. A real plan would look at the machine's files.
fn sandbox_for(confinement: &Confinement) -> Sandbox {
    Sandbox {
        isolation: Isolation::Namespaces { mounts: Vec::new() },
        limits: Some(Limits { network: Network::None, sockets: Vec::new() }),
        policy: confinement.writable.clone(),
        ..Sandbox::default()
    }
}

//! The real machine, driver and log in a world that one seed makes up.
//!
//! The seed chooses a session's settings, the model's replies, the provider's faults, the order in which effects end,
//! what the user, hooks and the reviewer say, a helper's faults, failed writes, crashes and forks. Whatever it chooses, each [`Oracle`]
//! must hold. `docs/internals/simulation.md` says how to run it.

mod bugs;
mod commands;
mod disk;
mod folder;
mod ledger;
mod lives;
mod model;
mod oracles;
mod reached;
mod setups;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rollbook_machine::Machine;
use rollbook_trace::{Seq, Trace};

pub use self::bugs::Bug;
use self::lives::Lives;
pub use self::oracles::{Oracle, sound};

/// What to do beside running a history.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// A bug to plant.
    pub bug: Option<Bug>,
    /// Whether to fill [`History::states`], which costs more than the rest of a run.
    pub keep_states: bool,
}

/// A history that held.
pub struct History {
    /// Its log; if it was forked, the last fork's.
    pub trace: Trace,
    /// The features and faults that it had, each in a few words.
    pub reached: BTreeSet<String>,
    /// The machine as the live run had it, after each event at which it came to rest.
    pub states: BTreeMap<Seq, Machine>,
}

/// A history that did not.
#[derive(Debug)]
pub struct Failure {
    /// The promise that it broke.
    pub oracle: Oracle,
    /// How it did.
    pub detail: String,
    /// What was on the disk then.
    pub log: Vec<u8>,
}

/// Runs one history. The same seed always writes the same log.
///
/// # Errors
/// The first promise that it broke.
pub fn simulate(seed: u64, options: Options) -> Result<History, Failure> {
    let mut lives = Lives::new(seed, options);
    let outcome = catch_unwind(AssertUnwindSafe(|| lives.run())).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err((Oracle::Ends, format!("it panics: {}", message.unwrap_or_default())))
    });
    outcome.map_err(|(oracle, detail)| Failure { oracle, detail, log: lives.log() })
}

//! What the world knows to have happened. It outlives every process, and the log is judged against it.

use std::collections::{BTreeMap, BTreeSet};

use rollbook_machine::{Effect, Machine};
use rollbook_trace::{Digest, InferenceId, Seq, Trace};

use super::Oracle;
use super::folder::{Files, Folder};

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) now: i64,
    pub(super) folder: Folder,
    /// The events that were shown as final.
    pub(super) acknowledged: Vec<(Seq, Option<Digest>)>,
    /// The calls and hooks that have been started.
    pub(super) commands: BTreeSet<Seq>,
    /// What the user has said, each with the event that acknowledged it.
    pub(super) said: Vec<(Seq, String)>,
    /// What the memory held when each of the root's requests was sent.
    pub(super) remembered: BTreeMap<InferenceId, Option<&'static str>>,
    /// The files that each acknowledged snapshot was taken of.
    pub(super) snapshots: BTreeMap<Seq, Files>,
    pub(super) states: BTreeMap<Seq, Machine>,
    /// The last command that was started, for the bug that starts it again.
    pub(super) last_command: Option<Effect>,
    /// The faults and choices that a log does not show.
    pub(super) reached: BTreeSet<&'static str>,
    pub(super) broken: Option<(Oracle, String)>,
}

impl Ledger {
    pub(super) fn fail(&mut self, oracle: Oracle, detail: String) {
        self.broken.get_or_insert((oracle, detail));
    }

    pub(super) fn note(&mut self, what: &'static str) {
        self.reached.insert(what);
    }

    /// Forgets what `fork` did not inherit: all that follows the event `after`. It may do that work again.
    pub(super) fn rewind(&mut self, fork: &Trace, after: Seq) {
        self.acknowledged.retain(|(seq, _)| *seq <= after);
        self.said.retain(|(seq, _)| *seq <= after);
        self.remembered.retain(|inference, _| inference.0 <= after);
        self.snapshots.retain(|seq, _| *seq <= after);
        self.states.retain(|seq, _| *seq <= after);
        let started = fork.session().calls.values().filter(|call| call.start.is_some()).map(|call| call.id.0);
        self.commands = started.chain(fork.session().hooks.keys().map(|hook| hook.0)).collect();
    }
}

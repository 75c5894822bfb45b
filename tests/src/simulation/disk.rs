//! A disk that fails in mid-write, and forgets what was not synced.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use rollbook_trace::{Error, FlawKind, Medium, Trace};

use super::Bug;

const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub(super) struct Disk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    synced: usize,
    /// How much the writer has been told is durable.
    promised: usize,
    /// How many more operations succeed.
    countdown: Option<u32>,
    noise: u64,
    failed: bool,
    bug: Option<Bug>,
}

impl Disk {
    pub(super) fn new(bug: Option<Bug>) -> Self {
        Self(Arc::new(Mutex::new(State { bug, ..State::default() })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("one thread")
    }

    pub(super) fn fail_after(&self, operations: Option<u32>, noise: u64) {
        let mut state = self.state();
        (state.countdown, state.noise, state.failed) = (operations, noise, false);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state().failed
    }

    pub(super) fn is_synced(&self) -> bool {
        let state = self.state();
        state.promised == state.bytes.len()
    }

    /// The power goes. Any start of the unsynced bytes is left, perhaps followed by sectors that were never written.
    pub(super) fn crash(&self, rng: &mut Rng) {
        let mut state = self.state();
        let (len, kept) = (state.bytes.len(), rng.usize(state.synced..=state.bytes.len()));
        let sector = kept.next_multiple_of(SECTOR_BYTES);
        if rng.u8(0..4) == 0 && sector < len {
            state.bytes[sector..].fill(0);
        } else {
            state.bytes.truncate(kept);
        }
    }

    /// What a new writer does: reads the log, and cuts a torn tail off. `None` if no event is left.
    pub(super) fn recover(&self) -> Result<Option<Trace>, String> {
        let mut state = self.state();
        let trace = match Trace::from_bytes("simulated", state.bytes.clone()) {
            Err(Error::NotASession { .. }) => None,
            read => Some(read.map_err(|error| error.to_string())?),
        };
        if let Some(flaw) = trace.iter().flat_map(Trace::flaws).find(|flaw| flaw.kind != FlawKind::TornTail) {
            return Err(format!("a crash looks like damage: {flaw:?}"));
        }
        let intact = trace.as_ref().map_or(0, |trace| trace.intact_bytes() as usize);
        state.bytes.truncate(intact);
        (state.synced, state.promised) = (intact, intact);
        Ok(trace)
    }
}

impl State {
    fn operate(&mut self) -> io::Result<()> {
        self.failed |= self.countdown == Some(0);
        self.countdown = self.countdown.map(|left| left.saturating_sub(1));
        if self.failed { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Medium for Disk {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        let outcome = state.operate();
        let written = if outcome.is_ok() { bytes.len() } else { state.noise as usize % (bytes.len() + 1) };
        state.bytes.extend_from_slice(&bytes[..written]);
        outcome
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.state();
        state.operate()?;
        state.promised = state.bytes.len();
        if state.bug != Some(Bug::MissingSync) {
            state.synced = state.promised;
        }
        Ok(())
    }
}

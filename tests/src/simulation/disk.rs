//! A disk that fails in mid-write, and forgets what was not synced.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use rollbook_core::log::Medium;
use rollbook_trace::{Error, FlawKind, Trace};

use super::oracles::Judged;
use super::{Bug, Oracle};

const SECTOR_BYTES: usize = 512;
/// The size of a log's header and of each frame's, and the kind of frame that holds an event. See `docs/reference/format.md`.
const HEADER_BYTES: usize = 16;
const EVENT_FRAME: u8 = 1;
/// A log of this size has a writer that never stops deciding.
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Disk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    synced: usize,
    /// How much the writer has been told is durable.
    promised: usize,
    /// How many more operations succeed before one fails. Those after it succeed again, as when space is freed.
    countdown: Option<u32>,
    noise: u64,
    /// How one has failed.
    fault: Option<&'static str>,
    used_after_fault: bool,
    bug: Option<Bug>,
    sync_is_owed: bool,
}

impl Disk {
    pub(super) fn new(bug: Option<Bug>) -> Self {
        Self(Arc::new(Mutex::new(State { bug, ..State::default() })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn contents(&self) -> Vec<u8> {
        self.state().bytes.clone()
    }

    pub(super) fn fail_after(&self, operations: Option<u32>, noise: u64) {
        let mut state = self.state();
        state.countdown = operations;
        state.noise = noise;
        state.fault = None;
    }

    pub(super) fn fault(&self) -> Option<&'static str> {
        self.state().fault
    }

    pub(super) fn was_used_after_fault(&self) -> bool {
        self.state().used_after_fault
    }

    pub(super) fn is_durable(&self) -> bool {
        let state = self.state();
        state.promised == state.bytes.len() && state.fault.is_none()
    }

    /// The process dies, and the system keeps its bytes. A later power cut may still take those that were not synced.
    pub(super) fn kill(&self) -> &'static str {
        let state = self.state();
        if state.synced < state.bytes.len() { "kill leaving unsynced bytes" } else { "kill" }
    }

    /// The power goes. Any start of the unsynced bytes is left, perhaps followed by sectors that were never written.
    pub(super) fn cut_power(&self, rng: &mut Rng) -> &'static str {
        let mut state = self.state();
        let len = state.bytes.len();
        let synced = state.synced;
        let kept = rng.usize(synced..=len);
        let zeros = if rng.bool() { synced } else { kept.next_multiple_of(SECTOR_BYTES) };
        let loss = if rng.u8(0..4) == 0 && zeros < len {
            state.bytes[zeros..].fill(0);
            "power cut leaving zeros"
        } else {
            state.bytes.truncate(kept);
            if kept < len { "power cut losing bytes" } else { "power cut" }
        };
        state.settle();
        loss
    }

    /// What a new writer does: reads the log, and cuts a torn tail off. `None` if no event is left.
    pub(super) fn recover(&self) -> Judged<Option<Trace>> {
        let mut state = self.state();
        let trace = match Trace::from_bytes("simulated", state.bytes.clone()) {
            Err(Error::NotASession { .. }) => None,
            read => Some(read.map_err(|error| (Oracle::Resumes, error.to_string()))?),
        };
        if let Some(flaw) = trace.iter().flat_map(Trace::flaws).find(|flaw| flaw.kind != FlawKind::TornTail) {
            return Err((Oracle::Resumes, format!("a crash looks like damage: {flaw:?}")));
        }
        let intact = trace.as_ref().map_or(0, |trace| trace.intact_bytes() as usize);
        // Only a repair is synced.
        if intact < state.bytes.len() {
            state.bytes.truncate(intact);
            state.settle();
        }
        Ok(trace)
    }

    /// Comes to hold the first `events` events of `log`, durably.
    pub(super) fn replace(&self, log: Vec<u8>, mut events: usize) {
        let mut state = self.state();
        state.bytes = log;
        let mut end = HEADER_BYTES;
        while events > 0 {
            let header = &state.bytes[end..];
            events -= usize::from(header[2] == EVENT_FRAME);
            end += HEADER_BYTES + u32::from_le_bytes([header[4], header[5], header[6], header[7]]) as usize;
        }
        state.bytes.truncate(end);
        state.settle();
    }
}

impl State {
    fn settle(&mut self) {
        self.promised = self.bytes.len();
        self.synced = self.promised;
    }

    fn is_due_to_fail(&mut self) -> bool {
        self.used_after_fault |= self.fault.is_some();
        let due = self.countdown == Some(0);
        self.countdown = self.countdown.and_then(|left| left.checked_sub(1));
        due
    }

    fn fail(&mut self, fault: &'static str) -> io::Result<()> {
        self.fault = Some(fault);
        Err(io::ErrorKind::StorageFull.into())
    }
}

impl Medium for Disk {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        assert!(state.bytes.len() < MAX_BYTES, "the log grows without end");
        if std::mem::take(&mut state.sync_is_owed) {
            state.settle();
        }
        if !state.is_due_to_fail() {
            state.bytes.extend_from_slice(bytes);
            return Ok(());
        }
        let (written, fault) = match state.noise % 6 {
            0 => (0, "failed write"),
            1 => (bytes.len(), "failed write that arrived"),
            _ => ((state.noise / 6) as usize % bytes.len().max(1), "short write"),
        };
        state.bytes.extend_from_slice(&bytes[..written]);
        if state.bug == Some(Bug::SwallowedShortWrite) && written > 0 { Ok(()) } else { state.fail(fault) }
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.state();
        if state.is_due_to_fail() {
            return state.fail("failed sync");
        }
        match state.bug {
            Some(Bug::MissingSync) => state.promised = state.bytes.len(),
            Some(Bug::LateSync) => state.sync_is_owed = true,
            _ => state.settle(),
        }
        Ok(())
    }
}

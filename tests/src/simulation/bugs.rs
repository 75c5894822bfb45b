//! Ways in which the simulation's own disk, world and user can break a promise, which show that an oracle can fail.
//! The bugs for the product's code are in `tests/planted`.

use rollbook_core::log::{Log, MemoryMedium};
use rollbook_trace::event::Event;
use rollbook_trace::{CallId, Seq, Trace};

/// A mistake in what stands around the driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// A sync returns without making anything durable.
    MissingSync,
    /// A sync is put off until the next write, so effects start ahead of it.
    LateSync,
    /// A write that got only part of the way is taken for a whole one.
    SwallowedShortWrite,
    /// A resume starts the commands that the last process left running.
    RepeatedCommand,
    /// A resume folds the log without its last events.
    StaleResume,
    /// The log has another pause before a retry than the machine chose.
    AlteredDecision,
    /// The log lacks the decision to end a turn.
    DroppedDecision,
    /// A command's output is logged under a call that does not exist.
    WrongOwner,
    /// A tool's result never reaches the driver.
    LostResult,
    /// A process exits without stopping its session.
    SkippedStop,
    /// A request loses its last piece on the way to the provider.
    DroppedPiece,
    /// What the user says during a turn never reaches the driver.
    DroppedSteering,
    /// A snapshot leaves out a file that was removed.
    MissedRemoval,
    /// A resume keeps the memory that the session started with.
    StaleMemory,
    /// A phase of the memory runs with the user's own tools and settings.
    UnconfinedPhase,
}

/// `trace` as a writer with `bug` would have left it, with a whole chain of hashes. `None` if that is the same.
pub(super) fn forge(trace: &Trace, bug: Bug) -> Option<Trace> {
    let medium = MemoryMedium::default();
    let mut log = Log::new(medium.clone());
    let mut forged = false;
    for record in trace.records() {
        let mut event = trace.load(record).ok()?.event;
        match (bug, &mut event) {
            _ if forged => {}
            (Bug::AlteredDecision, Event::RetryScheduled { delay_ms, .. }) => {
                (*delay_ms, forged) = (*delay_ms + 1, true)
            }
            (Bug::WrongOwner, Event::OutputReceived { call, .. }) => (*call, forged) = (CallId(Seq(1)), true),
            (Bug::DroppedDecision, Event::TurnEnded { .. }) => {
                forged = true;
                continue;
            }
            _ => {}
        }
        log.skip_to(record.seq);
        log.append(record.time, event).expect("memory");
    }
    log.sync().expect("memory");
    forged.then(|| Trace::from_bytes("forged", medium.contents()).expect("a log"))
}

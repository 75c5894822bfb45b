//! Logs snapshots. They are observations that the machine ignores, so they stand where it has nothing to decide.

use rollbook_core::build;
use rollbook_machine::Effect;
use rollbook_trace::CallId;
use rollbook_trace::event::CallResult;

use super::{Driver, World};
use crate::Result;
use crate::workspace::{Moment, Taken};

impl<W: World> Driver<W> {
    pub(super) fn snapshot_before_result(&mut self, call: CallId, result: &CallResult) -> Result<()> {
        let taken = self.world.snapshots(Moment::Finishing { call, result })?;
        self.log_snapshots(taken)
    }

    pub(super) fn snapshot_before_effects(&mut self, effects: &[Effect]) -> Result<()> {
        let moment = Moment::Decided { records: &self.uncommitted, effects, is_busy: self.machine.is_busy() };
        let taken = self.world.snapshots(moment)?;
        self.log_snapshots(taken)
    }

    /// Appends snapshots without a sync. The sync of the observation that follows makes them durable.
    fn log_snapshots(&mut self, taken: Vec<Taken>) -> Result<()> {
        for Taken { snapshot, blobs, warning } in taken {
            self.log.keep(&blobs)?;
            self.record(build!(Event::SnapshotTaken { snapshot: snapshot.into() }))?;
            if let Some(message) = warning {
                self.record(super::warning(self.root(), message))?;
            }
        }
        Ok(())
    }
}

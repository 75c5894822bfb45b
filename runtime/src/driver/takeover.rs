//! Taking over a fork in the middle of its parent's turn.
//!
//! The machine decides nothing between the fork and its settings. So the driver holds those back until its caller is
//! listening, and has had the chance to add a message.

use rollbook_core::build;
use rollbook_core::log::Log;
use rollbook_machine::Setup;
use rollbook_trace::Trace;
use rollbook_trace::event::Event;

use super::{Driver, World, fold};
use crate::{Error, Result, Secrets};

impl<W: World> Driver<W> {
    /// Opens the new fork in `trace`, whose log is `log`. Its turn goes on with [`Driver::proceed`] or [`Driver::input`].
    ///
    /// # Errors
    /// As for a resume, and if the fork has been opened before, or has no turn that can go on.
    pub fn take_over(log: Log, world: W, secrets: Secrets, trace: &Trace, setup: &Setup) -> Result<Self> {
        let machine = fold(trace)?;
        let is_new = matches!(trace.records().last().map(|record| &record.event), Some(Event::Forked { .. }));
        if !is_new || !machine.can_continue() {
            return Err(Error::NoTurnToTakeUp);
        }
        let (mut driver, settings) = Self::new(machine, log, world, secrets, setup)?;
        driver.held = Some(build!(Event::Configured { thread: driver.root(), settings: settings.into() }));
        Ok(driver)
    }

    /// Lets the turn that was taken over go on.
    ///
    /// # Errors
    /// Also, with nothing changed, if no turn is waiting to be taken over.
    pub fn proceed(&mut self) -> Result<()> {
        let settings = self.held.take().ok_or(Error::NoTurnToTakeUp)?;
        self.observe(settings)
    }

    /// Whether a turn or a compaction is running, and not merely waiting to be taken up.
    pub fn is_busy(&self) -> bool {
        self.held.is_none() && self.machine.is_busy()
    }
}

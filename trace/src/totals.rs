//! A trace's totals, with what they leave out.

use rollbook_sources::ToolKind;

use crate::event::CallStatus;
use crate::{FlawKind, Shortfall, Shortfalls, Stats, Trace};

impl Trace {
    /// Its counts. Unlike [`Stats::of`], they also say if records were lost when it was read.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::of(self.session());
        stats.shortfalls = self.shortfalls();
        stats
    }

    /// What its totals leave out. If there is anything, they are lower bounds.
    pub fn shortfalls(&self) -> Shortfalls {
        let is_loss = |kind| matches!(kind, FlawKind::Damage | FlawKind::MissingParent | FlawKind::TornTail);
        let mut shortfalls = self.session().shortfalls();
        shortfalls.extend(self.flaws().iter().any(|flaw| is_loss(flaw.kind)).then_some(Shortfall::LostRecords));
        shortfalls.extend(self.spawned_without_a_record().then_some(Shortfall::SubAgents));
        shortfalls.extend(self.lacks_cell_calls().then_some(Shortfall::CellCalls));
        shortfalls
    }

    /// Whether it started a sub-agent and has none, as in a format that does not link sub-agents' files.
    fn spawned_without_a_record(&self) -> bool {
        let session = self.session();
        let mut succeeded = session.calls.values().filter(|call| call.status == CallStatus::Succeeded);
        session.main_threads().count() == 1 && succeeded.any(|call| ToolKind::of(&call.name) == ToolKind::Spawner)
    }
}

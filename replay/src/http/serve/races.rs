//! The requests that an agent sends while its conversation goes on, so that their order differs from run to run.
//!
//! | Request | In a replay |
//! | --- | --- |
//! | A side request, a token count or a probe | It need not come. One that was not recorded is no divergence |
//! | A summary that is made in the background | Its answer is held until it takes effect at the recorded step |
//!
//! This holds only for the agents that Rollbook knows. Every request of any other client is the work of its user.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rollbook_sources::Agent;
use rollbook_trace::event::{InferenceStatus, Owner};
use rollbook_trace::{Compaction, Inference, InferenceId, Session};

/// How long a client may take to send a request that does not depend on the answer that waits for it.
const CONCURRENT_WAIT: Duration = Duration::from_secs(5);
/// How much longer than in the recording the steps beside a compaction may take.
const STEPS_WAIT: Duration = Duration::from_secs(60);
/// The time that a client gets to take in a summary.
const SUMMARY_HEAD_START: Duration = Duration::from_millis(500);

/// An answer is held until the request `until` has come and `then` has passed, or for at most `limit`.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub(super) until: InferenceId,
    pub(super) limit: Duration,
    pub(super) then: Duration,
}

#[derive(Default)]
pub(super) struct Races {
    pub(super) is_known_agent: bool,
    /// The requests that a client need not send.
    pub(super) optional: HashSet<InferenceId>,
    pub(super) holds: HashMap<InferenceId, Hold>,
}

impl Races {
    pub(super) fn of(session: &Session) -> Self {
        let Some(client) = Agent::by_name(&session.agent).and_then(|agent| agent.client.as_ref()) else {
            return Self::default();
        };
        let side = session.inferences.values().filter(|request| matches!(request.owner, Owner::Side(_)));
        let mut races = Self { is_known_agent: true, optional: side.map(|it| it.id).collect(), holds: HashMap::new() };
        if client.compacts_in_background {
            session.compactions.values().for_each(|compaction| races.add_compaction(session, compaction));
        }
        races
    }

    fn add_compaction(&mut self, session: &Session, compaction: &Compaction) {
        let is_step =
            |request: &&Inference| request.thread == compaction.thread && matches!(request.owner, Owner::Turn(_));
        let end = InferenceId(compaction.life.end.or(session.life.end).unwrap_or_default());
        let since = session.inferences.range(InferenceId(compaction.id.0)..).map(|(_, request)| request);
        let own =
            since.take_while(|request| request.id <= end).filter(|it| it.owner == Owner::Compaction(compaction.id));
        let own: Vec<_> = own.collect();
        let took_effect = compaction.succeeded() && session.inferences.range(end..).any(|(_, it)| is_step(&it));
        if !took_effect {
            self.optional.extend(own.iter().map(|request| request.id));
        }
        let summary = own.into_iter().rfind(|request| request.status == InferenceStatus::Completed);
        let last_without = session.inferences.range(..end).map(|(_, request)| request).rfind(is_step);
        let Some((summary, step)) = summary.zip(last_without) else { return };
        let recorded = step.life.started.zip(summary.life.started).map_or(0, |(step, summary)| step.since_ms(summary));
        let limit = Duration::from_millis(recorded) + STEPS_WAIT;
        self.holds.insert(summary.id, Hold { until: step.id, limit, then: Duration::ZERO });
        if took_effect {
            self.holds.insert(step.id, Hold { until: summary.id, limit: CONCURRENT_WAIT, then: SUMMARY_HEAD_START });
        }
    }
}

//! One session's own work, with the ids and sums that its rows share.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rollbook_trace::event::{CallKind, Owner, Usage};
use rollbook_trace::{Cost, Inference, Prices, Seq, Session, ThreadId, Trace, TurnId};

pub(super) struct Work<'a> {
    pub(super) trace: &'a Trace,
    /// The session without what it inherited.
    pub(super) own: Cow<'a, Session>,
    pub(super) id: String,
    /// The cost of each request and embedding that reported tokens.
    costs: BTreeMap<Seq, Cost>,
    /// For each sub-agent, the root turn that started it or its ancestor.
    starting_turns: BTreeMap<ThreadId, TurnId>,
    pub(super) sums: Sums,
    pub(super) sums_by_turn: BTreeMap<TurnId, Sums>,
}

/// What a session or a turn adds up to, as `stats` counts it.
#[derive(Default)]
pub(super) struct Sums {
    pub(super) inferences: u64,
    pub(super) tool_calls: u64,
    pub(super) tokens: Option<Usage>,
    pub(super) cost: Cost,
}

impl Sums {
    fn add_usage(&mut self, usage: Usage, cost: &Cost) {
        *self.tokens.get_or_insert_default() += usage;
        self.cost += cost.clone();
    }

    /// The dollars of the requests whose models have a price, if there are any.
    pub(super) fn usd(&self) -> Option<f64> {
        (self.tokens.is_some() && (self.cost.unpriced().is_empty() || self.cost.usd() > 0.0)).then(|| self.cost.usd())
    }
}

impl<'a> Work<'a> {
    pub(super) fn of(trace: &'a Trace, id: String, prices: &Prices) -> Self {
        let own = trace.session().own_work();
        let requests =
            own.inferences.values().filter(|it| it.usage.is_some()).map(|it| (it.id.0, prices.of_request(it)));
        let embeddings = own.embeddings.iter().filter(|it| it.usage.is_some());
        let costs = requests.chain(embeddings.map(|it| (it.seq, prices.of_embedding(&own, it)))).collect();
        let mut work = Self {
            trace,
            id,
            own,
            costs,
            starting_turns: starting_turns(trace.session()),
            sums: Sums::default(),
            sums_by_turn: BTreeMap::new(),
        };
        work.add_up();
        work
    }

    /// The id of the object that the event at `seq` created.
    pub(super) fn id_of(&self, seq: Seq) -> String {
        format!("{}:{seq}", self.id)
    }

    /// The row of `turns` that work in this `thread` and `turn` counts for.
    pub(super) fn root_turn(&self, thread: ThreadId, turn: Option<TurnId>) -> Option<TurnId> {
        let turn = if self.is_sub_agent(thread) { self.starting_turns.get(&thread).copied() } else { turn };
        turn.filter(|turn| self.own.turns.contains_key(turn))
    }

    pub(super) fn is_sub_agent(&self, thread: ThreadId) -> bool {
        is_sub_agent(self.trace.session(), thread)
    }

    pub(super) fn cost(&self, seq: Seq) -> Option<&Cost> {
        self.costs.get(&seq)
    }

    /// `turn`, `approval`, `compaction` or `side`.
    pub(super) fn purpose(&self, inference: &Inference) -> &'static str {
        if self.own.side_purpose(inference).is_some() { "side" } else { inference.owner.purpose() }
    }

    fn add_up(&mut self) {
        let mut total = Sums::default();
        let mut by_turn = BTreeMap::<_, Sums>::new();
        let mut add = |turn: Option<TurnId>, change: &dyn Fn(&mut Sums)| {
            change(&mut total);
            turn.into_iter().for_each(|turn| change(by_turn.entry(turn).or_default()));
        };
        for inference in self.own.inferences.values() {
            let is_counted =
                self.own.side_purpose(inference).is_none() && !matches!(inference.owner, Owner::Compaction(_));
            add(self.root_turn(inference.thread, inference.turn), &|sums| {
                sums.inferences += u64::from(is_counted);
                inference
                    .usage
                    .zip(self.cost(inference.id.0))
                    .into_iter()
                    .for_each(|(usage, cost)| sums.add_usage(usage, cost));
            });
        }
        for (usage, cost) in self.own.embeddings.iter().filter_map(|it| it.usage.zip(self.cost(it.seq))) {
            add(None, &|sums| sums.add_usage(usage, cost));
        }
        for call in self.own.calls.values().filter(|call| call.kind != CallKind::CodeCell) {
            add(self.root_turn(call.thread, call.turn), &|sums| sums.tool_calls += 1);
        }
        self.sums = total;
        self.sums_by_turn = by_turn;
    }
}

/// The first thread is the root even if it names a parent, as a sub-agent without its parent's file does.
fn is_sub_agent(session: &Session, thread: ThreadId) -> bool {
    session.threads.get(&thread).is_some_and(|it| it.parent.is_some())
        && session.root().is_none_or(|it| it.id != thread)
}

fn starting_turns(session: &Session) -> BTreeMap<ThreadId, TurnId> {
    let mut turns = BTreeMap::new();
    // A parent starts before its children, so its own turn is known by then.
    for thread in session.threads.values().filter(|thread| is_sub_agent(session, thread.id)) {
        let Some(parent) = thread.parent else { continue };
        let spawn = thread.spawned_by.and_then(|call| session.calls.get(&call)).filter(|call| call.thread == parent);
        let turn = match is_sub_agent(session, parent) {
            true => turns.get(&parent).copied(),
            false => spawn.and_then(|call| call.turn).or_else(|| session.turn_at(parent, thread.id.0)),
        };
        turns.extend(turn.map(|turn| (thread.id, turn)));
    }
    turns
}

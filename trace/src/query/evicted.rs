//! Questions about a session whose old calls and inferences are not in memory.
//!
//! A [`View`] borrows its object. So such a session is asked about one object at a time, through a query that holds
//! that object and the few that it leads to. For a session that is held whole, these methods only look the object up.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use rollbook_core::reduce::{Spill, Sweep};

use super::{Query, View};
use crate::event::Requester;
use crate::{Approval, Call, CallId, Inference, InferenceId, Node, Session, Turn};

/// What the sweeps of one reading have taken out of a session.
#[derive(Default)]
pub(crate) struct Evicted {
    calls: Spill<Call>,
    inferences: Spill<Inference>,
    /// What goes back into the session at its end. A call or an inference is here if newer ones were evicted before it.
    turns: Vec<Turn>,
    approvals: Vec<Approval>,
    late_calls: Vec<Call>,
    late_inferences: Vec<Inference>,
}

impl Evicted {
    /// Keeps what `sweep` is about to clear from `session`.
    pub(crate) fn add(&mut self, session: &Session, sweep: &Sweep) {
        self.turns.extend(session.turns.values().filter(|it| sweep.evicts(it.id.0)).cloned());
        self.approvals.extend(session.approvals.values().filter(|it| sweep.evicts(it.call.0)).cloned());
        let calls = session.calls.values().filter(|it| sweep.evicts(it.id.0));
        self.late_calls.extend(self.calls.extend(calls.cloned().collect()));
        let inferences = session.inferences.values().filter(|it| sweep.evicts(it.id.0));
        self.late_inferences.extend(self.inferences.extend(inferences.cloned().collect()));
    }

    /// Gives `session`, which is over, all its objects but the calls and inferences that were spilled.
    pub(crate) fn restore(&mut self, session: &mut Session) {
        use std::mem::take;
        session.turns.append(&mut take(&mut self.turns).into_iter().map(|it| (it.id, it)).collect());
        session.approvals.extend(take(&mut self.approvals).into_iter().map(|it| (it.id, it)));
        session.calls.extend(take(&mut self.late_calls).into_iter().map(|it| (it.id, it)));
        session.inferences.extend(take(&mut self.late_inferences).into_iter().map(|it| (it.id, it)));
    }

    pub(super) fn has_spilled(&self) -> bool {
        !self.calls.ids().is_empty() || !self.inferences.ids().is_empty()
    }

    /// Fails if the temporary file has failed, and the answers so far may be wrong.
    pub(crate) fn require_whole(&self) -> io::Result<()> {
        self.calls.require_whole().and(self.inferences.require_whole())
    }
}

/// The spilled objects that one query can see.
#[derive(Default)]
pub(super) struct Loaded {
    pub(super) calls: BTreeMap<CallId, Arc<Call>>,
    /// The request behind them. Few questions need it, so it is read only when one does.
    inference: Option<(InferenceId, OnceLock<Option<Arc<Inference>>>)>,
}

impl Loaded {
    /// Loads the call `id`, and returns who asked for it.
    fn add_call(&mut self, id: CallId, evicted: &Evicted, session: &Session) -> Option<Requester> {
        self.calls.extend(evicted.calls.get(id.0).map(|call| (id, call)));
        self.calls.get(&id).map(Arc::as_ref).or(session.calls.get(&id)).map(|call| call.requester)
    }

    fn add_inference(&mut self, id: InferenceId) {
        self.inference = Some((id, OnceLock::new()));
    }

    pub(super) fn inference(&self, id: InferenceId, evicted: &Evicted) -> Option<&Inference> {
        let (_, inference) = self.inference.as_ref().filter(|(own, _)| *own == id)?;
        inference.get_or_init(|| evicted.inferences.get(id.0)).as_deref()
    }
}

impl Query<'_> {
    /// The ids of all its calls, in order.
    pub(crate) fn call_ids(&self) -> Vec<CallId> {
        let spilled = self.evicted.into_iter().flat_map(|it| it.calls.ids()).map(|seq| CallId(*seq));
        sorted(spilled.chain(self.session().calls.keys().copied()).collect())
    }

    /// The ids of all its inferences, in order.
    pub(crate) fn inference_ids(&self) -> Vec<InferenceId> {
        let spilled = self.evicted.into_iter().flat_map(|it| it.inferences.ids()).map(|seq| InferenceId(*seq));
        sorted(spilled.chain(self.session().inferences.keys().copied()).collect())
    }

    /// What `read` makes of the call's own fields.
    pub(crate) fn read_call<R>(&self, id: CallId, read: impl FnOnce(&Call) -> R) -> Option<R> {
        let spilled = self.evicted.and_then(|evicted| evicted.calls.get(id.0));
        spilled.as_deref().or(self.session().calls.get(&id)).map(read)
    }

    /// What `read` makes of the inference's own fields.
    pub(crate) fn read_inference<R>(&self, id: InferenceId, read: impl FnOnce(&Inference) -> R) -> Option<R> {
        let spilled = self.evicted.and_then(|evicted| evicted.inferences.get(id.0));
        spilled.as_deref().or(self.session().inferences.get(&id)).map(read)
    }

    /// What `ask` makes of the call, which can reach its owners and the calls in it.
    pub(crate) fn with_call<R>(&self, id: CallId, ask: impl FnOnce(View<'_, Call>) -> R) -> Option<R> {
        self.around(&Node::Call(id), |query| query.call(id).map(ask))
    }

    /// What `ask` makes of a query that can see `node`, and the objects that are one step from it.
    pub(crate) fn around<R>(&self, node: &Node, ask: impl FnOnce(&Query<'_>) -> R) -> R {
        let loaded = self.evicted.map(|evicted| self.load(node, evicted));
        let near = loaded.as_ref().map(|loaded| Query {
            loaded: Some(loaded),
            index: self.index.clone(),
            prices: self.prices.clone(),
            ..*self
        });
        ask(near.as_ref().unwrap_or(self))
    }

    fn load(&self, node: &Node, evicted: &Evicted) -> Loaded {
        let session = self.session();
        let mut loaded = Loaded::default();
        let (mut next, inner) = match node {
            Node::Call(id) => (Some(*id), self.index.nested.get(id).cloned()),
            Node::Approval(id) => (session.approvals.get(id).map(|approval| approval.call), None),
            Node::Thread(id) => (session.threads.get(id).and_then(|thread| thread.spawned_by), None),
            Node::Inference(id) => {
                loaded.add_inference(*id);
                (None, self.read_inference(*id, |inference| inference.calls.clone()))
            }
            _ => (None, None),
        };
        for id in inner.into_iter().flatten() {
            loaded.add_call(id, evicted, session);
        }
        while let Some(id) = next.take() {
            match loaded.add_call(id, evicted, session) {
                Some(Requester::CodeCell(cell)) if cell < id => next = Some(cell),
                Some(Requester::Model(inference)) => loaded.add_inference(inference),
                _ => {}
            }
        }
        loaded
    }
}

/// `ids` are two sorted runs, which this sort merges in one pass.
fn sorted<T: Ord>(mut ids: Vec<T>) -> Vec<T> {
    ids.sort();
    ids
}

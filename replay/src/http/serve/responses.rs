//! The responses that a server would give, for a writer that needs them where a session has only their items.

use rollbook_core::build;
use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::Route;
use rollbook_sources::yaml::Received;
use rollbook_trace::event::{Ending, Exchange};
use rollbook_trace::{Result, Seq, Trace};

use super::answer::{AfterBody, AnswerFormat};
use super::ids::IdMap;
use super::keys::Keys;
use super::recording::Recording;
use crate::diff::Normalisers;
use crate::http::request::{Members, with_route};

pub(in crate::http) struct RecordedResponses(Recording);

impl RecordedResponses {
    pub(in crate::http) fn of(trace: Trace) -> Result<Self> {
        let mut keys = Keys::new(Normalisers::default(), &trace);
        Ok(Self(Recording::load(trace, &mut keys)?))
    }

    /// The response to the request at `event`, had that been sent with this `body`.
    pub(in crate::http) fn to(&self, event: Seq, wire: Wire, route: Option<&Route>, body: &[u8]) -> Result<Received> {
        let at = self.0.expected.partition_point(|expected| expected.event < event);
        let readable = with_route(route, body);
        let format = Members::parse(wire, &readable).ok().map(|request| AnswerFormat::of(&request));
        let answer = self.0.answer(at, format.as_ref(), &IdMap::default(), None)?;
        let ending = match answer.then {
            AfterBody::Close => Ending::Closed,
            AfterBody::Break => Ending::Broken("the connection broke".into()),
            AfterBody::Hold if self.0.inference(at).is_some_and(|it| it.error.is_some()) => Ending::TimedOut,
            AfterBody::Hold => Ending::Cancelled,
        };
        let has_ended = self.0.inference(at).is_some_and(|inference| inference.life.end.is_some());
        let headers = answer.headers.into_iter().collect();
        let exchange = has_ended.then(|| build!(Exchange { status: answer.status, headers, ..Exchange::new(ending) }));
        Ok(Received { exchange, body: answer.body })
    }
}

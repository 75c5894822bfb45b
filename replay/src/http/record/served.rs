//! The proxy as a server uses it when it goes live. One session gets the answers that the server gave and those that the
//! provider gave, so that it replays from its start.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use rollbook_trace::event::Ending;

use super::exchange_writer::{Progress, WriterMessage};
use super::{Exchange, LOG_FAILED, Proxy, Route, Shared, Unrouted};
use crate::http::listener::refusal;
use crate::http::request::IncomingRequest;

pub(in crate::http) struct Recorder(Arc<Shared>);

impl Recorder {
    /// With a `parent`, the session is a fork of that one. No request may have reached the proxy yet.
    pub(in crate::http) fn of(proxy: &Proxy, parent: Option<&str>) -> Self {
        if let Some(parent) = parent {
            let _ = proxy.shared.to_writer.send(WriterMessage::ForkOf(parent.into()));
        }
        Self(proxy.shared.clone())
    }

    /// Says that a fork's own work starts with the next request to a model.
    pub(in crate::http) fn note_going_live(&self) {
        let _ = self.0.to_writer.send(WriterMessage::GoingLive);
    }

    /// Where `arrival` would go. Its path is then the one that a recording has.
    pub(in crate::http) fn route(&self, arrival: &mut IncomingRequest) -> Result<Route, Unrouted> {
        self.0.upstreams.route(arrival)
    }

    pub(in crate::http) async fn forward(&self, route: Result<Route, Unrouted>, arrival: IncomingRequest) -> Response {
        self.0.clone().forward_on(route, arrival).await
    }

    /// Logs `arrival` as a request to `host`, with the `answer` that it gets in that host's place.
    pub(in crate::http) async fn record(
        &self,
        arrival: IncomingRequest,
        host: &str,
        answer: impl Future<Output = Response>,
    ) -> Response {
        let wire = arrival.wire();
        let Some(mut exchange) = Exchange::begin(&self.0, arrival, host) else { return refusal(wire, 507, LOG_FAILED) };
        let (head, body) = answer.await.into_parts();
        exchange.report(Progress::Answered { status: head.status.as_u16(), headers: head.headers.clone() });
        if body.size_hint().exact().is_some() {
            let whole = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
            exchange.report(Progress::Chunk(whole.clone()));
            exchange.end(Ending::Closed);
            return Response::from_parts(head, whole.into());
        }
        let relayed = stream::unfold((body.into_data_stream(), exchange), |(mut chunks, mut exchange)| async move {
            let next = chunks.next().await;
            match &next {
                Some(Ok(chunk)) => _ = exchange.report(Progress::Chunk(chunk.clone())),
                Some(Err(cause)) => exchange.end(Ending::Broken(cause.to_string())),
                None => exchange.end(Ending::Closed),
            }
            Some((next?, (chunks, exchange)))
        });
        Response::from_parts(head, Body::from_stream(relayed))
    }
}

//! One address for many runs. A client that was made once keeps its base URL, while the server behind it changes.

use std::sync::{Arc, Mutex, PoisonError};

use axum::http::HeaderValue;
use axum::http::header::CONNECTION;

use super::listener::refusal;
use super::request::header;
use super::{Listener, Server};

/// Hands each request to the server that is connected when it arrives. With none, the request gets HTTP 400.
#[derive(Default)]
pub struct Switch(Arc<Mutex<Option<Server>>>);

impl Switch {
    /// Gives the requests from now on to `server`. Those that have arrived stay with their own.
    pub fn connect(&self, server: Option<Server>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = server;
    }

    /// Takes requests until the future is dropped.
    pub fn run(&self, listener: Listener) -> impl Future<Output = ()> + Send + use<> {
        let connected = self.0.clone();
        listener.run(move |arrival| {
            let server = connected.lock().unwrap_or_else(PoisonError::into_inner).clone();
            async move {
                // An async client may outlive its test's event loop, and would fail on a connection of that loop. Only
                // the SDKs of OpenAI and Anthropic say that they are not async.
                let may_keep_connection = header(&arrival.headers, "x-stainless-async") == Some("false");
                let mut response = match server {
                    Some(server) => server.respond(arrival).await,
                    None => refusal(arrival.wire(), 400, "no test with a recording is running, so nothing is served"),
                };
                if !may_keep_connection {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            }
        })
    }
}

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rollbook_core::wire::Wire;
use rollbook_replay::FakeProvider;
use rollbook_runtime::Outgoing;
use rollbook_tests::http;

/// A request as the server got it.
#[derive(Debug, Clone)]
pub(crate) struct Seen {
    /// Counted from 1.
    pub(crate) number: usize,
    pub(crate) path: String,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

/// The strict fake behind real HTTP on loopback. It answers on whichever wire the path names.
pub(crate) struct Server {
    pub(crate) port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    /// Answers each request with the script that `reply` makes for it.
    pub(crate) fn answering(reply: impl Fn(&Seen) -> String + Send + Sync + 'static) -> Self {
        let fake = FakeProvider::new(Default::default());
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = seen.clone();
        let port = http::listen(move |message, connection| {
            let path = message.subject().to_owned();
            let body = message.text();
            let wire = [Wire::Responses, Wire::Chat, Wire::Messages].into_iter().find(|it| path.contains(it.path()));
            let Some(request) = wire.and_then(|wire| Outgoing::parse(wire, body.clone())) else {
                return connection.hang_up();
            };
            let served = {
                let mut log = log.lock().unwrap();
                let seen = Seen { number: log.len() + 1, path, headers: message.headers, body };
                fake.extend(reply(&seen).parse().unwrap());
                log.push(seen);
                fake.answer(&request)
            };
            let headers: String = served.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            // A stream stalls by being one byte short.
            let status = served.status;
            let length = served.body.len() + usize::from(served.stalls);
            let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\n{headers}\r\n");
            connection.write((head + &served.body).as_bytes());
        });
        Self { port, seen }
    }

    /// Gives these replies in order.
    pub(crate) fn new(replies: &[&str]) -> Self {
        let replies: Vec<_> = replies.iter().map(|reply| reply.to_string()).collect();
        Self::answering(move |seen| replies.get(seen.number - 1).cloned().unwrap_or("http 400 no reply is left".into()))
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v1", self.port)
    }

    /// A config.toml that chooses this server. More keys of its provider may follow.
    pub(crate) fn config(&self, wire: &str) -> String {
        format!(
            "model = 'm'\nmodel_provider = 'local'\n[model_providers.local]\nbase_url = '{}'\nwire_api = '{wire}'\n",
            self.url()
        )
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

//! `rollbook test-server`: the process behind the pytest and vitest plugins. `docs/reference/test-server.md` has its
//! protocol.
//!
//! One process serves all the tests of a worker at one address, so that a test costs no start-up and a client that was
//! made before the test still reaches it.

mod protocol;
mod read_ahead;
mod saving;
mod summary;
mod test_run;

use std::collections::BTreeSet;
use std::io::BufRead;

use rollbook_replay::diff::Normalisers;
use rollbook_replay::http::{Listener, Proxy, RefusingProxy, Server, Switch};
use rollbook_sources::launch::DUMMY_KEY;
use serde_json::{Map, Value, json};

use self::protocol::{PROTOCOL, Problem, Reply, Request, Start, Variables};
use self::read_ahead::ReadAhead;
use self::test_run::TestRun;
use super::client::network::proxy_variables;
use super::client::vendors::VENDORS;
use crate::failure::{Failure, Result};
use crate::{App, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {}

pub(super) fn run(app: &mut App, _: &Arguments) -> Result<Status> {
    // The tests are being imported meanwhile, so the first of them need not wait for this.
    std::thread::spawn(Normalisers::default);
    let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::io::stdin().lock().split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    crate::agent::block_on(async {
        let listener = Listener::bind("127.0.0.1:0").await?;
        let offline = RefusingProxy::start_with(BTreeSet::new(), "the test's option to allow the network").await?;
        app.out.json(&greeting(&listener.origin(), &offline));
        let mut state = State { switch: Switch::default(), offline, test: None, next: None, forwarding: None };
        app.out.flush();
        tokio::spawn(state.switch.run(listener));
        while let Some(line) = lines.recv().await {
            let reply = match serde_json::from_slice(&line) {
                Ok(request) => state.take(request).await,
                Err(error) => Err(Failure::new(format!("the test server cannot take this request: {error}")).into()),
            };
            app.out.json(&reply.unwrap_or_else(|problem| json!({ "problem": problem })));
            app.out.flush();
        }
        Ok(Status::Holds)
    })
}

/// What a plugin must put in the environment of a test.
fn greeting(origin: &str, offline: &RefusingProxy) -> Value {
    let of_vendors = VENDORS.iter().flat_map(|it| it.url_variables.iter().map(|name| (*name, it.base_url(origin))));
    let urls: Map<_, _> = of_vendors
        .chain([("ROLLBOOK_BASE_URL", format!("{origin}/v1"))])
        .map(|(name, url)| (name.into(), url.into()))
        .collect();
    json!({
        "protocol": PROTOCOL,
        "urls": urls,
        "keys": VENDORS.map(|it| it.key_variables),
        "dummy_key": DUMMY_KEY,
        "offline": proxy_variables(offline, origin),
    })
}

struct State {
    switch: Switch,
    /// The proxy for the child processes of replayed tests.
    offline: RefusingProxy,
    test: Option<TestRun>,
    next: Option<ReadAhead>,
    /// The server for unmarked tests, with the variables that it was made for.
    forwarding: Option<(Variables, Server)>,
}

impl State {
    async fn take(&mut self, request: Request) -> Reply {
        let running =
            self.test.as_ref().ok_or_else(|| Problem::from(Failure::new("no test with a recording is running")));
        match request {
            Request::Forward { variables } => self.forward(variables),
            Request::Start(start) => self.start(start),
            Request::Retarget { variables } => match running?.start_if_unused().await? {
                Some(start) => self.start(Start { variables, ..start }),
                None => Ok(json!({})),
            },
            Request::Verdict { complete } => running?.verdict(complete).await.map(|()| json!({})),
            Request::Stopped { raised } => {
                running?.note_stop(!raised);
                Ok(json!({}))
            }
            Request::RaisedIn { function } => {
                running?.note_exception(&function);
                Ok(json!({}))
            }
            Request::ClosePorts { ports } => {
                self.offline.close_ports(ports);
                Ok(json!({}))
            }
            Request::Refused => Ok(json!({ "refused": self.offline.refused() })),
            Request::Summary => Ok(summary::of(&running?.so_far().await?)),
            Request::Check(rules) => summary::check(&running?.so_far().await?, &rules),
            Request::Finish { passed } => {
                self.switch.connect(None);
                match self.test.take() {
                    Some(test) => test.finish(passed).await,
                    None => Ok(json!({})),
                }
            }
        }
    }

    fn start(&mut self, start: Start) -> Reply {
        self.switch.connect(None);
        self.test = None;
        self.offline.clear_refused();
        let loaded = self.next.take().and_then(|next| next.server_for(&start));
        self.next = start.next.clone().and_then(ReadAhead::start);
        let test = self.test.insert(TestRun::start(start, loaded)?);
        self.switch.connect(Some(test.server.clone()));
        Ok(json!({ "live": test.is_live() }))
    }

    fn forward(&mut self, variables: Variables) -> Reply {
        self.switch.connect(None);
        self.test = None;
        let server = match self.forwarding.take().filter(|(known, _)| *known == variables) {
            Some((_, server)) => server,
            None => Server::forwarding(&Proxy::without_log(variables.upstreams()?)),
        };
        self.switch.connect(Some(server.clone()));
        self.forwarding = Some((variables, server));
        Ok(json!({}))
    }
}

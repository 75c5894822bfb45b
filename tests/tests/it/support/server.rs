use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rollbook_replay::FakeProvider;
use rollbook_runtime::Outgoing;
use rollbook_trace::wire::Wire;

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
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let shared = Arc::new((reply, FakeProvider::new(Default::default()), server.seen.clone()));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || serve(&stream, &shared.0, &shared.1, &shared.2));
            }
        });
        server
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

fn serve(
    mut stream: &TcpStream,
    reply: &dyn Fn(&Seen) -> String,
    fake: &FakeProvider,
    log: &Mutex<Vec<Seen>>,
) -> Option<()> {
    let mut reader = BufReader::new(stream);
    stream.set_nodelay(true).ok()?;
    loop {
        let lines: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let path = lines.first()?.split(' ').nth(1)?.to_owned();
        let headers: BTreeMap<_, _> = lines[1..]
            .iter()
            .filter_map(|line| line.split_once(": "))
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            .collect();
        let mut body = String::new();
        reader.by_ref().take(headers.get("content-length")?.parse().ok()?).read_to_string(&mut body).ok()?;
        let wire = [Wire::Responses, Wire::Chat, Wire::Messages].into_iter().find(|wire| path.contains(wire.path()))?;
        let request = Outgoing::parse(wire, body.clone())?;
        let served = {
            let mut log = log.lock().unwrap();
            let seen = Seen { number: log.len() + 1, path, headers, body };
            fake.extend(reply(&seen).parse().unwrap());
            log.push(seen);
            fake.answer(&request)
        };
        let headers: String = served.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!(
            "HTTP/1.1 {} X\r\ncontent-length: {}\r\n{headers}\r\n",
            served.status,
            served.body.len() + usize::from(served.stalls)
        );
        stream.write_all((head + &served.body).as_bytes()).ok()?;
    }
}

//! Just enough HTTP/1.1, on loopback, to be a client or an upstream whose every byte is chosen.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

/// Only there so that a failure does not hang.
const PATIENCE: Duration = Duration::from_secs(120);

/// A request or a response.
#[derive(Debug, Clone, Default)]
pub struct Message {
    /// Its first line.
    pub start: String,
    /// Its headers, with lower-case names.
    pub headers: BTreeMap<String, String>,
    /// As much of its body as arrived.
    pub body: Vec<u8>,
    /// Whether the body ended in good order.
    pub is_whole: bool,
}

impl Message {
    /// A response's status, or a request's target.
    pub fn subject(&self) -> &str {
        self.start.split(' ').nth(1).unwrap_or_default()
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

/// Either end of a connection. Writing to one whose other end has gone does nothing.
pub struct Connection(BufReader<TcpStream>);

/// The bytes of a request. `headers` are whole lines, and may name another host.
pub fn request(method: &str, target: &str, headers: &[&str], body: &[u8]) -> Vec<u8> {
    let host = if headers.iter().any(|line| line.starts_with("host:")) { "" } else { "host: 127.0.0.1\r\n" };
    let lines: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    [format!("{method} {target} HTTP/1.1\r\n{host}{lines}content-length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

/// Answers each request on a new loopback port, and returns that port.
pub fn listen(answer: impl Fn(Message, &mut Connection) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let answer = Arc::new(answer);
    let port = listener.local_addr().expect("an address").port();
    std::thread::spawn(move || {
        for (stream, answer) in listener.incoming().flatten().zip(std::iter::repeat(answer)) {
            std::thread::spawn(move || {
                let mut connection = Connection::new(stream);
                while let Some(request) = connection.receive() {
                    answer(request, &mut connection);
                }
            });
        }
    });
    port
}

impl Connection {
    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).and_then(|()| stream.set_read_timeout(Some(PATIENCE))).expect("a socket");
        Self(BufReader::with_capacity(64 << 10, stream))
    }

    /// Connects to a port on loopback.
    pub fn open(port: u16) -> Self {
        Self::new(TcpStream::connect(("127.0.0.1", port)).expect("a server"))
    }

    /// Writes these bytes.
    pub fn write(&mut self, bytes: &[u8]) -> &mut Self {
        let _ = self.0.get_ref().write_all(bytes);
        self
    }

    /// Writes a whole response.
    pub fn respond(&mut self, status: u16, headers: &[&str], body: &[u8]) {
        let lines: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        self.write(
            &[format!("HTTP/1.1 {status} X\r\n{lines}content-length: {}\r\n\r\n", body.len()).as_bytes(), body]
                .concat(),
        );
    }

    /// Starts a response whose body comes in chunks.
    pub fn start_stream(&mut self) -> &mut Self {
        self.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    }

    /// Writes one of those. An empty one is the last.
    pub fn write_chunk(&mut self, bytes: &[u8]) -> &mut Self {
        self.write(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
    }

    /// Ends the connection, wherever it is.
    pub fn hang_up(&mut self) {
        let _ = self.0.get_ref().shutdown(Shutdown::Both);
    }

    fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).ok()?;
        line.strip_suffix("\r\n").map(Into::into)
    }

    /// The next message, without its body.
    pub fn head(&mut self) -> Option<Message> {
        let mut message = Message { start: self.line()?, ..Message::default() };
        while let Some((name, value)) = self.line()?.split_once(':') {
            message.headers.insert(name.to_lowercase(), value.trim().into());
        }
        Some(message)
    }

    /// The next chunk of a body. The last is empty, and `None` means that the connection broke.
    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        let mut chunk = vec![0; usize::from_str_radix(&self.line()?, 16).ok()?];
        self.0.read_exact(&mut chunk).ok()?;
        self.line().map(|_| chunk)
    }

    /// Adds the rest of its body to `message`.
    pub fn rest(&mut self, mut message: Message) -> Message {
        if message.headers.contains_key("transfer-encoding") {
            while !message.is_whole
                && let Some(chunk) = self.chunk()
            {
                message.is_whole = chunk.is_empty();
                message.body.extend(chunk);
            }
        } else {
            let length = message.headers.get("content-length").and_then(|it| it.parse().ok()).unwrap_or(0);
            let _ = self.0.by_ref().take(length).read_to_end(&mut message.body);
            message.is_whole = message.body.len() as u64 == length;
        }
        message
    }

    /// The next message, with its body.
    pub fn receive(&mut self) -> Option<Message> {
        self.head().map(|head| self.rest(head))
    }
}

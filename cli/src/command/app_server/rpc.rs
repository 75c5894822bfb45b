//! JSON-RPC, one message a line. Whatever a client sends becomes a request, a response or an error to send back.

use std::io::{BufRead, Read};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::failure::Failure;

/// Room for several images of the largest size.
const MAX_MESSAGE_BYTES: u64 = 128 << 20;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

pub(super) enum Message {
    Request(Request),
    /// The client's answer to one of the server's requests; `None` if it is an error.
    Response {
        id: u64,
        result: Option<Value>,
    },
    Invalid {
        id: Value,
        error: RpcError,
    },
}

pub(super) struct Request {
    pub(super) id: Value,
    pub(super) method: String,
    /// As text, since the order of an output schema's properties matters.
    params: Option<Box<RawValue>>,
    /// Whether it has the member `jsonrpc`, which Codex leaves out.
    pub(super) is_versioned: bool,
}

impl Request {
    /// Parses the parameters. Members that `T` does not have are ignored.
    pub(super) fn params<T: DeserializeOwned>(&self) -> Result<T, RpcError> {
        let text = self.params.as_deref().map_or("{}", RawValue::get);
        if !text.starts_with('{') {
            return Err(RpcError::params("params must be an object"));
        }
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| {
            let message = error.to_string();
            RpcError::params(message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
        })
    }
}

/// A JSON-RPC error.
pub(super) struct RpcError {
    code: i32,
    pub(super) message: String,
}

impl RpcError {
    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self { code: INVALID_REQUEST, message: message.into() }
    }

    pub(super) fn params(message: impl Into<String>) -> Self {
        Self { code: INVALID_PARAMS, message: message.into() }
    }

    pub(super) fn no_method(method: &str) -> Self {
        Self { code: METHOD_NOT_FOUND, message: format!("there is no method `{method}`") }
    }

    pub(super) fn not_loaded(thread: &str) -> Self {
        Self::invalid(format!("the thread {thread} is not loaded; send thread/resume first"))
    }
}

impl<E: Into<Failure>> From<E> for RpcError {
    fn from(error: E) -> Self {
        Self::invalid(error.into().to_string())
    }
}

/// Gives each message in `input` to `receive`, until the input ends or `receive` returns false.
pub(super) fn read(mut input: impl BufRead, mut receive: impl FnMut(Message) -> bool) {
    loop {
        let mut line = Vec::new();
        let message = match input.by_ref().take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) | Err(_) => return,
            Ok(length) if length as u64 == MAX_MESSAGE_BYTES && !line.ends_with(b"\n") => {
                let _ = input.skip_until(b'\n');
                Some(Message::Invalid { id: Value::Null, error: RpcError::invalid("the message is over 128 MiB") })
            }
            Ok(_) => parse(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii()),
        };
        if message.is_some_and(|message| !receive(message)) {
            return;
        }
    }
}

/// Returns `None` for a blank line or a notification, since the server acts on neither.
fn parse(line: &[u8]) -> Option<Message> {
    #[derive(Deserialize)]
    struct Envelope {
        jsonrpc: Option<Value>,
        id: Option<Value>,
        method: Option<Value>,
        params: Option<Box<RawValue>>,
        #[serde(default, deserialize_with = "present")]
        result: Option<Value>,
        error: Option<Value>,
    }
    fn present<'de, D: serde::Deserializer<'de>>(member: D) -> Result<Option<Value>, D::Error> {
        Value::deserialize(member).map(Some)
    }
    let invalid =
        |id, code, message: &str| Some(Message::Invalid { id, error: RpcError { code, message: message.into() } });
    let Envelope { jsonrpc, id, method, params, result, error } = match serde_json::from_slice(line) {
        _ if line.is_empty() => return None,
        Err(error) if !error.is_data() => return invalid(Value::Null, PARSE_ERROR, &format!("not JSON: {error}")),
        Ok(envelope) if line.starts_with(b"{") => envelope,
        _ => return invalid(Value::Null, INVALID_REQUEST, "a message must be one JSON object"),
    };
    match (id, method) {
        (None, Some(Value::String(_))) => None,
        (Some(id @ (Value::String(_) | Value::Number(_))), Some(Value::String(method))) => {
            Some(Message::Request(Request { id, method, params, is_versioned: jsonrpc.is_some() }))
        }
        (_, Some(Value::String(_))) => invalid(Value::Null, INVALID_REQUEST, "an id must be a string or a number"),
        (id, None) if result.is_some() || error.is_some() => {
            Some(Message::Response { id: id?.as_u64()?, result: result.filter(|_| error.is_none()) })
        }
        (id, _) => invalid(id.unwrap_or_default(), INVALID_REQUEST, "a request needs a method, which is a string"),
    }
}

/// The sending half of the connection to the client.
pub(super) struct Client {
    outgoing: Sender<Value>,
    /// The client's capabilities, and whether its messages have the member `jsonrpc`.
    handshake: OnceLock<(Capabilities, bool)>,
    requests: AtomicU64,
}

impl Client {
    pub(super) fn new(outgoing: Sender<Value>) -> Self {
        Self { outgoing, handshake: OnceLock::new(), requests: AtomicU64::new(0) }
    }

    pub(super) fn initialize(&self, capabilities: Capabilities, is_versioned: bool) -> Result<(), RpcError> {
        self.handshake.set((capabilities, is_versioned)).map_err(|_| RpcError::invalid("Already initialized"))
    }

    pub(super) fn is_initialized(&self) -> bool {
        self.handshake.get().is_some()
    }

    /// Codex counts the model's questions as experimental, so only a client that opts in can be expected to answer.
    pub(super) fn takes_questions(&self) -> bool {
        self.handshake.get().is_some_and(|(capabilities, _)| capabilities.experimental_api == Some(true))
    }

    fn send(&self, mut message: Value) {
        if let Some((_, true)) = self.handshake.get() {
            message["jsonrpc"] = json!("2.0");
        }
        let _ = self.outgoing.send(message);
    }

    pub(super) fn reply(&self, id: &Value, result: Result<Value, RpcError>) {
        self.send(match result {
            Ok(result) => json!({"id": id, "result": result}),
            Err(RpcError { code, message }) => json!({"id": id, "error": {"code": code, "message": message}}),
        });
    }

    pub(super) fn notify(&self, method: &str, params: Value) {
        let muted =
            self.handshake.get().and_then(|(capabilities, _)| capabilities.opt_out_notification_methods.as_ref());
        if !muted.into_iter().flatten().any(|muted| muted == method) {
            self.send(json!({"method": method, "params": params}));
        }
    }

    /// Sends a request, and returns its id.
    pub(super) fn request(&self, method: &str, params: Value) -> u64 {
        let id = self.requests.fetch_add(1, Ordering::Relaxed);
        self.send(json!({"id": id, "method": method, "params": params}));
        id
    }
}

/// What a client says in `initialize` that it can handle.
#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Capabilities {
    pub(super) experimental_api: Option<bool>,
    pub(super) opt_out_notification_methods: Option<Vec<String>>,
}

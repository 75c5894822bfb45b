//! One request and its response, in the forms that VCR.py has written for its several HTTP clients.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rollbook_core::secret::names_a_credential;
use serde_json::Value;

use super::cassette::{BINARY, interactions};
use crate::form::Compression;

/// The most that one body may unpack to.
const MAX_BODY_BYTES: u64 = 256 << 20;
/// Those of HTTP and of WebDAV.
const METHODS: &str =
    "GET POST PUT PATCH DELETE HEAD OPTIONS CONNECT TRACE QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT";
const BROTLI_BUFFER_BYTES: usize = 4 << 10;
/// A shorter value is a stand-in for a credential, and may be an ordinary word.
const MIN_CREDENTIAL_BYTES: usize = 16;

pub(super) struct Interaction {
    pub(super) method: String,
    pub(super) host: String,
    /// The path and the query, with `*` for each credential.
    pub(super) target: String,
    pub(super) request: Side,
    pub(super) status: u16,
    pub(super) response: Side,
}

pub(super) struct Side {
    /// With names in lower case.
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Vec<u8>,
    /// The `Content-Encoding` that `body` is still in, because it could not be undone.
    pub(super) encoding: Option<String>,
}

/// The host with its port, and the path with its query.
pub(super) fn split_url(url: &str) -> (&str, &str) {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (authority, target) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (authority.rsplit('@').next().unwrap_or_default(), target)
}

impl Interaction {
    pub(super) fn of(interaction: &Value) -> Result<Self, String> {
        let request = &interaction["request"];
        let response = &interaction["response"];
        let (host, target) = split_url(request["uri"].as_str().ok_or("has no `uri`")?);
        let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
        let status = [&response["status"]["code"], &response["status_code"]].into_iter().find_map(number);
        let status = status.and_then(|status| u16::try_from(status).ok()).filter(|it| (100..600).contains(it));
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut credentials = Vec::new();
        let shown = query.split('&').map(|pair| {
            match pair.split_once('=').filter(|(name, _)| names_a_credential(name.as_bytes())) {
                Some((name, value)) => {
                    credentials.push(value.to_owned());
                    format!("{name}=*")
                }
                None => pair.to_owned(),
            }
        });
        let mut read = Self {
            method: method(request)?,
            host: host.into(),
            target: if query.is_empty() {
                path.into()
            } else {
                format!("{path}?{}", shown.collect::<Vec<_>>().join("&"))
            },
            request: Side::of(request)?,
            status: status.ok_or("has no response with a `status`")?,
            response: Side::of(response)?,
        };
        let sent = read.request.headers.iter().filter(|(name, _)| names_a_credential(name.as_bytes()));
        credentials.extend(sent.filter_map(|(_, value)| value.rsplit(' ').next()).map(str::to_owned));
        // A provider may quote the key that it refuses.
        for credential in credentials.iter().filter(|it| it.len() >= MIN_CREDENTIAL_BYTES) {
            [&mut read.request.body, &mut read.response.body].into_iter().for_each(|body| mask(body, credential));
        }
        Ok(read)
    }
}

/// A request with any other method would pass for one that asks nothing of a model.
fn method(request: &Value) -> Result<String, String> {
    let written = request["method"].as_str().ok_or("has no `method`")?;
    let known = METHODS.split(' ').find(|method| method.eq_ignore_ascii_case(written.trim()));
    known.map(Into::into).ok_or_else(|| format!("has the `method` `{written:.20}`, which is none of HTTP's"))
}

/// Each value of each header in the text of a cassette, as `name: value`.
pub(super) fn all_headers(cassette: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for interaction in interactions(cassette).into_iter().filter_map(|(_, interaction)| interaction.ok()) {
        let sides = ["request", "response"].iter().filter_map(|side| interaction[side]["headers"].as_object());
        for (name, values) in sides.flatten() {
            let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
            lines.extend(values.iter().filter_map(Value::as_str).map(|value| format!("{name}: {value}")));
        }
    }
    lines
}

fn mask(body: &mut [u8], credential: &str) {
    for at in memchr::memmem::find_iter(body, credential).collect::<Vec<_>>() {
        body[at..at + credential.len()].fill(b'*');
    }
}

impl Side {
    fn of(side: &Value) -> Result<Self, String> {
        let header = |(name, values): (&String, &Value)| {
            let value = if values.is_array() { &values[0] } else { values };
            Some((name.to_ascii_lowercase(), String::from_utf8_lossy(&bytes(value).ok()?).into_owned()))
        };
        let headers: Vec<_> = side["headers"].as_object().into_iter().flatten().filter_map(header).collect();
        // pydantic-ai's serializer writes a JSON body as YAML.
        let parsed = side.get("parsed_body").map(|body| body.to_string().into_bytes());
        let stored = [&side["body"]["string"], &side["content"], &side["body"]].into_iter().find(|it| !it.is_null());
        let body = parsed.map_or_else(|| stored.map_or(Ok(Vec::new()), bytes), Ok)?;
        let named = headers.iter().find(|(name, _)| name == "content-encoding").map(|(_, it)| it.to_ascii_lowercase());
        // Some clients' bodies were stored unpacked, with the header left as it was.
        let encoding = named.filter(|_| std::str::from_utf8(&body).is_err());
        let mut unpacked = Vec::new();
        let decoder: Box<dyn Read> = match (Compression::of(&body), encoding.as_deref()) {
            (Some(Compression::Gzip), Some(_)) => Box::new(flate2::read::MultiGzDecoder::new(&body[..])),
            (Some(Compression::Zstd), Some(_)) => Box::new(zstd::Decoder::new(&body[..]).map_err(|it| it.to_string())?),
            (None, Some("deflate")) => Box::new(flate2::read::ZlibDecoder::new(&body[..])),
            (_, Some("br")) => Box::new(brotli_decompressor::Decompressor::new(&body[..], BROTLI_BUFFER_BYTES)),
            _ => return Ok(Self { headers, body: body.clone(), encoding }),
        };
        match decoder.take(MAX_BODY_BYTES + 1).read_to_end(&mut unpacked) {
            Ok(len) if len as u64 <= MAX_BODY_BYTES => Ok(Self { headers, body: unpacked, encoding: None }),
            Ok(_) => Err(format!("has a body that unpacks to more than {} MiB", MAX_BODY_BYTES >> 20)),
            Err(error) => Err(format!("has a body that cannot be unpacked ({error})")),
        }
    }
}

/// The bytes of a body or a header. aiohttp's JSON requests are stored as the objects that they were made from.
fn bytes(value: &Value) -> Result<Vec<u8>, String> {
    match (value, value[BINARY].as_str()) {
        (_, Some(encoded)) => BASE64_STANDARD
            .decode(encoded.split_whitespace().collect::<String>())
            .map_err(|error| format!("has a `!!binary` that is not Base64 ({error})")),
        (Value::String(text), _) => Ok(text.clone().into_bytes()),
        _ if value.get("string").is_some_and(Value::is_null) => Ok(Vec::new()),
        _ => Ok(value.to_string().into_bytes()),
    }
}

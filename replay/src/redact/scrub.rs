//! Masking content without harming the JSON that carries it.
//!
//! | Content | What is masked |
//! | --- | --- |
//! | Data: an output, a call's arguments | Anything. If it is JSON, each string and number by itself |
//! | Protocol: an item, a request, a line of an agent's file | Its strings, as data, but for ids, words and images |

use std::ops::Range;
use std::sync::LazyLock;

use rollbook_core::json::TokenKind;
use rollbook_core::secret::{Finder, Masker, Unescaped, names_a_credential};
use rollbook_sources::AGENTS;

use super::outline::{Outline, Token, is_document};

/// Keys whose values tie a protocol's records together, or are its own words. So are those that have one of `ID_ENDINGS`.
const PROTOCOL_KEYS: [&str; 20] = [
    "id",
    "uuid",
    "type",
    "subtype",
    "object",
    "role",
    "name",
    "namespace",
    "status",
    "stop_reason",
    "finish_reason",
    "code",
    "timestamp",
    "version",
    "cli_version",
    "media_type",
    "prompt_cache_key",
    "encrypted_content",
    "signature",
    "wire",
];
const ID_ENDINGS: [&str; 6] = ["_id", "-id", "Id", "ID", "Uuid", "_ids"];
/// Keys of objects that a model or a tool filled in, where `id` and `name` may hold anything.
static DATA_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let common = ["input", "arguments", "tool_input", "tool_response", "structuredContent", "stored", "env"];
    AGENTS.iter().flat_map(|agent| agent.layout.vocabulary.tool_data).copied().chain(common).collect()
});
/// Signs of a secret that only two members together give away, as in `{"name": "PASSWORD", "value": …}`, a JSON web key, and `["--token", …]`.
const SPANNING_MEMBERS: [&str; 4] = ["\"value\"", "\"Value\"", "\"kty\"", "\"--"];
/// JSON inside more strings than this is taken as text.
const MAX_DEPTH: usize = 4;
/// A longer value is not looked at together with its key.
const MEMBER_BYTES: usize = 16 << 10;
/// Less base64 than this is no image.
const MIN_IMAGE_BYTES: usize = 512;

pub(super) struct Scrubber {
    pub(super) masker: Masker,
    /// During an audit nothing is masked, and this gets the kind of the first known secret that is still there.
    audit: Option<Option<&'static str>>,
    depth: usize,
    has_own_patterns: bool,
}

impl Scrubber {
    pub(super) fn new(finder: Finder) -> Self {
        Self { has_own_patterns: finder.has_own_patterns(), masker: Masker::new(finder), audit: None, depth: 0 }
    }

    /// The kind of a known secret in what `look` would mask, if there is one.
    pub(super) fn audit(&mut self, look: impl FnOnce(&mut Self)) -> Option<&'static str> {
        self.audit = Some(None);
        look(self);
        self.audit.take().flatten()
    }

    pub(super) fn text(&mut self, text: &mut [u8]) -> bool {
        let Some(left) = &mut self.audit else { return self.masker.mask(text) };
        *left = left.or_else(|| self.masker.remnant(text));
        false
    }

    pub(super) fn data(&mut self, bytes: &mut [u8]) -> bool {
        if self.depth >= MAX_DEPTH || !is_document(bytes) {
            return self.text(bytes);
        }
        // Here it takes two members to give a secret away. Once it is known, the walk finds it by itself.
        if SPANNING_MEMBERS.iter().any(|key| memchr::memmem::find(bytes, key.as_bytes()).is_some()) {
            self.text(&mut bytes.to_vec());
        }
        self.walk(bytes, true)
    }

    pub(super) fn protocol(&mut self, bytes: &mut [u8]) -> bool {
        if is_document(bytes) { self.fragment(bytes) } else { self.text(bytes) }
    }

    /// Protocol JSON that need not be whole.
    pub(super) fn fragment(&mut self, json: &mut [u8]) -> bool {
        self.walk(json, false)
    }

    fn walk(&mut self, json: &mut [u8], is_data: bool) -> bool {
        let outline = Outline::of(json);
        self.learn_keys_in_lists(json, &outline);
        let mut holds_data = vec![is_data];
        for place in &outline.objects[1..] {
            // A request's `input` is a list of items, and a call's is an object.
            let opens = !place.listed && DATA_KEYS.iter().any(|key| json[place.key.clone()] == *key.as_bytes());
            holds_data.push(opens || holds_data[place.object]);
        }
        // Keys go last, since a value is judged by its key.
        let (keys, values): (Vec<_>, Vec<_>) = outline.tokens.iter().partition(|token| token.kind == TokenKind::Key);
        let mut changed = false;
        self.depth += 1;
        for token @ Token { kind, range, place } in values.into_iter().chain(keys) {
            let key = &json[place.key.clone()];
            let value = &json[range.clone()];
            let is_data = holds_data[place.object];
            changed |= match kind {
                TokenKind::Key if !is_data && is_identifier(value) && !Finder::is_token(value) => false,
                TokenKind::Key => self.text(&mut json[range.clone()]),
                TokenKind::String if is_image(key, value) || (!is_data && is_protocol_value(key, value)) => false,
                TokenKind::String => self.string(&mut json[range.clone()]) | self.member(json, token),
                TokenKind::Bare if is_data && value.iter().all(u8::is_ascii_digit) => self.number(json, token),
                _ => false,
            };
        }
        self.depth -= 1;
        changed
    }

    /// A file or a diff may be a list of lines, and only together do they show a private key. Once the key is known, the
    /// walk finds each of its lines by itself.
    fn learn_keys_in_lists(&mut self, json: &[u8], outline: &Outline) {
        let has_key = |text: &[u8]| memchr::memmem::find(text, b"PRIVATE KEY").is_some();
        if !has_key(json) {
            return;
        }
        let is_line = |token: &Token| token.kind == TokenKind::String && token.place.listed;
        for list in outline.tokens.chunk_by(|a, b| is_line(a) && is_line(b)).filter(|list| list.len() > 1) {
            let lines: Vec<_> = list.iter().map(|token| &json[token.range.clone()]).collect();
            let is_diff = lines.iter().all(|line| line.first().is_some_and(|sign| b" +-\\".contains(sign)));
            let lines: Vec<_> = lines.iter().map(|line| &line[usize::from(is_diff)..]).collect();
            let mut text = lines.join(&b'\n');
            if has_key(&text) {
                self.text(&mut text);
            }
        }
    }

    fn string(&mut self, escaped: &mut [u8]) -> bool {
        if !escaped.contains(&b'\\') {
            return self.text(escaped);
        }
        let plain = Unescaped::new(escaped);
        let mut content = plain.text().to_vec();
        let changed = self.data(&mut content);
        if changed {
            plain.write_back(&content, escaped);
        }
        changed
    }

    fn number(&mut self, json: &mut [u8], token: &Token) -> bool {
        let changed = self.text(&mut json[token.range.clone()]) || self.member(json, token);
        // Part of a longer match may have letters for a mask.
        json[token.range.clone()].iter_mut().filter(|byte| !byte.is_ascii_digit()).for_each(|byte| *byte = b'9');
        changed
    }

    /// Masks a value that only its key gives away, as in `"password": "…"`.
    fn member(&mut self, json: &mut [u8], Token { range, place, .. }: &Token) -> bool {
        let member: Range<usize> = place.key.start.saturating_sub(1)..json.len().min(range.end + 1);
        if place.listed || place.key.is_empty() || range.is_empty() || member.len() > MEMBER_BYTES {
            return false;
        }
        // Most members have a key that says nothing, and their value has been searched already.
        if !self.has_own_patterns && !names_a_credential(&json[place.key.clone()]) {
            return false;
        }
        let mut masked = json[member.clone()].to_vec();
        self.text(&mut masked);
        let value = &masked[range.start - member.start..range.end - member.start];
        // A pattern may take the letter of an escape for text.
        let is_sound = || serde_json::from_slice::<String>(&[b"\"", value, b"\""].concat()).is_ok();
        let changed = *value != json[range.clone()] && is_sound();
        if changed {
            json[range.clone()].copy_from_slice(value);
        }
        changed
    }
}

fn is_identifier(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

fn is_base64(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=\\".contains(byte))
}

/// A pattern would match somewhere in an image by chance, and break it.
fn is_image(key: &[u8], value: &[u8]) -> bool {
    is_image_url(value) || (matches!(key, b"data" | b"base64") && value.len() > MIN_IMAGE_BYTES && is_base64(value))
}

pub(super) fn is_image_url(text: &[u8]) -> bool {
    let content = text.strip_prefix(b"data:image").and_then(|rest| rest.splitn(2, |byte| *byte == b',').nth(1));
    content.is_some_and(is_base64)
}

/// Whether `value` is an id or a word of the protocol, by its key and its form.
pub(super) fn is_protocol_value(key: &[u8], value: &[u8]) -> bool {
    let is_opaque = matches!(key, b"encrypted_content" | b"signature");
    let fits = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.:+=|".contains(byte) || (is_opaque && *byte == b'/');
    let is_named = PROTOCOL_KEYS.iter().any(|name| key == name.as_bytes())
        || ID_ENDINGS.iter().any(|ending| key.ends_with(ending.as_bytes()));
    is_named && value.iter().all(fits) && !Finder::is_token(value)
}

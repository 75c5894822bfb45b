//! What makes a provider refuse an item, whatever surrounds it.

use std::sync::LazyLock;

use base64::Engine;
use memchr::memmem::Finder;

use crate::event::ItemKind;
use crate::items::kind_of;
use crate::json::{self, Object};

/// Providers take tool names of up to this many characters.
const NAME_CHARS: usize = 128;

fn legal_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// `name` with whatever a provider would refuse in it replaced.
pub(super) fn legal_name(name: &str) -> String {
    let name: String = name.chars().take(NAME_CHARS).map(|c| if legal_in_name(c) { c } else { '_' }).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}

/// Whether JSON text surely has no surrogate and no image, so that only a tool's name could make it [`unsendable`].
pub fn is_plain(json: &[u8]) -> bool {
    static FINDERS: LazyLock<[Finder<'_>; 2]> = LazyLock::new(|| [r"\u", "image"].map(Finder::new));
    let [escape, image] = &*FINDERS;
    // Any letter of `image_url` may be spelled as an escape.
    let is_harmless = |digits: &[u8]| !matches!(digits, [b'd' | b'D', ..] | [b'0', b'0', b'5'..=b'7', ..]);
    let is_prose = |rest: &[u8]| !rest.starts_with(b"\"") && !rest.starts_with(b"_url");
    escape.find_iter(json).all(|at| is_harmless(&json[at + escape.needle().len()..]))
        && image.find_iter(json).all(|at| is_prose(&json[at + image.needle().len()..]))
}

/// Whether `call` is an object with a `name` that providers take.
pub fn has_legal_name(call: &[u8]) -> bool {
    Object::parse(call).and_then(|call| call.str("name")).is_some_and(|name| legal_name(&name) == name)
}

/// Why a provider would refuse this Responses item: a lone surrogate, an illegal tool name or a broken data URL.
pub fn unsendable(json: &[u8]) -> Option<String> {
    if let Some(at) = json::lone_surrogates(json).first() {
        return Some(format!("it holds {}, half of a surrogate pair", String::from_utf8_lossy(&json[*at..at + 6])));
    }
    let Some(item) = Object::parse(json) else { return Some("it is not a JSON object".into()) };
    if let (ItemKind::Call(_), Some(name)) = (kind_of(&item), item.str("name"))
        && legal_name(&name) != name
    {
        return Some(format!("the tool name {name:?} is not 1 to {NAME_CHARS} letters, digits, `_` and `-`"));
    }
    let parts = ["content", "output"].into_iter().flat_map(|key| item.array(key)).filter_map(Object::of);
    parts.filter_map(|part| part.str("image_url")).find_map(|url| {
        let data = url.strip_prefix("data:")?.split_once(";base64,").map(|(_, data)| data);
        let whole =
            data.is_some_and(|data| !data.is_empty() && base64::engine::general_purpose::STANDARD.decode(data).is_ok());
        (!whole).then(|| "an image's data URL is not valid base64".into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unsendable_item_is_not_plain_however_it_is_spelled() {
        let parts = [
            r#""text":"\ud800""#,
            r#""text":"\uDC00""#,
            r#""image_url":"data:,""#,
            r#""\u0069mage_url":"data:,""#,
            r#""image\u005Furl":"data:,""#,
            r#""image_\u0075rl":"data:,""#,
        ];
        for item in parts.map(|part| format!(r#"{{"content":[{{{part}}}]}}"#)) {
            assert!(unsendable(item.as_bytes()).is_some() && !is_plain(item.as_bytes()), "{item}");
        }
        assert!(is_plain(br#"{"content":[{"text":"an image, \u001b[0m"}]}"#));
    }
}

//! What makes a provider refuse an item, whatever surrounds it.

use base64::Engine;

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

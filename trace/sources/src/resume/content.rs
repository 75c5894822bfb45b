//! The changes inside one piece: a call, a result, some reasoning, or a block of a message.

use rollbook_core::Digest;
use rollbook_core::fault::Fault;
use rollbook_core::image::{Header, MAX_BASE64_BYTES, MAX_SIDE, MAX_SIDE_AMONG_MANY, split_data_url};
use rollbook_core::items::{image_url, input_of};
use rollbook_core::json::{self, Object, quote};
use rollbook_core::wire::legal_name;
use rollbook_core::wire::refusal::{MAX_KEY_CHARS, id_prefix};

use super::{Resumer, Side, set};

/// Scales the image in a data URL down to what every provider takes, or says why it cannot.
pub type FitImage = fn(&str) -> Result<String, String>;

/// What becomes of a piece or a block, and what the list of changes says of that.
pub(super) struct Changed {
    /// `None` if it is dropped.
    pub(super) text: Option<String>,
    pub(super) action: &'static str,
}

fn changed(text: String, action: &'static str) -> Option<Changed> {
    Some(Changed { text: Some(text), action })
}

fn dropped(action: &'static str) -> Option<Changed> {
    Some(Changed { text: None, action })
}

/// `piece` without `fault`, or `None` if it does not have it.
pub(super) fn mend(resumer: &Resumer, fit: FitImage, fault: Fault, piece: &str) -> Option<Changed> {
    let object = Object::parse(piece.as_bytes())?;
    let mend_one = |text, object: &Object<'_>| match fault {
        Fault::BrokenImage
        | Fault::MislabelledImage
        | Fault::OversizedImage
        | Fault::LargeAmongMany
        | Fault::TooManyImages => mend_image(fit, fault, text, object),
        _ => mend_block(resumer, fault, text, object),
    };
    mend_one(piece, &object).or_else(|| {
        let key = ["content", "output"].into_iter().find(|key| !object.array(key).is_empty())?;
        let mut action = None;
        let mut blocks = Vec::new();
        for (text, block) in json::objects(object.get(key)?) {
            let changed = mend_one(text, &block);
            action = changed.as_ref().map(|it| it.action).or(action);
            blocks.extend(changed.map_or_else(|| Some(text.to_owned()), |it| it.text));
        }
        changed(object.with(key, Some(&format!("[{}]", blocks.join(",")))), action?)
    })
}

fn mend_block(resumer: &Resumer, fault: Fault, text: &str, block: &Object<'_>) -> Option<Changed> {
    let kind = block.str("type").unwrap_or_default();
    let is_reasoning = matches!(&*kind, "thinking" | "redacted_thinking" | "reasoning");
    match fault {
        Fault::IllegalName => {
            resumer.format.side(block).filter(|(side, _)| *side == Side::Call)?;
            let name = block.str("name").unwrap_or_default();
            let legal = Some(legal_name(&name)).filter(|legal| *legal != name)?;
            changed(set(text, &["name"], &quote(&legal)), "gave the tool a legal name")
        }
        Fault::RefusedReasoning => is_reasoning.then(|| dropped("dropped the reasoning"))?,
        _ if !resumer.finds(block, fault) => None,
        _ if is_reasoning => dropped("dropped the reasoning"),
        Fault::EmptyText | Fault::BlankText => dropped("dropped the block of text that says nothing"),
        Fault::FalsePdf => changed(note(block, "a document that was not a PDF"), "put a note in place of the document"),
        Fault::WrongItemId => {
            let prefix = id_prefix(&block.str("type").unwrap_or("message".into()));
            let id = prefix.map(|prefix| quote(&new_id(prefix, text)));
            changed(block.with("id", id.as_deref()), "gave the item an id of its own type")
        }
        Fault::LongArguments => {
            let key = ["arguments", "input"].into_iter().find(|key| block.get(key).is_some())?;
            let arguments = format!(r#"{{"note":{}}}"#, quote(&removed("arguments that were too long")));
            changed(block.with(key, Some(&quote(&arguments))), "put a note in place of the arguments")
        }
        Fault::LongKey => {
            let arguments = Object::of(input_of(block)?)?;
            let shortened = |key: &str| quote(&key.chars().take(MAX_KEY_CHARS).collect::<String>());
            let members = Vec::from_iter(arguments.members().map(|(key, value)| format!("{}:{value}", shortened(key))));
            changed(block.with("arguments", Some(&format!("{{{}}}", members.join(",")))), "shortened the key")
        }
        _ => None,
    }
}

/// The Responses item `piece` without its id, if that `is_repeated`. Reasoning is bound to its id, and so goes whole.
pub(super) fn without_id(piece: &str, is_repeated: impl FnOnce(String) -> bool) -> Option<Changed> {
    let item = Object::parse(piece.as_bytes())?;
    is_repeated(item.string("id")?).then_some(())?;
    if item.str("type").is_some_and(|kind| kind == "reasoning") {
        return dropped("dropped the reasoning");
    }
    changed(item.with("id", None), "took the repeated id off the item")
}

fn mend_image(fit: FitImage, fault: Fault, text: &str, block: &Object<'_>) -> Option<Changed> {
    let url = image_url(block).or_else(|| block.string("image_url"))?;
    let replaced = |what| changed(note(block, what), "put a note in place of the image");
    if fault == Fault::TooManyImages {
        return replaced("an image, to keep the conversation within the provider's limits");
    }
    url.starts_with("data:").then_some(())?;
    let (label, stored) = split_data_url(&url).unwrap_or_default();
    // A tool may give a whole data URL where only the data belongs.
    let data = split_data_url(stored).map_or(stored, |(_, data)| data);
    let Some(Header { media_type, longest_side }) = Header::from_base64(data) else {
        return replaced("an image that could not be read");
    };
    let max_side = if fault == Fault::LargeAmongMany { MAX_SIDE_AMONG_MANY } else { MAX_SIDE };
    let must_scale = matches!(fault, Fault::OversizedImage | Fault::LargeAmongMany);
    if must_scale && (longest_side > max_side || data.len() > MAX_BASE64_BYTES) {
        let fitted = fit(&format!("data:{media_type};base64,{data}")).unwrap_or_default();
        let Some((media_type, data)) = split_data_url(&fitted) else { return replaced("an image that was too large") };
        return changed(with_image(text, block, media_type, data), "scaled the image down");
    }
    let is_wrong = !must_scale && (label != media_type || data != stored);
    is_wrong.then(|| changed(with_image(text, block, media_type, data), "labelled the image as what it is"))?
}

/// An image's block with another image, in the shape that the block has.
fn with_image(text: &str, block: &Object<'_>, media_type: &str, data: &str) -> String {
    if block.get("image_url").is_some() {
        set(text, &["image_url"], &quote(&format!("data:{media_type};base64,{data}")))
    } else if block.get("source").is_some() {
        set(&set(text, &["source", "media_type"], &quote(media_type)), &["source", "data"], &quote(data))
    } else {
        set(&set(text, &["mimeType"], &quote(media_type)), &["data"], &quote(data))
    }
}

/// A block of text that can stand where `block` stood.
fn note(block: &Object<'_>, what: &str) -> String {
    let kind = if block.get("image_url").is_some() { "input_text" } else { "text" };
    format!(r#"{{"type":"{kind}","text":{}}}"#, quote(&removed(what)))
}

fn removed(what: &str) -> String {
    format!("[A repair removed {what}.]")
}

/// An id that every provider takes. The same `seed` gives the same id, so that a dry run lists what a real one does.
pub(super) fn new_id(prefix: &str, seed: &str) -> String {
    let hash = Digest::of(seed.as_bytes()).to_string();
    format!("{prefix}_{}", &hash[hash.len() - 24..])
}

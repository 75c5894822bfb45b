//! The JSON scanner, against `serde_json`.

use rollbook_core::json::{self as source, Object, Raw};

/// The input is JSON, or is not.
pub(super) fn scan(input: &[u8]) -> bool {
    let text = std::str::from_utf8(input).ok();
    assert_eq!(source::utf8(input), text);
    let value = Raw::parse(input);
    assert_eq!(value, text.and_then(|text| serde_json::from_str(text).ok()));
    let expected = text.and_then(|text| serde_json::from_str::<Object<'_>>(text).ok());
    assert_eq!(Object::parse(input).as_ref().map(members), expected.as_ref().map(members));

    if let Some(mut opened) = text.and_then(|text| Object::parse_opening(text, &["payload"])) {
        let expected = expected.expect("the scanner took what is no object");
        assert_eq!(members(&opened), members(&expected));
        assert_eq!(members(&opened.take("payload")), members(&expected.object("payload")));
    }
    value.inspect(|value| descend(*value, 8)).is_some()
}

fn members<'a>(object: &Object<'a>) -> Vec<(String, Raw<'a>)> {
    object.members().map(|(key, value)| (key.into(), value)).collect()
}

fn descend(value: Raw<'_>, depth: u8) {
    let json = value.get();
    let mended = source::mend_surrogates(json);
    assert_eq!(source::string(value).map(String::from), serde_json::from_str(&mended).ok());

    let mut inner = source::array(value);
    assert_eq!(inner, serde_json::from_str::<Vec<Raw<'_>>>(json).unwrap_or_default());
    let objects = inner.iter().filter_map(|element| Some((element.get(), members(&Object::of(*element)?))));
    assert!(source::objects(value).map(|(text, object)| (text, members(&object))).eq(objects));

    let object = Object::of(value);
    assert_eq!(object.as_ref().map(members), serde_json::from_str(json).ok().as_ref().map(members));
    if let Some(object) = object {
        let mut others = members(&object);
        let without = object.with("type", None);
        inner.extend(others.iter().map(|(_, value)| *value));
        others.retain(|(key, _)| key != "type");
        assert_eq!(members(&serde_json::from_str(&without).unwrap()), others);
    }
    inner.into_iter().filter(|_| depth > 0).for_each(|value| descend(value, depth - 1));
}

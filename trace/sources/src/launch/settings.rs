//! Reading agents' settings in JSON, and writing changed copies of them.

use std::io;
use std::path::Path;

use rollbook_core::os;
use rollbook_core::text::read_text;
use serde_json::{Map, Value};

pub(crate) type JsonObject = Map<String, Value>;

/// Parses JSON that may have comments and trailing commas, or be empty.
pub(crate) fn parse_settings(mut text: String) -> serde_json::Result<JsonObject> {
    json_strip_comments::strip(&mut text).map_err(serde_json::Error::io)?;
    if text.trim().is_empty() { Ok(JsonObject::new()) } else { serde_json::from_str(&text) }
}

/// The settings in a JSON file. A file that is absent or broken has none.
pub(crate) fn read_settings(path: impl AsRef<Path>) -> JsonObject {
    parse_settings(read_text(path.as_ref()).unwrap_or_default()).unwrap_or_default()
}

pub(crate) fn write_settings(path: &Path, settings: JsonObject) -> io::Result<()> {
    std::fs::write(path, Value::Object(settings).to_string())
}

/// A copy of the object under `name`, or an empty one.
pub(crate) fn section(settings: &JsonObject, name: &str) -> JsonObject {
    settings.get(name).and_then(Value::as_object).cloned().unwrap_or_default()
}

/// The object at the end of `path`. It is made where there is none.
pub(crate) fn section_mut<'a>(settings: &'a mut JsonObject, path: &[&str]) -> &'a mut JsonObject {
    path.iter().fold(settings, |parent, name| {
        let child = parent.entry(*name).or_insert(Value::Null);
        if !child.is_object() {
            *child = JsonObject::new().into();
        }
        child.as_object_mut().expect("it was just made an object")
    })
}

/// The text at the end of `path`, unless it is blank.
pub(crate) fn text_at(settings: &JsonObject, path: &[&str]) -> Option<String> {
    let (first, rest) = path.split_first()?;
    let value = rest.iter().try_fold(settings.get(*first)?, |parent, name| parent.get(name))?;
    value.as_str().filter(|text| !text.trim().is_empty()).map(Into::into)
}

/// Lays `upper` over `lower`. Objects are merged, and any other value replaces the one below it.
pub(crate) fn merge(mut lower: JsonObject, upper: JsonObject) -> JsonObject {
    for (name, value) in upper {
        let merged = match (lower.remove(&name), value) {
            (Some(Value::Object(below)), Value::Object(above)) => merge(below, above).into(),
            (_, value) => value,
        };
        lower.insert(name, merged);
    }
    lower
}

/// Fills the folder `copy` with links to the entries of `own`, other than `except`.
pub(crate) fn link_entries(own: &Path, copy: &Path, except: &[&str]) -> io::Result<()> {
    std::fs::create_dir_all(copy)?;
    let is_linked = |entry: &std::fs::DirEntry| except.iter().all(|name| entry.file_name() != *name);
    for entry in own.read_dir().into_iter().flatten().flatten().filter(is_linked) {
        os::link_to(&entry.path(), &copy.join(entry.file_name()))?;
    }
    Ok(())
}

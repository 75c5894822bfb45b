//! TOML from several places, merged key by key, with each value's origin.

use std::collections::BTreeMap;
use std::path::Path;

use toml::{Table, Value};

use super::{ConfigError, Result};

/// The table whose entries add up across layers, where those of any other replace each other.
pub(super) const HOOKS_TABLE: &str = "hooks";

/// The path of table names that leads to a value. A name may itself contain dots, as a model's name does.
pub type Key = Vec<String>;

pub(super) struct Entry {
    pub(super) value: Value,
    pub(super) origin: String,
}

impl Entry {
    /// The error for a value of `key` that is not `wanted`. It does not quote the value, which may be a credential.
    pub(super) fn must_be(&self, key: &[String], wanted: &str) -> ConfigError {
        ConfigError::new(format!("the setting `{}` must be {wanted}", dotted(key))).within(&self.origin)
    }
}

#[derive(Default)]
pub(super) struct Layers {
    entries: BTreeMap<Key, Entry>,
    /// Hooks are kept in a list, because a layer adds to the earlier layers' hooks and never replaces them.
    hooks: Vec<(Key, Entry)>,
}

impl Layers {
    pub(super) fn add(&mut self, table: Table, origin: &str) {
        leaves(table).into_iter().for_each(|(key, value)| self.set(key, value, origin));
    }

    pub(super) fn set(&mut self, key: impl IntoIterator<Item = impl Into<String>>, value: Value, origin: &str) {
        let key: Key = key.into_iter().map(Into::into).collect();
        let entry = Entry { value, origin: origin.to_owned() };
        if key[0] == HOOKS_TABLE {
            self.hooks.push((key, entry));
        } else {
            self.entries.insert(key, entry);
        }
    }

    pub(super) fn hooks(&self) -> &[(Key, Entry)] {
        &self.hooks
    }

    pub(super) fn get(&self, key: &[&str]) -> Option<&Entry> {
        self.entries.get(&key.iter().copied().map(str::to_owned).collect::<Key>())
    }

    pub(super) fn text(&self, key: &[&str]) -> Option<&str> {
        self.get(key)?.value.as_str()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries.iter()
    }

    /// The entries whose key starts with `table`.
    pub(super) fn table<'a>(&'a self, table: &str) -> impl Iterator<Item = (&'a Key, &'a Entry)> {
        self.iter().filter(move |(key, _)| key[0] == table)
    }

    /// The entries below `prefix`, with the rest of their keys.
    pub(super) fn below<'a>(&'a self, prefix: &[&str]) -> impl Iterator<Item = (&'a [String], &'a Entry)> {
        self.iter()
            .filter(move |(key, _)| key.len() > prefix.len() && key.iter().zip(prefix).all(|(a, b)| a == b))
            .map(move |(key, entry)| (&key[prefix.len()..], entry))
    }

    /// The strings at or below any of `fields`, in every member of `table`.
    pub(super) fn texts(&self, table: &str, fields: &[&str]) -> Vec<String> {
        self.below(&[table])
            .filter(|(rest, _)| rest.get(1).is_some_and(|field| fields.contains(&field.as_str())))
            .filter_map(|(_, entry)| Some(entry.value.as_str()?.to_owned()))
            .collect()
    }
}

/// Every value in `table` that is not itself a table with entries.
pub(super) fn leaves(table: Table) -> Vec<(Key, Value)> {
    let mut found = Vec::new();
    for (name, value) in table {
        match value {
            Value::Table(inner) if !inner.is_empty() => {
                let prefixed = |(rest, value)| ([vec![name.clone()], rest].concat(), value);
                found.extend(leaves(inner).into_iter().map(prefixed));
            }
            value => found.push((vec![name], value)),
        }
    }
    found
}

/// The parts of a key, as string slices that a pattern can match.
pub(super) fn parts(key: &[String]) -> Vec<&str> {
    key.iter().map(String::as_str).collect()
}

/// A key as it is written in TOML.
pub(super) fn dotted(key: &[String]) -> String {
    let bare = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    key.iter().map(|name| if bare(name) { name.clone() } else { format!("{name:?}") }).collect::<Vec<_>>().join(".")
}

/// The keys that `-c KEY=VALUE` sets. A value that is not TOML is a string.
pub fn parse_override(text: &str) -> Result<Vec<(Key, Value)>> {
    let unusable = || {
        ConfigError::new(format!("`-c {text}` is not KEY=VALUE"))
            .hint("write, for example, -c model_reasoning_effort=high")
    };
    let (key, value) = text.split_once('=').ok_or_else(unusable)?;
    let parse = |value: &str| format!("{key} = {value}").parse::<Table>().ok();
    // A version such as 5.5 is a model's name, not a number.
    let as_toml = parse(value).filter(|_| key.trim() != "model" || value.starts_with(['"', '\'']));
    as_toml.or_else(|| parse(&Value::from(value).to_string())).map(leaves).ok_or_else(unusable)
}

/// The content of a file that the user wrote, however it was saved.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    rollbook_core::text::read_text(path).map_err(|cause| ConfigError::io("read", path, &cause))
}

/// A TOML file, or `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<Table>> {
    // A folder or a broken link is an error and not a missing file, since the intended settings may hold a guard.
    let is_broken = path.is_dir() || (path.is_symlink() && !path.exists());
    if !path.is_file() && !is_broken {
        return Ok(None);
    }
    let text = read_text(path)?;
    text.parse().map(Some).map_err(|error: toml::de::Error| {
        // The parser's own message quotes the line, which may hold a key.
        let line = error.span().and_then(|span| text.get(..span.start)).map_or(1, |before| before.split('\n').count());
        ConfigError::new(format!("{}, line {line}: {}", path.display(), error.message())).hint("the file must be TOML")
    })
}

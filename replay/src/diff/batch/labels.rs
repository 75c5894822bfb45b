//! A file that says which runs passed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

/// The members of a JSON line that may name a run, and those that may hold its verdict.
const NAMES: [&str; 6] = ["session", "path", "file", "id", "task", "key"];
const VERDICTS: [&str; 5] = ["pass", "passed", "resolved", "reward", "label"];

/// Verdicts by name, from lines of `NAME,VERDICT` (or with a tab), one JSON object, or JSON Lines.
#[derive(Debug, Clone, Default)]
pub struct Labels(HashMap<String, bool>);

/// Why a labels file could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {reason}", path.display())]
pub struct LabelsError {
    path: PathBuf,
    reason: String,
}

impl Labels {
    /// Reads a file of labels.
    ///
    /// # Errors
    /// If it cannot be read, has no label, or has a line that is none or that contradicts another.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, LabelsError> {
        let failed = |reason| LabelsError { path: path.as_ref().into(), reason };
        let text = rollbook_core::text::read_text(path.as_ref()).map_err(|cause| failed(cause.to_string()))?;
        let labels = Self::parse(&text).map_err(failed)?;
        if labels.0.is_empty() { Err(failed("it has no labels".into())) } else { Ok(labels) }
    }

    /// The verdict on the first of `names` that has one.
    pub fn get(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<bool> {
        names.into_iter().find_map(|name| self.0.get(name.as_ref().trim_start_matches("./")).copied())
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut labels = Self::default();
        if let Some(all) = serde_json::from_str(text).ok().filter(|all| record(all).is_none()) {
            return all.iter().try_for_each(|(name, word)| labels.add(name, &plain(word))).map(|()| labels);
        }
        for (at, line) in text.lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let cell = |cell: &str| cell.trim().trim_matches('"').to_owned();
            let entry = match serde_json::from_str(line) {
                Ok(members) => record(&members),
                Err(_) => line.rsplit_once([',', '\t']).map(|(name, word)| (cell(name), cell(word))),
            };
            let added = entry.ok_or("write `NAME,pass` or `NAME,fail`".into()).and_then(|(name, word)| {
                let is_heading = at == 0 && NAMES.contains(&name.to_lowercase().as_str());
                if is_heading || (at == 0 && verdict(&word).is_none() && !line.starts_with('{')) {
                    Ok(())
                } else {
                    labels.add(&name, &word)
                }
            });
            added.map_err(|reason| format!("line {}: {reason}", at + 1))?;
        }
        Ok(labels)
    }

    fn add(&mut self, name: &str, word: &str) -> Result<(), String> {
        let passed =
            verdict(word).ok_or(format!("`{word}` is no verdict; write pass or fail, true or false, or 1 or 0"))?;
        match self.0.insert(name.trim_start_matches("./").to_owned(), passed) {
            Some(earlier) if earlier != passed => Err(format!("`{name}` both passes and fails")),
            _ => Ok(()),
        }
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn record(members: &Map<String, Value>) -> Option<(String, String)> {
    let first = |keys: &[&str]| keys.iter().find_map(|key| members.get(*key)).map(plain);
    first(&NAMES).zip(first(&VERDICTS))
}

fn verdict(word: &str) -> Option<bool> {
    match word.to_lowercase().as_str() {
        "pass" | "passed" | "true" | "yes" | "1" | "1.0" => Some(true),
        "fail" | "failed" | "false" | "no" | "0" | "0.0" => Some(false),
        _ => None,
    }
}

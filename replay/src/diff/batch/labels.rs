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
    /// If it cannot be read, has no label, or has a line that is not a label or that contradicts another.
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
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                labels.add_line(line, number == 1).map_err(|reason| format!("line {number}: {reason}"))?;
            }
        }
        Ok(labels)
    }

    fn add_line(&mut self, line: &str, is_first: bool) -> Result<(), String> {
        let entry = serde_json::from_str(line).map_or_else(|_| row(line), |members| record(&members));
        let (name, word) = entry.ok_or("write `NAME,pass` or `NAME,fail`")?;
        let is_heading =
            NAMES.contains(&name.to_lowercase().as_str()) || (verdict(&word).is_none() && !line.starts_with('{'));
        if is_first && is_heading { Ok(()) } else { self.add(&name, &word) }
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

/// The name and the verdict in a line of CSV or TSV. The verdict is the last cell, so a name may hold unquoted commas.
fn row(line: &str) -> Option<(String, String)> {
    let (name, word) = line.rsplit_once([',', '\t'])?;
    Some((unquote(name), word.trim().trim_matches('"').into()))
}

/// The text of a cell. In a quoted cell, `""` stands for one quote.
fn unquote(cell: &str) -> String {
    let cell = cell.trim();
    let parsed = cell.starts_with('"').then(|| csv::Reader::from_reader(cell.as_bytes()).headers().cloned());
    match parsed {
        Some(Ok(cells)) if cells.len() == 1 => cells[0].to_owned(),
        _ => cell.to_owned(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_commas_and_quotes() {
        let text = "\"Say \"\"hi\"\", twice\",\"pass\"\none, two,fail\nSay \"bye\"\t1";
        let labels = Labels::parse(text).unwrap();
        let verdicts = ["Say \"hi\", twice", "one, two", "Say \"bye\""].map(|name| labels.get([name]));
        assert_eq!(verdicts, [Some(true), Some(false), Some(true)]);
    }
}

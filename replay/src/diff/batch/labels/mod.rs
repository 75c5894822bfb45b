//! A file that says which runs passed.

mod json;
mod table;
mod words;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

/// Verdicts by name, from a table as a spreadsheet saves it, or from JSON.
#[derive(Debug, Clone, Default)]
pub struct Labels {
    path: PathBuf,
    by_name: BTreeMap<String, Label>,
    /// The rows that were taken for a title or a header. One that names a run is a label that cannot be read.
    passed_over: Vec<Row>,
}

#[derive(Debug, Clone, Copy)]
struct Label {
    passed: bool,
    line: usize,
}

/// A name and what should be its verdict, as they are written.
#[derive(Debug, Clone)]
struct Row {
    line: usize,
    name: String,
    word: String,
}

/// A label that names no run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UnmatchedLabel {
    /// The labels file.
    pub file: String,
    /// The label's line, from 1.
    pub line: usize,
    /// The name that no run has.
    pub name: String,
}

/// What a labels file says of some runs.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdicts {
    /// Whether each run passed; `None` if it has no label.
    pub passed: Vec<Option<bool>>,
    /// The labels that name none of the runs, in the file's order.
    pub unmatched: Vec<UnmatchedLabel>,
}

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
    /// If it cannot be read, has no label, leaves open which column has the verdicts, or has a row that is not a label
    /// or that contradicts another.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, LabelsError> {
        let failed = |reason| LabelsError { path: path.as_ref().into(), reason };
        let text = rollbook_core::text::read_text(path.as_ref()).map_err(|cause| failed(cause.to_string()))?;
        Ok(Self { path: path.as_ref().into(), ..Self::parse(&text).map_err(failed)? })
    }

    /// The verdict on the first of `names` that has one, spelt exactly so.
    pub fn get(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<bool> {
        names.into_iter().find_map(|name| Some(self.by_name.get(plain(name.as_ref()))?.passed))
    }

    /// Judges runs, each of which is given as the names that it goes by, the most specific first. A label that no run
    /// has exactly also applies to a name in another letter case or Unicode form, or with `/` for `\`.
    ///
    /// # Errors
    /// If a row without a verdict names a run, or two spellings of a name contradict each other.
    pub fn judge(&self, runs: &[&[String]]) -> Result<Verdicts, LabelsError> {
        let failed = |reason| LabelsError { path: self.path.clone(), reason };
        let exact: HashSet<_> = runs.iter().copied().flatten().map(|name| plain(name)).collect();
        let loose: HashSet<_> = exact.iter().map(|name| folded(name)).collect();
        if let Some(row) = self.passed_over.iter().find(|row| loose.contains(&folded(&row.name))) {
            return Err(failed(row.no_verdict()));
        }
        let names_a_run = |row: &&Row| {
            let label =
                row.name.rsplit_once([',', ';', '|', '\t', ' ']).filter(|(_, word)| words::verdict(word).is_some());
            label.is_some_and(|(name, _)| loose.contains(&folded(name.trim())))
        };
        if let Some(Row { line, .. }) = self.passed_over.iter().find(names_a_run) {
            return Err(failed(format!(
                "line {line}: it has another delimiter than the rows below it; use one for all"
            )));
        }
        let mut respelt = HashMap::new();
        let mut unmatched = Vec::new();
        for (name, label) in self.by_name.iter().filter(|(name, _)| !exact.contains(name.as_str())) {
            if loose.contains(&folded(name)) {
                label.agrees_with(*respelt.entry(folded(name)).or_insert(*label), name).map_err(failed)?;
            } else {
                let file = self.path.display().to_string();
                unmatched.push(UnmatchedLabel { file, line: label.line, name: name.clone() });
            }
        }
        unmatched.sort_by_key(|label| label.line);
        let label_of = |name: &String| self.by_name.get(plain(name)).or_else(|| respelt.get(&folded(name)));
        let passed = runs.iter().map(|names| Some(names.iter().find_map(label_of)?.passed)).collect();
        Ok(Verdicts { passed, unmatched })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (rows, passed_over) =
            if json::looks_like(text) { (json::rows(text)?, Vec::new()) } else { table::rows(text)? };
        let mut labels = Self { passed_over, ..Self::default() };
        rows.into_iter().try_for_each(|row| labels.add(&row))?;
        if labels.by_name.is_empty() { Err("it has no labels".into()) } else { Ok(labels) }
    }

    fn add(&mut self, row: &Row) -> Result<(), String> {
        if row.name.is_empty() {
            return Err(format!("line {}: the row has no name; say which run it is for, or remove it", row.line));
        }
        let label = Label { passed: words::verdict(&row.word).ok_or_else(|| row.no_verdict())?, line: row.line };
        label.agrees_with(*self.by_name.entry(plain(&row.name).to_owned()).or_insert(label), &row.name)
    }
}

impl Label {
    fn agrees_with(self, other: Self, name: &str) -> Result<(), String> {
        if self.passed == other.passed {
            return Ok(());
        }
        Err(format!("line {}: `{name}` both passes and fails; line {} has the other verdict", self.line, other.line))
    }
}

impl Row {
    fn no_verdict(&self) -> String {
        let problem = match self.word.as_str() {
            "" => format!("`{}` has no verdict", self.name),
            word => format!("`{word}` is no verdict"),
        };
        format!("line {}: {problem}; write pass or fail, true or false, or 1 or 0", self.line)
    }
}

fn plain(name: &str) -> &str {
    name.trim_start_matches("./")
}

fn folded(name: &str) -> String {
    plain(&name.replace('\\', "/")).nfc().collect::<String>().to_lowercase()
}

#[cfg(test)]
mod tests;

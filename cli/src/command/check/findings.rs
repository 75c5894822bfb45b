//! What the text keeps of each rule's findings: their counts, and those that it may show.

use std::collections::HashSet;
use std::path::PathBuf;

use rollbook_report::text::objects::finding_place;
use rollbook_report::text::one_line;
use rollbook_trace::{Finding, Severity};
use serde::{Deserialize, Serialize};

use super::spool::Spool;
use crate::failure::{Failure, Result};

/// How many findings of a rule are shown without `--all`.
pub(super) const MAX_SHOWN: usize = 3;

/// A finding as the text shows it.
#[derive(Serialize, Deserialize)]
pub(super) struct Shown {
    pub(super) is_error: bool,
    pub(super) message: String,
    pub(super) place: String,
    pub(super) advice: String,
}

impl Shown {
    fn of(finding: &Finding<String>) -> Self {
        Self {
            is_error: finding.severity == Severity::Error,
            message: one_line(&finding.message),
            place: finding_place(finding),
            advice: one_line(&finding.advice),
        }
    }
}

/// The findings of one rule.
#[derive(Default)]
pub(super) struct RuleFindings {
    errors: OfSeverity,
    warnings: OfSeverity,
}

#[derive(Default)]
struct OfSeverity {
    count: usize,
    /// Without `--all`: the first finding in each of the first few files, and the first few others.
    sample: Vec<(PathBuf, Shown)>,
    files: usize,
    /// With `--all`: every finding, as a line of JSON.
    all: Option<Spool>,
}

impl OfSeverity {
    fn offer(&mut self, finding: &Finding<String>) {
        // A warning's file counts as a repeat if an error that is shown has it, so more files are kept than are shown.
        if self.files == 2 * MAX_SHOWN {
            return;
        }
        let is_new = self.sample.iter().all(|(file, _)| *file != finding.file);
        if is_new || self.sample.len() - self.files < MAX_SHOWN {
            self.files += usize::from(is_new);
            self.sample.push((finding.file.clone(), Shown::of(finding)));
        }
    }
}

impl RuleFindings {
    pub(super) fn add(&mut self, finding: &Finding<String>, keeps_all: bool) -> Result<()> {
        let kept = if finding.severity == Severity::Error { &mut self.errors } else { &mut self.warnings };
        kept.count += 1;
        if keeps_all {
            let line = serde_json::to_string(&Shown::of(finding)).map_err(Failure::new)?;
            return kept.all.get_or_insert_default().add_line(&line);
        }
        kept.offer(finding);
        Ok(())
    }

    pub(super) fn count(&self, severity: Severity) -> usize {
        if severity == Severity::Error { self.errors.count } else { self.warnings.count }
    }

    pub(super) fn total(&self) -> usize {
        self.errors.count + self.warnings.count
    }

    /// Gives `show` the findings to show, errors first. Only the counts are left.
    pub(super) fn drain(&mut self, show: &mut dyn FnMut(Shown)) -> Result<()> {
        for spool in [self.errors.all.take(), self.warnings.all.take()].into_iter().flatten() {
            for line in spool.into_lines()? {
                show(serde_json::from_str(&line?).map_err(Failure::new)?);
            }
        }
        let has_more = self.total() > MAX_SHOWN;
        // One finding from each of several sessions tells more than several from the first.
        let mut seen = HashSet::new();
        let sample = self.errors.sample.drain(..).chain(self.warnings.sample.drain(..));
        let mut ranked: Vec<_> = sample.map(|(file, shown)| (!seen.insert(file) && has_more, shown)).collect();
        ranked.sort_by_key(|(is_repeat, shown)| (!shown.is_error, *is_repeat));
        ranked.into_iter().take(MAX_SHOWN).for_each(|(_, shown)| show(shown));
        Ok(())
    }
}

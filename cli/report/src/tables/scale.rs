//! Holding back rows until it is known what their scores mean.
//!
//! A score of 1 is a pass only if no score is above 1, and the last session of an export may be the one to show that.

use std::io::{self, BufReader, BufWriter, Seek};

use tempfile::SpooledTempFile;

use super::column::Value;

/// Rows that take more than this wait in a temporary file.
const MEMORY_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct HeldRows {
    /// The cells of each session from the first that has an assumed verdict on, so that the order is kept.
    file: Option<BufWriter<SpooledTempFile>>,
    has_other_scale: bool,
}

impl HeldRows {
    /// Takes the `cells` of one session, and gives them back if they need not wait.
    pub(super) fn add(&mut self, cells: Vec<Value>, shows_other_scale: bool) -> io::Result<Vec<Value>> {
        self.has_other_scale |= shows_other_scale;
        if self.file.is_none() && !cells.iter().any(|cell| matches!(cell, Value::AssumedVerdict(_))) {
            return Ok(cells);
        }
        let file = self.file.get_or_insert_with(|| BufWriter::new(SpooledTempFile::new(MEMORY_BYTES)));
        serde_json::to_writer(file, &cells)?;
        Ok(Vec::new())
    }

    /// Gives `take` the cells that have waited, a session at a time.
    pub(super) fn release(self, take: &mut dyn FnMut(Vec<Value>) -> io::Result<()>) -> io::Result<()> {
        let Some(file) = self.file else { return Ok(()) };
        let mut file = file.into_inner()?;
        file.rewind()?;
        let settled =
            |cell| if self.has_other_scale && matches!(cell, Value::AssumedVerdict(_)) { Value::Null } else { cell };
        let mut sessions = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter::<Vec<Value>>();
        sessions.try_for_each(|cells| take(cells?.into_iter().map(settled).collect()))
    }
}

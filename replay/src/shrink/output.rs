//! Putting the result in its place: all of it or none, and over nothing.

use std::path::{Path, PathBuf};

use rollbook_trace::internal::folder_of;

use rollbook_trace::{Finding, Trace};

use super::case::{Case, Doing, Part};
use super::oracle::Likeness;
use super::{Error, Result, Shrinker, Size};

/// Finds out before the search whether its result could be written. An empty folder may be taken.
pub(super) fn check(output: &Path) -> Result<()> {
    let is_empty_folder = output.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if output.symlink_metadata().is_ok_and(|present| !(present.is_dir() && is_empty_folder)) {
        return Err(Error::Exists(output.to_owned()));
    }
    draft(output).map(drop)
}

fn draft(output: &Path) -> Result<tempfile::TempDir> {
    let draft = tempfile::Builder::new().prefix(".draft-").tempdir_in(folder_of(output));
    draft.map_err(|error| error.kind().into()).doing("write", output)
}

pub(super) fn bytes(files: &[impl AsRef<Path>]) -> u64 {
    files.iter().filter_map(|file| file.as_ref().metadata().ok()).map(|metadata| metadata.len()).sum()
}

pub(super) fn source_bytes(trace: &Trace) -> u64 {
    if trace.intact_bytes() > 0 { trace.intact_bytes() } else { bytes(&trace.files()) }
}

impl Shrinker<'_> {
    /// Writes the case to `output`, and gives its size and its finding there.
    pub(super) fn publish(&mut self, output: &Path) -> Result<(Size, Option<Finding<String>>)> {
        (self.is_stopped, self.may_stop) = (false, false);
        let wants_folder = output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/");
        // Some formats take an id or their very kind from the file's name. If that matters, it keeps its name.
        let is_file = match (self.case.parts.as_slice(), output.file_name()) {
            ([_], _) if wants_folder => false,
            ([_], _) if self.case.is_log() || self.oracle.finding().is_none() => true,
            ([part], Some(name)) => {
                let renamed = Case { parts: vec![Part { name: name.into(), ..part.clone() }] };
                self.attempt(renamed, Likeness::Reason)?
            }
            _ => false,
        };
        let draft = draft(output)?;
        let folder = draft.path().join("result");
        let written = self.case.write(&folder)?.ok_or(Error::Healed)?;
        // This makes the finding name the files as they are now.
        if self.oracle.finding().is_some() {
            self.oracle.still_fails(&written, Likeness::Reason)?;
        }
        if self.case.is_log() {
            let bundle = draft.path().join("bundle");
            Trace::open(&written.path)?.export_bundle(&bundle)?;
            std::fs::rename(bundle, &written.path).doing("write", output)?;
        }
        let size = Size { bytes: bytes(&written.files), ..self.case.size() };
        let whole = if is_file { &written.path } else { &folder };
        check(output)?;
        std::fs::rename(whole, output).doing("write", output)?;
        let mut finding = self.oracle.finding().cloned();
        if let Some(finding) = &mut finding {
            let inside = finding.file.strip_prefix(whole).unwrap_or(Path::new("")).components();
            finding.file = output.components().chain(inside).collect::<PathBuf>();
        }
        Ok((size, finding))
    }
}

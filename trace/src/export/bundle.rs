//! A session and all its content as one file.

use std::path::Path;

use rollbook_core::log::{Target, Workspace};

use crate::{Output, OutputFormat, OutputGuard, Result, Trace};

impl Trace {
    /// Writes the session and all its content to one file, without the workspace files of its snapshots. The same
    /// session always gives the same bytes.
    ///
    /// # Errors
    /// If `path` cannot be written, holds anything but an earlier bundle, or is the file that the session is read from,
    /// or if the log is damaged. `path` is then left as it was.
    pub fn export_bundle(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write_bundle(&OutputGuard::default().session(self).check(path, OutputFormat::Bundle)?).map(drop)
    }

    /// Like [`Trace::export_bundle`], but includes the workspace files, so that the bundle can be checked out.
    ///
    /// # Errors
    /// As for [`Trace::export_bundle`].
    pub fn export_bundle_with_files(&self, path: impl AsRef<Path>) -> Result<()> {
        let output = OutputGuard::default().session(self).check(path, OutputFormat::Bundle)?;
        self.write_bundle_with_files(&output).map(drop)
    }

    /// Writes the bundle of [`Trace::export_bundle`] to an output that has been checked, and returns its size.
    ///
    /// # Errors
    /// If the output cannot be written, or the log is damaged.
    pub fn write_bundle(&self, output: &Output) -> Result<u64> {
        self.bundle(output, &Workspace { left_out: self.workspace_blobs(), borrowed: None })
    }

    /// Like [`Trace::write_bundle`], but includes the workspace files.
    ///
    /// # Errors
    /// As for [`Trace::write_bundle`].
    pub fn write_bundle_with_files(&self, output: &Output) -> Result<u64> {
        self.bundle(output, &Workspace::default())
    }

    fn bundle(&self, output: &Output, workspace: &Workspace<'_>) -> Result<u64> {
        output.write(|out| self.copy_into(Target::Bundle, workspace, out, output.path()))
    }
}

//! Putting the result in its place, over nothing but an earlier result.

use std::fs::File;
use std::path::{Path, PathBuf};

use rollbook_core::error::IoContext;
use rollbook_core::files::folder_of;
use rollbook_core::os;
use rollbook_trace::{Finding, OutputFormat, OutputGuard, Trace};

use super::case::{Case, CaseFile};
use super::oracle::MessageMatch;
use super::{Error, Result, Shrinker, Size};

/// Finds out before the search whether its result could be written. A folder must hold nothing but an earlier result.
pub(super) fn check(output: &Path, guard: &OutputGuard) -> Result<()> {
    if !output.is_dir() {
        guard.check(without_final_slash(output), OutputFormat::Shrunk)?;
        return Ok(());
    }
    guard.check_folder(output)?;
    files_below(output)?.iter().try_for_each(|file| guard.check(file, OutputFormat::Shrunk).map(drop))?;
    Ok(tempfile::tempfile_in(output).map(drop).map_err(|error| error.kind().into()).doing("write", output)?)
}

fn without_final_slash(path: &Path) -> PathBuf {
    path.components().collect()
}

/// A result has nothing but files and folders, so anything else is someone's own.
fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir().doing("read", folder)? {
        let path = entry.doing("read", folder)?.path();
        match path.symlink_metadata().doing("read", &path)? {
            metadata if metadata.is_dir() => files.extend(files_below(&path)?),
            metadata if metadata.is_file() && metadata.len() > 0 => files.push(path),
            _ if path.is_symlink() || !path.is_file() => return Err(Error::Exists(path)),
            _ => {}
        }
    }
    Ok(files)
}

fn copy(source: &Path, target: &Path, guard: &OutputGuard) -> Result<()> {
    let mut source = File::open(source).doing("read", source)?;
    let output = guard.check(target, OutputFormat::Shrunk)?;
    Ok(output.write(|out| std::io::copy(&mut source, out).map(drop).doing("write", target)).map(drop)?)
}

/// Copies the `files` of `draft` to the folder `output`, and removes what is left there of an earlier result.
fn copy_folder(draft: &Path, files: &[PathBuf], output: &Path, guard: &OutputGuard) -> Result<()> {
    check(output, guard)?;
    if output.is_file() {
        std::fs::remove_file(without_final_slash(output)).doing("replace", output)?;
    }
    let mut earlier = if output.is_dir() { files_below(output)? } else { Vec::new() };
    // Force lets a file be written over another. It does not empty a folder.
    earlier.retain(|file| guard.clone().force(false).check(file, OutputFormat::Shrunk).is_ok());
    for file in files {
        let target = output.join(file.strip_prefix(draft).unwrap_or(file));
        let folder = folder_of(&target);
        os::private_folder().recursive(true).create(folder).doing("create", folder)?;
        copy(file, &target, guard)?;
        earlier.retain(|file| *file != target);
    }
    Ok(earlier.iter().try_for_each(|file| std::fs::remove_file(file).doing("remove", file))?)
}

pub(super) fn bytes(files: &[impl AsRef<Path>]) -> u64 {
    files.iter().filter_map(|file| file.as_ref().metadata().ok()).map(|metadata| metadata.len()).sum()
}

pub(super) fn source_bytes(trace: &Trace) -> u64 {
    if trace.intact_bytes() > 0 { trace.intact_bytes() } else { trace.bytes_of_files() }
}

impl Shrinker<'_> {
    /// Writes the case to `output`, and gives its size and its finding there.
    pub(super) fn publish(&mut self, output: &Path, guard: &OutputGuard) -> Result<(Size, Option<Finding<String>>)> {
        self.is_stopped = false;
        self.may_stop = false;
        let wants_folder = output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/");
        // Some formats take an id or their very kind from the file's name. If that matters, it keeps its name.
        let is_file = match (self.case.parts.as_slice(), output.file_name()) {
            ([_], _) if wants_folder => false,
            ([_], _) if self.case.is_log() || self.oracle.finding().is_none() => true,
            ([part], Some(name)) => {
                let renamed = Case { parts: vec![CaseFile { name: name.into(), ..part.clone() }] };
                self.attempt(renamed, MessageMatch::Reason)?
            }
            _ => false,
        };
        let folder = self.trial.with_file_name("result");
        let written = self.case.write(&folder)?.ok_or(Error::Healed)?;
        // This makes the finding name the files as they are now.
        if self.oracle.finding().is_some() {
            self.oracle.still_fails(&written, MessageMatch::Reason)?;
        }
        if self.case.is_log() {
            let bundle = self.trial.with_file_name("bundle");
            Trace::open(&written.path)?.export_bundle(&bundle)?;
            std::fs::rename(bundle, &written.path).doing("write", output)?;
        }
        let size = Size { bytes: bytes(&written.files), ..self.case.size() };
        let whole = if is_file { &written.path } else { &folder };
        if is_file {
            copy(whole, output, guard)?;
        } else {
            copy_folder(whole, &written.files, output, guard)?;
        }
        let mut finding = self.oracle.finding().cloned();
        if let Some(finding) = &mut finding {
            let inside = finding.file.strip_prefix(whole).unwrap_or(Path::new("")).components();
            finding.file = output.components().chain(inside).collect::<PathBuf>();
        }
        Ok((size, finding))
    }
}

//! The one writer of the files that a user names, as with `-o`.
//!
//! [`OutputGuard::check`] decides before the work starts whether a path may be written, and [`Output::write`] then
//! writes all of the file or none of it, readable only by its owner.
//!
//! | What is at the path | Without force |
//! | --- | --- |
//! | One of the command's inputs, under any name | Refused |
//! | Any name among the store's logs, blobs or catalog | Refused |
//! | Nothing, or an empty file | Written |
//! | Rollbook's earlier output of the same format | Replaced |
//! | Any other file, or a block device | Refused |
//! | A pipe, a terminal, `/dev/null`, or an open descriptor such as `/dev/stdout` | Written as a stream |
//! | A symbolic link | The link stays, and these rules apply to its target |

mod destination;
mod draft;
mod format;
mod mark;
mod together;

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::os::{self, RealPath};

use self::destination::Destination;
pub(crate) use self::draft::Draft;
pub use self::format::OutputFormat;
use crate::{Digest, Source, Store, Trace};

/// What an output must not replace.
///
/// ```
/// use rollbook_trace::{OutputFormat, OutputGuard};
///
/// let folder = tempfile::tempdir()?;
/// let answer = folder.path().join("answer.txt");
/// OutputGuard::default().check(&answer, OutputFormat::Answer)?.write_bytes(b"Done.")?;
///
/// let notes = folder.path().join("notes.txt");
/// std::fs::write(&notes, "My own notes.")?;
/// assert!(OutputGuard::default().check(&notes, OutputFormat::Answer).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct OutputGuard {
    force: bool,
    store: Option<Store>,
    inputs: Vec<PathBuf>,
}

impl OutputGuard {
    /// With `force`, any file may be replaced.
    #[must_use]
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Protects the files of `store`. Where a file system has no extended attributes, the store also remembers which
    /// outputs are Rollbook's.
    #[must_use]
    pub fn store(self, store: &Store) -> Self {
        Self { store: Some(store.clone()), ..self }
    }

    /// Protects files that the work reads.
    #[must_use]
    pub fn inputs(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.inputs.extend(paths.into_iter().map(|path| path.as_ref().to_owned()));
        self
    }

    /// Protects the files that `trace` was read from.
    #[must_use]
    pub fn session(self, trace: &Trace) -> Self {
        self.inputs([trace.path()]).inputs(trace.files())
    }

    /// Checks that `path` may be written and that it can be. It changes nothing.
    ///
    /// # Errors
    /// [`Error::NotReplaced`] if something is there that must be kept, or [`Error::Io`] if it cannot be written.
    pub fn check(&self, path: impl AsRef<Path>, format: OutputFormat) -> Result<Output> {
        let path = path.as_ref();
        let output = Output { path: path.to_owned(), destination: Destination::of(path)?, format, guard: self.clone() };
        output.check_replaceable()?;
        if let Destination::File(target) = &output.destination {
            Draft::new(target).doing("write", path)?;
        }
        Ok(output)
    }

    /// Finds out whether files may be written into the folder `path`, which need not exist yet.
    ///
    /// # Errors
    /// [`Error::NotReplaced`] if it is part of the store.
    pub fn check_folder(&self, path: &Path) -> Result<()> {
        let absolute = std::path::absolute(path).doing("write", path)?;
        let resolved = absolute.ancestors().find_map(|part| {
            let rest = absolute.strip_prefix(part).ok()?;
            Some(part.real_path().ok()?.join(rest))
        });
        if !self.force && resolved.is_some_and(|folder| self.is_in_store(&folder)) {
            return Err(Error::NotReplaced { path: path.to_owned(), reason: IN_STORE.into() });
        }
        Ok(())
    }

    fn is_in_store(&self, resolved: &Path) -> bool {
        self.store.as_ref().is_some_and(|store| store.holds(resolved))
    }

    fn is_input(&self, path: &Path, file: &Metadata) -> bool {
        let identity = |path: &Path| path.metadata().and_then(|file| os::identity(path, &file)).ok();
        let own = identity(path);
        let mut inputs = self.inputs.iter().map(|input| crate::source::archive_around(input).unwrap_or(input));
        file.is_file() && own.is_some() && inputs.any(|input| identity(input) == own)
    }
}

const IN_STORE: &str = "it is inside the store";

/// A path that may be written. Nothing there changes until [`Output::write`] has succeeded.
#[derive(Debug)]
pub struct Output {
    path: PathBuf,
    destination: Destination,
    format: OutputFormat,
    guard: OutputGuard,
}

impl Output {
    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether writing would replace a file that has content.
    pub fn replaces_file(&self) -> bool {
        matches!(&self.destination, Destination::File(target) if target.metadata().is_ok_and(|file| file.len() > 0))
    }

    /// Writes what `produce` gives, and returns its size in bytes.
    ///
    /// # Errors
    /// If `produce` fails, if the file cannot be written, or if something that must be kept has taken its place since
    /// the check. A file is then left as it was.
    pub fn write<E: From<Error>>(&self, produce: impl FnOnce(&mut dyn Write) -> Result<(), E>) -> Result<u64, E> {
        let Destination::File(target) = &self.destination else {
            let stream = self.destination.open_stream().doing("write", &self.path)?;
            return self.fill(&stream, produce).map(|(bytes, _)| bytes);
        };
        let draft = Draft::new(target).doing("write", &self.path)?;
        let (bytes, hash) = self.fill(draft.file(), produce)?;
        self.check_again(&draft)?;
        self.publish(draft, hash)?;
        Ok(bytes)
    }

    /// The work may have taken hours, and an agent may have run in this folder.
    fn check_again(&self, draft: &Draft<'_>) -> Result<()> {
        if !matches!(Destination::of(&self.path)?, Destination::File(now) if now == draft.target()) {
            return Err(self.refusal("it leads to another place than it did at the start".into()));
        }
        self.check_replaceable()
    }

    /// Puts a finished draft, whose content has this `hash`, in its place.
    fn publish(&self, draft: Draft<'_>, hash: Digest) -> Result<()> {
        let target = draft.target();
        let mark = mark::text(self.format, hash);
        let is_marked = mark::set(draft.file(), &mark);
        let file = draft.publish(self.format.fills_empty_file()).doing("write", &self.path)?;
        if !file.map_or(is_marked, |other| mark::set(&other, &mark)) {
            self.guard.store.iter().for_each(|store| mark::keep_in_store(store, target, &mark));
        }
        Ok(())
    }

    /// Writes `bytes`, as [`Output::write`] does.
    ///
    /// # Errors
    /// As for [`Output::write`].
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<u64> {
        self.write(|out| out.write_all(bytes).doing("write", &self.path))
    }

    /// Opens the file to add to its end, as a debug log needs. A new file is readable only by its owner.
    ///
    /// # Errors
    /// If it cannot be opened.
    pub fn append(&self) -> Result<File> {
        match &self.destination {
            Destination::File(target) => os::private_file().create(true).append(true).open(target),
            stream => stream.open_stream(),
        }
        .doing("write", &self.path)
    }

    /// Removes the earlier output, so that it cannot pass for the result of work that then fails.
    ///
    /// # Errors
    /// If it can be neither removed nor emptied.
    pub fn remove_earlier(&self) -> Result<()> {
        match &self.destination {
            Destination::File(target) if self.replaces_file() => {
                std::fs::remove_file(target).or_else(|_| File::create(target).map(drop)).doing("remove", &self.path)
            }
            _ => Ok(()),
        }
    }

    fn fill<E: From<Error>>(
        &self,
        file: &File,
        produce: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<(u64, Digest), E> {
        let mut out = BufWriter::new(HashingWriter::new(file));
        let produced = produce(&mut out).and_then(|()| Ok(out.flush().doing("write", &self.path)?));
        let (writer, _) = out.into_parts();
        let written = writer.finish().doing("write", &self.path)?;
        produced.map(|()| written)
    }

    fn check_replaceable(&self) -> Result<()> {
        if self.guard.force {
            return Ok(());
        }
        let present = match self.path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            present => Some(present.doing("write", &self.path)?),
        };
        let reason = match (&self.destination, present) {
            (_, Some(file)) if self.guard.is_input(&self.path, &file) => "it is an input of this command".into(),
            (_, Some(file)) if os::is_disk(file.file_type()) => "it is a disk".into(),
            (Destination::File(target), _) if self.guard.is_in_store(target) => IN_STORE.into(),
            (Destination::File(target), Some(file)) if file.len() > 0 && !self.is_earlier_output(target) => {
                let (_, kind) = self.format.name_and_description();
                match Source::one(target) {
                    Ok(_) => format!("it holds a session, and is not {kind} that Rollbook wrote"),
                    Err(_) => format!("it is not {kind} that Rollbook wrote, or it was changed since"),
                }
            }
            _ => return Ok(()),
        };
        Err(self.refusal(reason))
    }

    fn is_earlier_output(&self, target: &Path) -> bool {
        self.format.recognises(target) || mark::matches(target, self.format, self.guard.store.as_ref())
    }

    fn refusal(&self, reason: String) -> Error {
        Error::NotReplaced { path: self.path.clone(), reason }
    }
}

/// Hashes what is written to a file, and keeps the error that stopped it.
struct HashingWriter<'a> {
    file: &'a File,
    hasher: blake3::Hasher,
    failure: Option<io::Error>,
}

impl<'a> HashingWriter<'a> {
    fn new(file: &'a File) -> Self {
        Self { file, hasher: blake3::Hasher::new(), failure: None }
    }

    /// The size and hash of the content. A producer knows only a stream, so this error goes before its own.
    fn finish(self) -> io::Result<(u64, Digest)> {
        self.failure.map_or(Ok((self.hasher.count(), Digest::from(*self.hasher.finalize().as_bytes()))), Err)
    }
}

impl Write for HashingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Err(error) = self.file.write_all(bytes) {
            let kind = error.kind();
            self.failure = Some(error);
            return Err(kind.into());
        }
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

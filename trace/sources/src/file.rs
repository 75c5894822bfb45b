//! One of another agent's files, plain or compressed, on disk or inside an import.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rollbook_core::data::Data;
use rollbook_core::error::{IoContext, Result};
use rollbook_core::event::Gap;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
/// A compressed file is read into memory, so this is the most that one may unpack to.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// How much of a file every format is shown, to tell whether it is worth a closer look.
const START_BYTES: u64 = 8 << 10;

#[derive(Clone)]
pub struct SourceFile {
    /// Where it is, for messages.
    pub path: PathBuf,
    /// Its path below the folder that it was found in.
    pub(crate) name: String,
    /// Its bytes as they are stored.
    pub(crate) stored: Data,
    /// For a compressed file that is being read, its content, and why that stops early if it does.
    unpacked: Option<(Data, Option<String>)>,
    /// Whether secrets have been replaced in it.
    pub(crate) redacted: bool,
}

impl SourceFile {
    pub fn new(path: PathBuf, name: String, stored: Data) -> Self {
        Self { path, name, stored, unpacked: None, redacted: false }
    }

    /// The file at `path` on this machine, under the name `name`.
    pub fn on_disk(path: &Path, name: impl Into<String>) -> Self {
        Self::new(path.to_owned(), name.into(), Data::Path(path.to_owned()))
    }

    /// The same file, marked as having had its secrets replaced or not.
    pub fn marked(self, redacted: bool) -> Self {
        Self { redacted, ..self }
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored.size().unwrap_or(0)
    }

    pub fn is_compressed(&self) -> bool {
        self.stored.read(0, 4).is_ok_and(|start| *start == ZSTD_MAGIC)
    }

    /// The first few KiB of its content.
    pub fn start(&self) -> Result<Vec<u8>> {
        let mut start = Vec::with_capacity(START_BYTES as usize);
        let stored = self.stored.reader(0).doing("read", &self.path)?;
        stored.take(START_BYTES).read_to_end(&mut start).doing("read", &self.path)?;
        if start.starts_with(&ZSTD_MAGIC) {
            start.clear();
            // What cannot be unpacked is reported when the file is read, if enough of it is there to be recognised.
            let _ = self.content().and_then(|content| content.take(START_BYTES).read_to_end(&mut start));
        }
        Ok(start)
    }

    /// Its name without folders or extensions.
    pub(crate) fn stem(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default().split('.').next().unwrap_or_default()
    }

    /// The name that the file at `relative`, seen from this one's folder, has among the same files.
    ///
    /// `None` for a path that is absolute or leaves the folder that the user gave.
    pub(crate) fn name_beside(&self, relative: &str) -> Option<String> {
        let mut name = Path::new(&self.name).parent()?.to_owned();
        for component in Path::new(relative).components() {
            match component {
                Component::Normal(part) => name.push(part),
                Component::CurDir => {}
                Component::ParentDir => name.pop().then_some(())?,
                Component::RootDir | Component::Prefix(_) => return None,
            }
        }
        name.into_os_string().into_string().ok()
    }

    /// The regular file at `relative`, seen from this one's folder, for `Detect::group`.
    ///
    /// `relative` may come from inside a file, so neither it nor a link may lead out of the folder that the user gave.
    pub(crate) fn companion(&self, relative: &str) -> Option<Arc<Self>> {
        let name = self.name_beside(relative)?;
        let given = self.path.ancestors().nth(Path::new(&self.name).components().count())?;
        let path = given.join(&name);
        let mut below = path.ancestors().take(Path::new(&name).components().count());
        let is_file = below.next()?.symlink_metadata().ok()?.is_file();
        let is_inside = below.all(|folder| folder.symlink_metadata().is_ok_and(|it| it.is_dir()));
        (is_file && is_inside).then(|| Self::on_disk(&path, name).into())
    }

    /// Its unpacked content if it has been [opened](Self::opened), and otherwise its stored bytes.
    pub(crate) fn data(&self) -> &Data {
        self.unpacked.as_ref().map_or(&self.stored, |(data, _)| data)
    }

    /// Its content from the start. A compressed file is cut off one byte past the limit on unpacking.
    pub fn content(&self) -> io::Result<Box<dyn BufRead>> {
        let reader = self.data().reader(0)?;
        if self.unpacked.is_none() && self.is_compressed() {
            return Ok(Box::new(BufReader::new(zstd::Decoder::new(reader)?.take(MAX_UNPACKED_BYTES + 1))));
        }
        Ok(Box::new(BufReader::with_capacity(64 << 10, reader)))
    }

    /// The content of a file that is [opened](Self::opened), from `offset` on.
    pub(crate) fn content_from(&self, offset: u64) -> io::Result<impl BufRead + use<>> {
        Ok(BufReader::with_capacity(64 << 10, self.data().reader(offset)?))
    }

    /// The file, made ready for spans to be read from it.
    pub(crate) fn opened(&self) -> Result<Self> {
        let mut file = Self { unpacked: None, ..self.clone() };
        if file.is_compressed() {
            let mut content = Vec::new();
            let cut = file.content().doing("read", &self.path)?.read_to_end(&mut content).err();
            if content.len() as u64 > MAX_UNPACKED_BYTES {
                return Err(io::Error::other("it unpacks to more than 1 GiB; unpack it with `zstd -d` first"))
                    .doing("read", &self.path);
            }
            file.unpacked = Some((Data::Memory(content.into()), cut.map(|error| error.to_string())));
        }
        Ok(file)
    }

    /// Why a compressed file could not be unpacked to its end.
    pub(crate) fn unpack_error(&self) -> Option<&str> {
        self.unpacked.as_ref()?.1.as_deref()
    }

    /// Adds its content from `offset` on to `bytes`, as it is, and no more than `max_bytes` bytes of it.
    pub fn read_up_to(&self, offset: u64, max_bytes: u64, bytes: &mut Vec<u8>) -> io::Result<usize> {
        bytes.reserve_exact(usize::try_from(max_bytes).map_err(io::Error::other)?);
        self.data().reader(offset)?.take(max_bytes).read_to_end(bytes)
    }
}

/// What a session of these files lacks because of the files themselves, whatever their format.
pub(crate) fn gaps(files: &[Arc<SourceFile>]) -> Vec<Gap> {
    Vec::from_iter(files.iter().any(|file| file.redacted).then_some(Gap::Redacted))
}

//! Recognising one agent's files, and sorting them into sessions.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use rollbook_core::error::Result;

use crate::copies::SkippedCopies;
use crate::file::SourceFile;
use crate::tie::Tie;

/// A session's id, and every file that reading it needs. The first file is the one that names it in messages.
pub type SessionFiles = (String, Vec<Arc<SourceFile>>);

/// What the start of one of an agent's files says, as far as sorting the files into sessions needs it.
pub(crate) trait Detect: Sized + Send + 'static {
    /// Whether the file only tells of a session, so that the session's own files are read in its place if they are found.
    const IS_SECOND_HAND: bool = false;

    /// `None` unless `file` is in this format. `start` is the first few KiB of its content.
    ///
    /// This is asked of every file in a folder, so it should rule most of them out from `start` alone.
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>>;

    /// A folder, beside the recognised `file`, that holds only its companions. The search does not enter it.
    fn claimed_folder(&self, _file: &SourceFile) -> Option<PathBuf> {
        None
    }

    /// Sorts files into sessions. [`SourceFile::companion`] adds files that were not recognised themselves.
    fn group(candidates: Vec<Candidate<Self>>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles>;

    /// What keeps `file` with every file that [`Detect::group`] may put with it, or skip for it. There is nothing if it is
    /// in another format, or if files of this one stand alone. Unless `may_read_whole`, only its first records may be read.
    fn ties(_file: &SourceFile, _start: &[u8], _may_read_whole: bool) -> Result<Vec<Tie>> {
        Ok(Vec::new())
    }

    /// How many of a session's files, from the first, its payloads may point into. Only those are unpacked for reading.
    fn files_with_spans(files: &[Arc<SourceFile>]) -> Result<usize> {
        Ok(files.len())
    }
}

/// A file that holds all or part of another agent's session.
pub(crate) struct Candidate<Head> {
    pub(crate) file: Arc<SourceFile>,
    pub(crate) head: Head,
    /// The user named this very file, so files that it depends on may be looked for beside it.
    pub(crate) is_named: bool,
}

/// The files of one format that a search has found so far. It hides the format's [`Detect`] type.
pub(crate) trait AnyCandidates: Any + Send {
    /// Keeps `file` if it is in this format, and then adds the folder that it claims to `claimed`.
    fn offer(
        &mut self,
        file: &Arc<SourceFile>,
        start: &[u8],
        is_named: bool,
        claimed: &mut Vec<PathBuf>,
    ) -> Result<bool>;
    /// Adds the files that another search has found in the same format.
    fn absorb(&mut self, other: Box<dyn AnyCandidates>);
    fn is_second_hand(&self) -> bool;
    fn ties(&self, file: &SourceFile, start: &[u8], may_read_whole: bool) -> Result<Vec<Tie>>;
    fn group(self: Box<Self>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles>;
    fn files_with_spans(&self, files: &[Arc<SourceFile>]) -> Result<usize>;
}

/// An empty list of the files that `Head` recognises.
pub(crate) fn candidates<Head: Detect>() -> Box<dyn AnyCandidates> {
    Box::new(Vec::<Candidate<Head>>::new())
}

impl<Head: Detect> AnyCandidates for Vec<Candidate<Head>> {
    fn offer(
        &mut self,
        file: &Arc<SourceFile>,
        start: &[u8],
        is_named: bool,
        claimed: &mut Vec<PathBuf>,
    ) -> Result<bool> {
        let Some(head) = Head::recognise(file, start)? else { return Ok(false) };
        claimed.extend(head.claimed_folder(file));
        self.push(Candidate { file: file.clone(), head, is_named });
        Ok(true)
    }

    fn absorb(&mut self, other: Box<dyn AnyCandidates>) {
        self.extend((other as Box<dyn Any>).downcast::<Self>().into_iter().flat_map(|other| *other));
    }

    fn is_second_hand(&self) -> bool {
        Head::IS_SECOND_HAND
    }

    fn ties(&self, file: &SourceFile, start: &[u8], may_read_whole: bool) -> Result<Vec<Tie>> {
        Head::ties(file, start, may_read_whole)
    }

    fn group(self: Box<Self>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles> {
        Head::group(*self, skipped_copies)
    }

    fn files_with_spans(&self, files: &[Arc<SourceFile>]) -> Result<usize> {
        Head::files_with_spans(files)
    }
}

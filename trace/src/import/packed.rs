//! Another agent's files inside a log: a session's start, then one `FileStored` event for each file.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use super::SourceFile;
use crate::data::Data;
use crate::error::{IoContext, Result};
use crate::event::{Event, Record};
use crate::log::Blobs;
use crate::payload::CHUNK_BYTES;
use crate::{Log, Payload, Trace};

/// Writes the files of `trace` as a log. It has no times, so the same files always give the same bytes.
pub(crate) fn pack(trace: &Trace, out: File) -> Result<()> {
    let mut log = Log::new(out);
    let (id, agent) = (trace.session().id.clone(), trace.session().agent.clone());
    log.append(
        None,
        Event::SessionStarted {
            id,
            agent,
            version: String::new(),
            behaviour: None,
            forked_from: None,
            not_recorded: Vec::new(),
        },
    )?;
    let (least, usual, most) = CHUNK_BYTES;
    for file in trace.source_files() {
        let mut chunks = Vec::new();
        for chunk in
            fastcdc::v2020::StreamCDC::new(file.stored.reader(0).doing("read", &file.path)?, least, usual, most)
        {
            let mut chunk = Payload::new(chunk.map_err(io::Error::from).doing("read", &file.path)?.data);
            log.put(&mut chunk)?;
            chunks.push(chunk);
        }
        log.append(None, Event::FileStored { name: file.name.clone(), chunks })?;
    }
    Ok(())
}

/// The session in the files that `records` store, if they store any.
pub(crate) fn stored(records: &[Record], blobs: &Arc<Blobs>) -> Result<Option<Trace>> {
    let (mut session, mut files) = ("", Vec::new());
    for record in records {
        match &record.event {
            Event::SessionStarted { id, .. } => session = id,
            Event::FileStored { name, chunks } => {
                files.push(Arc::new(SourceFile::new(name.into(), name.clone(), Data::chunks(blobs.clone(), chunks))));
            }
            _ => return Ok(None),
        }
    }
    (!files.is_empty()).then(|| super::read(session, files)).transpose()
}

/// Whether each file of `part` is the start of a file of `whole`.
pub(crate) fn contains(whole: &[Arc<SourceFile>], part: &[Arc<SourceFile>]) -> Result<bool> {
    'files: for file in part {
        for candidate in whole {
            if starts_with(candidate, file).doing("compare", &file.path)? {
                continue 'files;
            }
        }
        return Ok(false);
    }
    Ok(true)
}

fn starts_with(whole: &SourceFile, part: &SourceFile) -> io::Result<bool> {
    let (mut whole, mut part) = (whole.content()?, part.content()?);
    let (mut expected, mut found) = (Vec::new(), Vec::new());
    loop {
        expected.clear();
        found.clear();
        let len = part.by_ref().take(64 << 10).read_to_end(&mut expected)?;
        whole.by_ref().take(len as u64).read_to_end(&mut found)?;
        if len == 0 || expected != found {
            return Ok(len == 0);
        }
    }
}

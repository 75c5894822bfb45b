//! Masking another agent's files, so that they stay in its format, line for line.

use std::io::{self, BufRead};

use rollbook_core::error::IoContext;
use rollbook_sources::layout::{Companion, PayloadFiles};
use rollbook_trace::{Position, Result, Trace};

use super::outline::is_document;
use super::scrub::Scrubber;

/// No importer reads a larger line or document.
const MAX_PART_BYTES: usize = 512 << 20;

/// Masks each part of each file that `is_wanted`, and gives `take` every part in order, with the line that it starts on.
pub(super) fn mask(
    trace: &Trace,
    scrubber: &mut Scrubber,
    is_wanted: impl Fn(&[u8]) -> bool,
    mut take: impl FnMut(&Scrubber, Position, &[u8]),
) -> Result<()> {
    let Some(layout) = trace.source_agent()?.map(|agent| &agent.layout) else { return Ok(()) };
    // Once the scrubber has seen a credential beside its name, it finds it wherever it is.
    if let Some(headers) = layout.headers {
        for (path, content) in trace.files().into_iter().zip(trace.original_contents()) {
            let mut text = Vec::new();
            content.and_then(|mut content| read_part(&mut content, None, &mut text)).doing("read", path)?;
            for header in headers(&String::from_utf8_lossy(&text)) {
                scrubber.text(&mut header.into_bytes());
            }
        }
    }
    for (file, (path, content)) in (0..).zip(trace.files().into_iter().zip(trace.original_contents())) {
        // A text file is a tool's output, so nothing in it is kept for being part of the format.
        let is_output = path.extension().is_some_and(|extension| extension == "txt");
        let shard = layout.payload_files.filter(|files| files.companion(path) == Some(Companion::Shard));
        let mut line = 1;
        let visit = |part: &mut [u8]| {
            match shard {
                _ if !is_wanted(part) => {}
                Some(files) => mask_shard(scrubber, files, part),
                None if is_output => drop(scrubber.data(part)),
                None => drop(scrubber.protocol(part)),
            }
            take(scrubber, Position::Line { file, line }, part);
            line += 1;
        };
        content.and_then(|content| parts(content, is_output || shard.is_some(), visit)).doing("read", path)?;
    }
    Ok(())
}

/// Masks each payload of a shard, and leaves their lengths and ids. What follows any damage is masked as text.
fn mask_shard(scrubber: &mut Scrubber, files: &dyn PayloadFiles, shard: &mut [u8]) {
    let mut end = 0;
    for (_, body) in files.shard_entries(shard) {
        end = body.end;
        scrubber.protocol(&mut shard[body]);
    }
    scrubber.text(&mut shard[end..]);
}

/// JSON Lines come a line at a time. Anything else comes whole, since a secret may have several lines.
fn parts(mut content: impl BufRead, whole: bool, mut visit: impl FnMut(&mut [u8])) -> io::Result<()> {
    let mut part = Vec::new();
    let mut more = read_part(&mut content, Some(b'\n'), &mut part)?;
    if whole || !is_document(&part) {
        read_part(&mut content, None, &mut part)?;
        let has_records = !whole && !is_document(&part) && part.split(|byte| *byte == b'\n').any(is_document);
        part.split_inclusive_mut(|byte| has_records && *byte == b'\n').for_each(visit);
        return Ok(());
    }
    while !part.is_empty() {
        visit(&mut part);
        part.clear();
        more = more && read_part(&mut content, Some(b'\n'), &mut part)?;
    }
    Ok(())
}

/// Adds `content` to `part` up to and with `last`, or else all of it, and says whether there may be more.
fn read_part(content: &mut impl BufRead, last: Option<u8>, part: &mut Vec<u8>) -> io::Result<bool> {
    loop {
        let buffer = match content.fill_buf() {
            Ok([]) => return Ok(false),
            // A compressed file that was cut short is read as far as it goes.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
            buffer => buffer?,
        };
        let end = last.and_then(|last| memchr::memchr(last, buffer));
        let len = end.map_or(buffer.len(), |at| at + 1);
        if part.len() + len > MAX_PART_BYTES || part.try_reserve(len).is_err() {
            return Err(io::Error::other(
                "a line of it is too large to search for secrets; --keep-secrets skips the search",
            ));
        }
        part.extend_from_slice(&buffer[..len]);
        content.consume(len);
        if end.is_some() {
            return Ok(true);
        }
    }
}

/// The session that the masked files hold.
pub(super) fn rewrite(trace: &Trace, scrubber: &mut Scrubber) -> Result<Trace> {
    let mut contents = vec![Vec::new(); trace.files().len()];
    mask(
        trace,
        scrubber,
        |_| true,
        |_, at, part| {
            if let Position::Line { file, .. } = at {
                contents[file as usize].extend_from_slice(part);
            }
        },
    )?;
    // A folder may be named for the project or its owner. A name that has the session's id ties its files together.
    let id = trace.session().id.as_str();
    let rename = |name: &str| {
        let masked = name.split('/').map(|part| {
            let mut bytes = part.as_bytes().to_vec();
            if !part.contains(id) {
                scrubber.text(&mut bytes);
            }
            String::from_utf8_lossy(&bytes).into_owned()
        });
        masked.collect::<Vec<_>>().join("/")
    };
    trace.with_redacted_originals(contents, rename)
}

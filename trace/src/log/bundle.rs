//! Copying a session between a store and a bundle. Events are copied as stored, so ids and unknown fields survive.

use std::io::{BufWriter, Write};
use std::path::Path;

use super::blob::{self, LABEL_BYTES, SHARED_BYTES};
use super::frame::{self, Form, Kind};
use super::{Blobs, Reader, Shared, undamaged};
use crate::Digest;
use crate::error::{Error, IoContext, Result};

/// What a copy is to become.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    /// One file that needs no other.
    Bundle,
    /// A log in a store, whose large blobs are shared.
    Store,
}

/// Writes the session that `blobs` belongs to into `out`, which will be the file `path`. Damage stops the copy.
///
/// It ends with the event `last`, if that is given.
pub(crate) fn copy(
    blobs: &Blobs,
    last: Option<Digest>,
    target: Target,
    out: &mut dyn Write,
    path: &Path,
) -> Result<()> {
    let shared = Shared::beside(path).filter(|_| target == Target::Store);
    let mut collector_lock = None;
    let mut out = BufWriter::new(out);
    let form = if target == Target::Bundle { Form::Bundle } else { Form::Log };
    // Blobs wait here for their event, so that those of a torn append are left behind.
    let mut frames = frame::file_header(form).to_vec();
    let mut reader = Reader::new(&blobs.path, blobs.data.clone());
    let mut copied = None;
    let scan = reader.scan_frames(&mut |kind, body| {
        if last.is_some() && copied == last {
            return Ok(());
        }
        match (kind, blob::parse_label(body)) {
            (Kind::Event, _) => frame::put(&mut frames, kind, &[body]),
            (Kind::Blob | Kind::SharedBlob, Some((digest, len))) => {
                let (label, own) = body.split_at(LABEL_BYTES);
                let fetched = (kind == Kind::SharedBlob).then(|| blobs.packed(digest)).transpose()?;
                let packed = fetched.as_deref().unwrap_or(own);
                // A wrong blob must not spread: in a store, other sessions would take it by its name.
                if blob::unpack(packed, digest, len).is_none() {
                    let reason = format!("blob {digest:.12} does not match its hash");
                    return Err(Error::MissingContent { path: blobs.path.clone(), reason });
                }
                if let Some(shared) = shared.as_ref().filter(|_| len >= SHARED_BYTES) {
                    if collector_lock.is_none() {
                        collector_lock = Some(shared.lock()?);
                    }
                    shared.publish(digest, len, packed)?;
                    frame::put(&mut frames, Kind::SharedBlob, &[label]);
                } else {
                    frame::put(&mut frames, Kind::Blob, &[label, packed]);
                }
            }
            (Kind::Blob | Kind::SharedBlob | Kind::End, _) => {}
        }
        if kind == Kind::Event {
            out.write_all(&frames).doing("write", path)?;
            frames.clear();
            copied = Some(Digest::of(body));
        }
        Ok(())
    })?;
    undamaged(&blobs.path, &scan.flaws)?;
    frames.clear();
    if let (Target::Bundle, Some(last)) = (target, copied) {
        frame::put(&mut frames, Kind::End, &[&last.0]);
    }
    out.write_all(&frames).and_then(|()| out.flush()).doing("write", path)
}

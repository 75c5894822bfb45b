//! Copying a session between a store and a bundle. Events are copied as stored, so ids and unknown fields survive.

use std::collections::{HashMap, HashSet};
use std::io::{BufWriter, Write};
use std::path::Path;

use super::blob::{self, LABEL_BYTES, Location, SHARED_BYTES};
use super::frame::{self, Form, Kind};
use super::{Blobs, Reader, Shared, undamaged};
use crate::Digest;
use crate::error::{IoContext, Result};
use crate::event::BlobName;

/// What a copy is to become.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// One file that needs no other.
    Bundle,
    /// A log in a store, whose large blobs are shared.
    Store,
}

/// The workspace blobs that a copy leaves out or adds. A session is complete without any of them.
#[derive(Default)]
pub struct Workspace<'a> {
    pub left_out: HashSet<Digest>,
    /// Another copy of the session, and the blobs to take from it before the event with each id.
    pub borrowed: Option<(&'a Blobs, HashMap<Digest, Vec<BlobName>>)>,
}

/// Writes the session that `blobs` belongs to into `out`, which will be the file `path`. Damage stops the copy.
///
/// It ends with the event `last`, if that is given.
pub fn copy(
    blobs: &Blobs,
    last: Option<Digest>,
    target: Target,
    workspace: &Workspace<'_>,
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
    let mut put_blob = |frames: &mut Vec<u8>, source: &Blobs, BlobName { blob: digest, len }, own: Option<&[u8]>| {
        let fetched = own.is_none().then(|| source.packed(digest)).transpose()?;
        let label = blob::label(digest, len);
        let packed = fetched.as_deref().or(own).unwrap_or_default();
        // A wrong blob must not spread: in a store, other sessions would trust it because of its name.
        if blob::unpack(packed, digest, len).is_none() {
            return Err(source.hash_mismatch(digest));
        }
        let was_shared = matches!(source.index.get(&digest), Some(Location::Shared));
        if let Some(shared) = shared.as_ref().filter(|_| len >= SHARED_BYTES || was_shared) {
            shared.publish(digest, len, packed, &mut collector_lock)?;
            frame::put(frames, Kind::SharedBlob, &[&label]);
        } else {
            frame::put(frames, Kind::Blob, &[&label, packed]);
        }
        Ok(())
    };
    let scan = reader.scan_frames(&mut |kind, body| {
        if last.is_some() && copied == last {
            return Ok(());
        }
        match (kind, blob::parse_label(body)) {
            (Kind::Event, _) => {
                let id = Digest::of(body);
                if let Some((lender, names)) = &workspace.borrowed {
                    for name in names.get(&id).into_iter().flatten() {
                        put_blob(&mut frames, lender, *name, None)?;
                    }
                }
                frame::put(&mut frames, kind, &[body]);
                out.write_all(&frames).doing("write", path)?;
                frames.clear();
                copied = Some(id);
            }
            (Kind::Blob | Kind::SharedBlob, Some((blob, len))) if !workspace.left_out.contains(&blob) => {
                let own = (kind == Kind::Blob).then(|| &body[LABEL_BYTES..]);
                put_blob(&mut frames, blobs, BlobName { blob, len }, own)?;
            }
            (Kind::Blob | Kind::SharedBlob | Kind::End, _) => {}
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

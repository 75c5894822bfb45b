//! Copying a session between a store and a bundle. Events are copied as stored, so ids and unknown fields survive.

use std::collections::{HashMap, HashSet};
use std::io::{BufWriter, Write};
use std::path::Path;

use super::blob::{self, LABEL_BYTES, Location, SHARED_BYTES};
use super::frame::{self, Form, Kind};
use super::{Blobs, Reader, Shared, undamaged};
use crate::Digest;
use crate::error::{Error, IoContext, Result};
use crate::event::BlobName;

/// What a copy is to become.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// One file that needs no other.
    Bundle,
    /// A log in a store, whose large blobs are shared.
    Store,
}

/// How a copy differs from its source in workspace blobs, which a session is whole without.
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
        // A wrong blob must not spread: in a store, other sessions would take it by its name.
        if blob::unpack(packed, digest, len).is_none() {
            let reason = format!("blob {digest:.12} does not match its hash");
            return Err(Error::MissingContent { path: source.path.clone(), reason });
        }
        let was_shared = matches!(source.index.get(&digest), Some(Location::Shared));
        if let Some(shared) = shared.as_ref().filter(|_| len >= SHARED_BYTES || was_shared) {
            if collector_lock.is_none() {
                collector_lock = Some(shared.lock()?);
            }
            shared.publish(digest, len, packed)?;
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
                if let Some((lender, names)) = &workspace.borrowed {
                    for name in names.get(&Digest::of(body)).into_iter().flatten() {
                        put_blob(&mut frames, lender, *name, None)?;
                    }
                }
                frame::put(&mut frames, kind, &[body]);
            }
            (Kind::Blob | Kind::SharedBlob, Some((blob, len))) if !workspace.left_out.contains(&blob) => {
                let own = (kind == Kind::Blob).then(|| &body[LABEL_BYTES..]);
                put_blob(&mut frames, blobs, BlobName { blob, len }, own)?;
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

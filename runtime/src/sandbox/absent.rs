//! Windows has no sandbox, so no value of these types exists there.

use std::io;
use std::path::{Path, PathBuf};

use rollbook_machine::Backend;

use super::Writes;

#[derive(Debug, Clone)]
pub(crate) enum Sandbox {}

pub(crate) enum Jail {}

impl Jail {
    pub(crate) fn new(backend: Backend, _: &Path, _: &Path, _: &Path, _: &[PathBuf]) -> io::Result<Self> {
        Err(io::Error::other(format!("{backend} cannot make mounts here")))
    }

    pub(crate) fn mount_point(&self) -> &Path {
        match *self {}
    }

    pub(crate) fn is_covered(&self, _: &Path) -> bool {
        match *self {}
    }

    pub(crate) fn add(&mut self, _: &Path, _: &Path, _: Option<Writes>) {
        match *self {}
    }

    pub(crate) fn sandbox(&self, _: Writes) -> io::Result<Sandbox> {
        match *self {}
    }
}

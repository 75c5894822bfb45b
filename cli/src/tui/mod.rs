//! The terminal UI.

use crate::failure::{Failure, Result};
use crate::{App, Status};

#[derive(Default, clap::Args)]
pub(crate) struct Arguments {}

pub(crate) fn run(_app: &mut App, _arguments: Arguments) -> Result<Status> {
    Err(Failure::new("this command is not built yet"))
}

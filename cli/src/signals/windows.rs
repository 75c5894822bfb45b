//! The console's events. Each item is documented beside its Unix twin.

use tokio::process::Child;
use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};

use crate::failure::{Failure, Result};

pub(crate) struct Signals(CtrlC, CtrlBreak, CtrlClose);

/// Ctrl-C, Ctrl-Break or the closing of the window.
pub(crate) struct Signal;

impl Signals {
    pub(crate) fn listen() -> Result<Self> {
        let listen = || std::io::Result::Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?));
        listen().map_err(|cause| Failure::new(format!("cannot listen for Ctrl-C: {cause}")))
    }

    pub(crate) async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.0.recv() => Signal,
            _ = self.1.recv() => Signal,
            _ = self.2.recv() => Signal,
        }
    }
}

/// The console tells every process that is attached to it.
pub(crate) fn pass_on(_: Signal, _: &Child) {}

pub(crate) fn is_in_background() -> bool {
    false
}

/// A console has no jobs to suspend.
pub(crate) fn suspend() -> std::io::Result<()> {
    Ok(())
}

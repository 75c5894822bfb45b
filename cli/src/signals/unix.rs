//! Signals and process groups.

use std::task::Poll;

use rustix::process::{Pid, Signal, getpgrp};
use rustix::termios::tcgetpgrp;
use tokio::process::Child;
use tokio::signal::unix::{self, SignalKind};

use crate::failure::{Failure, Result};

pub(crate) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Installs the handlers. From then on, these signals no longer end the process.
    pub(crate) fn listen() -> Result<Self> {
        let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let all: std::io::Result<_> =
            [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT].into_iter().map(listen).collect();
        all.map(Self).map_err(|cause| Failure::new(format!("cannot listen for signals: {cause}")))
    }

    /// Waits for the next signal. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let received =
                self.0.iter_mut().find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            received.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Sends `child` a signal that this process has received, unless it has had it too.
pub(crate) fn pass_on(signal: Signal, child: &Child) {
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    if let Some(pid) = pid.filter(|_| !came_from_the_keyboard(signal)) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// A terminal signals its whole foreground group, so the command has it already. A second one would often kill it.
fn came_from_the_keyboard(signal: Signal) -> bool {
    let foreground = || tcgetpgrp(std::fs::File::open("/dev/tty").ok()?).ok();
    [Signal::INT, Signal::QUIT].contains(&signal) && foreground() == Some(getpgrp())
}

/// Whether this process would be stopped for reading its terminal.
pub(crate) fn is_in_background() -> bool {
    tcgetpgrp(std::io::stdin()).is_ok_and(|group| group != getpgrp())
}

/// Does what Ctrl-Z does, and returns when the shell has continued the job.
pub(crate) fn suspend() -> std::io::Result<()> {
    Ok(rustix::process::kill_current_process_group(Signal::TSTP)?)
}

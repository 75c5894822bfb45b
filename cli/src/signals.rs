//! The signals that ask a command to stop.

use std::task::Poll;

use rustix::process::Signal;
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

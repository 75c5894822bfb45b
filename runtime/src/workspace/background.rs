//! A scan that runs on another thread, and that says early whether it has much to read.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

pub(super) struct BackgroundScan<T> {
    /// It gets a message once the scan has turned out to be large, and is closed when the scan is over.
    large: Receiver<()>,
    is_large: bool,
    result: Receiver<T>,
}

impl<T: Send + 'static> BackgroundScan<T> {
    /// `scan` is given the means to say that it is large.
    pub(super) fn start(scan: impl FnOnce(Sender<()>) -> T + Send + 'static) -> io::Result<Self> {
        let (on_large, large) = mpsc::channel();
        let (on_result, result) = mpsc::channel();
        std::thread::Builder::new()
            .name("rollbook-snapshot".into())
            .spawn(move || drop(on_result.send(scan(on_large))))?;
        Ok(Self { large, is_large: false, result })
    }

    /// Whether it is known to be large. It waits until that is known, the scan is over or the time is up.
    pub(super) fn is_large(&mut self, timeout: Duration) -> bool {
        self.is_large = self.is_large || self.large.recv_timeout(timeout).is_ok();
        self.is_large
    }

    /// `None` if the scan is not over in time.
    pub(super) fn result(&self, timeout: Duration) -> io::Result<Option<T>> {
        match self.result.recv_timeout(timeout) {
            Ok(result) => Ok(Some(result)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("its thread crashed")),
        }
    }
}

//! One running command: the threads that read its output and wait for its end. Its background jobs end with it.

use std::io::{self, PipeReader, Read};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rollbook_core::os::ProcessGroup;
use tokio::sync::Notify;

use super::sandboxes::Started;
use crate::process::Command;
use crate::process::output::Output;
use crate::sync::lock;

/// How long the output may stay open after the command's group has ended. Only a process outside it can do that.
const OUTPUT_WAIT: Duration = Duration::from_secs(1);

pub(in crate::process) struct Child {
    pub number: u64,
    pub changed: Notify,
    state: Mutex<State>,
    gone: Condvar,
    group: ProcessGroup,
}

#[derive(Default)]
pub(in crate::process) struct State {
    pub output: Output,
    pub exit_code: Option<i32>,
    pub was_cut_off: bool,
}

impl State {
    pub(in crate::process) fn is_gone(&self) -> bool {
        self.exit_code.is_some()
    }
}

impl Child {
    pub(in crate::process) fn follow(command: &Command, started: Started) -> io::Result<Arc<Self>> {
        let Started { mut process, group, output } = started;
        let child = Self {
            number: command.number,
            changed: Notify::new(),
            state: Mutex::default(),
            gone: Condvar::new(),
            group,
        };
        let child = Arc::new(child);
        let (output_ended, output_end) = mpsc::channel();
        let reading = Arc::clone(&child);
        thread::Builder::new().spawn(move || {
            reading.read(output);
            output_ended.send(())
        })?;
        let waiting = Arc::clone(&child);
        let wait = move || {
            let status = process.wait();
            waiting.end();
            _ = output_end.recv_timeout(OUTPUT_WAIT);
            waiting.state().exit_code = Some(status.ok().and_then(|status| status.code()).unwrap_or(1));
            waiting.changed.notify_waiters();
            waiting.gone.notify_all();
        };
        thread::Builder::new().spawn(wait).inspect_err(|_| child.end())?;
        Ok(child)
    }

    pub(in crate::process) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(in crate::process) fn type_in(&self, _: &[u8]) -> bool {
        false
    }

    pub(in crate::process) fn interrupt(&self) {
        self.group.ask_to_end();
    }

    pub(in crate::process) fn end(&self) {
        self.group.kill();
    }

    pub(in crate::process) fn block_until_gone(&self, deadline: Instant) {
        let wait = deadline.saturating_duration_since(Instant::now());
        drop(self.gone.wait_timeout_while(self.state(), wait, |state| !state.is_gone()));
    }

    fn read(&self, mut output: PipeReader) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = output.read(&mut buffer) {
            self.state().output.push(&buffer[..count]);
            self.changed.notify_waiters();
        }
    }
}

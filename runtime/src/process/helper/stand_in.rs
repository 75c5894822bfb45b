//! The far end of helpers' sockets, for the simulation. It speaks the real protocol, and starts no process.
//!
//! It has no thread: it acts when Rollbook is about to wait for it. Rollbook's socket does not block, so an answer that
//! is held back gives at once the error that a real one gives after its timeout.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use super::message::{self, Reply, SandboxSetup, Task};
use super::{Link, Peer};
use crate::sandbox::Limits;
use crate::sync::lock;

const TERMINATED: u8 = 128 + libc::SIGTERM as u8;

/// What becomes of the next command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It prints its output, and exits with this code.
    Exits(u8),
    /// It outlives its call.
    GoesOn,
    /// A new sandbox ends before it is ready.
    SandboxDoesNotStart,
    /// The helper answers that it cannot start it.
    Refused,
    /// The helper starts it, and dies before it answers.
    HelperDiesSilently,
    /// The helper starts it, and never answers.
    HelperStalls,
    /// It exits with 0, and the helper answers only when it is next spoken to.
    HelperAnswersLate,
    /// The helper answers, and dies while it runs.
    HelperDies,
    /// Its keeper is killed while it runs.
    KeeperDies,
}

/// A command that a helper was asked for and started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    /// Its last argument, which is its number.
    pub number: u64,
    /// Whether that helper had limits.
    pub is_confined: bool,
    /// Whether it has neither exited nor been killed.
    pub is_running: bool,
}

/// All helpers of one session, and their commands.
#[derive(Default)]
pub(in crate::process) struct StandIns {
    /// The fate and the output of the next command.
    pub next: Option<(Fate, String)>,
    helpers: Vec<StandIn>,
    commands: Vec<Command>,
}

struct StandIn {
    control: UnixStream,
    lifeline: UnixStream,
    /// `None` until it has been given its limits.
    is_confined: Option<bool>,
    is_stalled: bool,
    /// Rollbook's ends of a command, which go with an answer that is late.
    late: Option<[UnixStream; 2]>,
}

struct Command {
    run: Run,
    helper: usize,
    stream: UnixStream,
    lifeline: UnixStream,
}

impl Command {
    /// With no `code`, its keeper ends without a report.
    fn end(&mut self, output: &str, code: Option<u8>) {
        if std::mem::take(&mut self.run.is_running) {
            _ = self.stream.write_all(output.as_bytes());
            _ = code.map(|code| self.lifeline.write_all(&[code, 0]));
            hang_up([&self.stream, &self.lifeline]);
        }
    }
}

/// Closing would not do: a child that another thread has just forked still holds the sockets.
fn hang_up(sockets: [&UnixStream; 2]) {
    sockets.into_iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
}

fn pair() -> io::Result<(UnixStream, UnixStream)> {
    let (near, far) = UnixStream::pair()?;
    near.set_nonblocking(true).and_then(|()| far.set_nonblocking(true))?;
    Ok((near, far))
}

struct Handle(Arc<Mutex<StandIns>>, usize);

impl Peer for Handle {
    fn let_answer(&self) {
        let mut all = lock(&self.0);
        if all.serve(self.1).is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            all.kill_helper(self.1);
        }
    }

    fn wait(&mut self) {}
}

impl StandIns {
    pub(in crate::process) fn launch(all: &Arc<Mutex<Self>>) -> io::Result<Link> {
        let (control, far_control) = pair()?;
        let (lifeline, far_lifeline) = pair()?;
        let helpers = &mut lock(all).helpers;
        let peer = Box::new(Handle(Arc::clone(all), helpers.len()));
        helpers.push(StandIn {
            control: far_control,
            lifeline: far_lifeline,
            is_confined: None,
            is_stalled: false,
            late: None,
        });
        Ok(Link { control, lifeline, peer, errors: None })
    }

    pub(in crate::process) fn runs(&self) -> Vec<Run> {
        self.commands.iter().map(|command| command.run.clone()).collect()
    }

    /// The command `number` prints `output` and exits, if it is running.
    pub(in crate::process) fn exit(&mut self, number: u64, output: &str, code: u8) {
        self.commands.iter_mut().filter(|it| it.run.number == number).for_each(|it| it.end(output, Some(code)));
    }

    /// Ends each command whose lifeline Rollbook has closed, as its keeper would.
    pub(in crate::process) fn end_unwanted(&mut self) {
        for command in &mut self.commands {
            if matches!(command.lifeline.read(&mut [0]), Ok(0)) {
                command.end("", Some(TERMINATED));
            }
        }
    }

    pub(in crate::process) fn kill_helpers(&mut self) {
        (0..self.helpers.len()).for_each(|helper| self.kill_helper(helper));
    }

    fn kill_helper(&mut self, helper: usize) {
        hang_up([&self.helpers[helper].control, &self.helpers[helper].lifeline]);
        self.commands.iter_mut().filter(|it| it.helper == helper).for_each(|it| it.end("", None));
    }

    /// Takes what Rollbook has sent. Any error but that there is nothing ends the helper.
    fn serve(&mut self, at: usize) -> io::Result<()> {
        let helper = &mut self.helpers[at];
        let Some(is_confined) = helper.is_confined else {
            message::receive::<SandboxSetup>(&helper.control)?;
            helper.is_confined = Some(message::receive::<Option<Limits>>(&helper.control)?.0.is_some());
            return match self.next {
                Some((Fate::SandboxDoesNotStart, _)) => Err(ErrorKind::Other.into()),
                _ => message::send(&helper.control, &Reply::Ok(()), &[]),
            };
        };
        let (Task::Start(request), _) = message::receive(&helper.control)? else {
            return Err(ErrorKind::Unsupported.into());
        };
        helper.late.take().map_or(Ok(()), |ends| helper.answer(&ends))?;
        if helper.is_stalled {
            return Ok(());
        }
        let (fate, output) = self.next.clone().ok_or(ErrorKind::InvalidInput)?;
        if matches!(fate, Fate::Refused | Fate::SandboxDoesNotStart) {
            return message::send(&helper.control, &Reply::Err("it is not executable".into()), &[]);
        }
        let number = request.argv.last().and_then(|word| word.parse().ok()).ok_or(ErrorKind::InvalidInput)?;
        let (near_stream, stream) = pair()?;
        let (near_lifeline, lifeline) = pair()?;
        let run = Run { number, is_confined, is_running: true };
        let command = self.commands.push_mut(Command { run, helper: at, stream, lifeline });
        match fate {
            Fate::HelperDiesSilently => {}
            Fate::HelperStalls => helper.is_stalled = true,
            Fate::HelperAnswersLate => helper.late = Some([near_stream, near_lifeline]),
            _ => helper.answer(&[near_stream, near_lifeline])?,
        }
        match fate {
            Fate::Exits(code) => command.end(&output, Some(code)),
            Fate::HelperAnswersLate => command.end(&output, Some(0)),
            Fate::KeeperDies => command.end(&output, None),
            Fate::HelperDies | Fate::HelperDiesSilently => return Err(ErrorKind::Other.into()),
            Fate::GoesOn | Fate::HelperStalls | Fate::Refused | Fate::SandboxDoesNotStart => {}
        }
        Ok(())
    }
}

impl StandIn {
    fn answer(&self, [stream, lifeline]: &[UnixStream; 2]) -> io::Result<()> {
        message::send(&self.control, &Reply::Ok(()), &[stream.as_fd(), lifeline.as_fd()])
    }
}

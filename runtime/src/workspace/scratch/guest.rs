//! Another agent in a [`Scratch`] folder. It also gets a throwaway home, its own installation, and a socket of the
//! caller's on its loopback.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rollbook_core::os::RealPath;
use rollbook_trace::event::CallResult;

use super::Scratch;
use crate::Result;
use crate::call_result::failed;
use crate::error::unusable;
use crate::process::Command;
use crate::sandbox::Writes;

/// No recorded folder can be below `/dev`, so these never collide with the copy.
const SPARE_HOME: &str = "/dev/rollbook-home";
const INPUTS: &str = "/dev/rollbook-input";
/// A script that runs its arguments with the file `$0` as their standard input.
const WITH_INPUT: &str = r#"exec "$@" <"$0""#;

/// What a [`Guest`] needs besides the copy.
#[derive(Debug, Clone)]
pub struct GuestSetup<'a> {
    /// The user's home. The throwaway one stands at this path unless the copy is in the way.
    pub home: Option<&'a Path>,
    /// The folders below the home in which the agent keeps its state. They are always writable.
    pub state_folders: &'a [&'a str],
    /// Files and folders that stay readable even inside a hidden folder. Their paths must have no links.
    pub readable: &'a [PathBuf],
    /// The folders at the top of the copy that are read-only.
    pub protected: &'a [&'a str],
    /// What the agent may write to.
    pub writes: Writes,
}

/// One run of the agent's program.
#[derive(Debug, Clone)]
pub struct GuestCommand<'a> {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// The variables that it gets besides those of any command in a scratch folder.
    pub variables: &'a [(String, String)],
    /// Its standard input.
    pub input: &'a str,
}

/// A scratch folder that is ready for another agent. Dropping it ends the agent and removes all that it wrote.
pub struct Guest {
    scratch: Scratch,
    writes: Writes,
    /// The home as the agent sees it, and where its files really are.
    home: PathBuf,
    home_source: PathBuf,
    inputs_source: PathBuf,
}

impl Guest {
    /// Furnishes `scratch`, which must have been filled, and in which no command may have run.
    ///
    /// # Errors
    /// If the folders cannot be made, or a readable path would cover the home or the copy.
    pub fn new(mut scratch: Scratch, setup: &GuestSetup<'_>) -> Result<Self> {
        let home = place_for_home(&scratch, setup);
        let home_source = scratch.copy.with_file_name("home");
        let inputs_source = scratch.copy.with_file_name("input");
        let mut mount = |target: &Path, source: &Path, writable_from| {
            scratch.jail.add(target, source, writable_from);
            fs::create_dir_all(source).map_err(unusable(source))
        };
        mount(Path::new(INPUTS), &inputs_source, None)?;
        mount(&home, &home_source, Some(Writes::Home))?;
        for folder in setup.state_folders {
            mount(&home.join(folder), &home_source.join(folder), Some(Writes::Nothing))?;
        }
        let mount_point = scratch.jail.mount_point().to_owned();
        for name in setup.protected {
            let source = scratch.copy.join(name);
            if source.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                scratch.jail.add(&mount_point.join(name), &source, None);
            }
        }
        for path in setup.readable {
            if home.starts_with(path) || overlap(path, &mount_point) {
                let reason = format!("it overlaps the home or the recorded folder {}", mount_point.display());
                return Err(unusable(path)(io::Error::other(reason)));
            }
            if scratch.jail.is_covered(path) {
                scratch.jail.add(path, path, None);
            }
        }
        Ok(Self { scratch, writes: setup.writes, home, home_source, inputs_source })
    }

    /// The home, as the agent sees it.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Writes a file below the home. Call this only before the agent has run, since it may have left links there.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn write_in_home(&self, path: &str, content: &str) -> Result<()> {
        let path = self.home_source.join(path);
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        folder.and_then(|()| fs::write(&path, content)).map_err(unusable(&path))
    }

    /// Sets the sandbox up, and gives a socket that listens on its loopback. The agent can reach nothing else.
    ///
    /// # Errors
    /// If the sandbox does not start.
    pub fn listen(&self) -> Result<TcpListener> {
        let Scratch { jail, processes, recorded, .. } = &self.scratch;
        jail.sandbox(self.writes).and_then(|sandbox| processes.listen(sandbox)).map_err(unusable(recorded))
    }

    /// Runs `command` in the copy as process `number`, until it exits or `stop` is ready.
    pub async fn run(
        &self,
        number: u64,
        command: GuestCommand<'_>,
        stop: impl Future<Output = ()> + Send,
    ) -> CallResult {
        let Scratch { jail, processes, recorded, .. } = &self.scratch;
        let written = fs::write(self.inputs_source.join(number.to_string()), command.input);
        let sandbox = match written.and_then(|()| jail.sandbox(self.writes)) {
            Ok(sandbox) => Some(sandbox),
            Err(error) => return failed(format!("Cannot run it: {error}.")),
        };
        let shell = ["/bin/sh".into(), "-c".into(), WITH_INPUT.into(), format!("{INPUTS}/{number}")];
        let argv = shell.into_iter().chain(command.argv).collect();
        let places = [("HOME".into(), self.home.clone().into()), ("PWD".into(), recorded.clone().into())];
        let own = command.variables.iter().map(|(name, value)| (name.into(), value.into()));
        let env = self.scratch.env.iter().cloned().chain(places).chain(own).collect();
        let cwd = recorded.clone();
        let command =
            Command { number, argv, cwd, tty: false, yield_time: Duration::MAX, confinement: None, sandbox, env };
        processes.exec(command, |_: &[u8]| {}, stop).await
    }
}

/// The user's own home, if it is hidden and the copy leaves room there for the agent's state.
fn place_for_home(scratch: &Scratch, setup: &GuestSetup<'_>) -> PathBuf {
    let mount_point = scratch.jail.mount_point();
    let has_room = |home: &PathBuf| {
        !home.starts_with(mount_point)
            && !setup.state_folders.iter().any(|folder| overlap(&home.join(folder), mount_point))
    };
    let own = setup.home.and_then(|home| home.real_path().ok());
    own.filter(|home| home != "/tmp" && scratch.jail.is_covered(home) && has_room(home)).unwrap_or(SPARE_HOME.into())
}

fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

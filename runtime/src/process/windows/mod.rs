//! Processes on Windows, which has no sandbox, no keeper and no terminal for a command. A job object ends all that a
//! command has started, also if Rollbook is killed. Each item is documented beside its Unix twin.

pub(super) mod child;
pub(crate) mod piped;
pub(super) mod sandboxes;

use std::io;
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rollbook_core::os;

use super::Environment;

/// Most programs cannot start, or cannot use the network, without these.
const SYSTEM_VARIABLES: [&str; 3] = ["SystemRoot", "ComSpec", "PATHEXT"];

/// The command `argv`, ready to lead an [`os::ProcessGroup`].
fn command(argv: &[String], cwd: &Path, env: &Environment) -> io::Result<Command> {
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(os::program(program.as_ref()));
    match arguments {
        // It does not undo the quoting that other programs expect.
        [_, line] if rollbook_machine::router::is_cmd(program) => command.raw_arg(format!("/d /s /c \"{line}\"")),
        _ => command.args(arguments),
    };
    let system = SYSTEM_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.current_dir(cwd).env_clear().envs(system).envs(env.iter().cloned());
    os::detach_from_terminal(&mut command);
    Ok(command)
}

//! Finding an agent's program on PATH, and what of its installation must stay readable when the home is hidden.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rollbook_core::os::{self, RealPath};

/// The kernel reads no more of a script's first line.
const FIRST_LINE_BYTES: u64 = 256;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Installation {
    /// Where PATH has the program.
    pub(super) found_at: PathBuf,
    /// The words that start it. Their paths have no links, which may be hidden.
    pub(super) command: Vec<String>,
    pub(super) readable: Vec<PathBuf>,
}

impl Installation {
    pub(super) fn find(program: &str, search_path: &OsStr, home: Option<&Path>) -> Option<Self> {
        let found_at = on_path(program, search_path)?;
        let file = found_at.real_path().ok()?;
        // A package needs its dependencies, which may stand anywhere below the outermost such folder.
        let packages = file.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
        let mut readable = vec![packages.unwrap_or(&file).to_owned()];
        let mut command = Vec::new();
        if let Some((interpreter, options)) = interpreter(&file, search_path) {
            readable.extend(installation_of(&interpreter, home));
            command.push(interpreter.to_str()?.to_owned());
            command.extend(options);
        }
        command.push(file.to_str()?.to_owned());
        Some(Self { found_at, command, readable })
    }
}

/// A relative entry is passed over, since the current folder may be anyone's.
fn on_path(name: &str, search_path: &OsStr) -> Option<PathBuf> {
    let can_run = |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && os::is_executable(&it));
    std::env::split_paths(search_path).filter(|folder| folder.is_absolute()).map(|it| it.join(name)).find(can_run)
}

/// The program that a script's first line names, as a file, with its options.
fn interpreter(script: &Path, search_path: &OsStr) -> Option<(PathBuf, Vec<String>)> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    let mut words = start.strip_prefix("#!")?.lines().next()?.split_whitespace();
    let named = match words.next()? {
        env if env.ends_with("/env") => on_path(words.find(|word| *word != "-S")?, search_path)?,
        path => path.into(),
    };
    let file = named.real_path().ok()?;
    // A program such as BusyBox goes by the name under which it is run, so that name is left to the kernel.
    let is_named_alike = file.file_name()?.to_str()?.contains(named.file_name()?.to_str()?);
    is_named_alike.then(|| (file, words.map(String::from).collect()))
}

/// The programs and libraries that came with an interpreter, if it has a folder of its own, as under nvm or conda.
fn installation_of(interpreter: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let prefix = interpreter.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
    let home = home.and_then(|home| home.real_path().ok());
    let is_shared =
        |prefix: &&Path| home.as_ref().is_some_and(|home| [home, &home.join(".local")].iter().any(|it| it == prefix));
    match prefix.filter(|prefix| !is_shared(prefix)) {
        Some(prefix) => ["bin", "lib"].iter().filter_map(|name| prefix.join(name).real_path().ok()).collect(),
        None => vec![interpreter.to_owned()],
    }
}

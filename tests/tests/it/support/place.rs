use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use rollbook_trace::{Store, Trace};
use serde_json::Value;

/// A home and a project. Its config.toml turns the sandbox off, so that tests run on any machine.
pub(crate) struct Place {
    root: tempfile::TempDir,
    pub(crate) env: Vec<(String, String)>,
    memory_mib: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr)
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "\n{self}");
        self
    }

    #[track_caller]
    pub(crate) fn stdout_contains(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in the stdout of\n{self}");
        self
    }

    #[track_caller]
    pub(crate) fn stderr_contains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in the stderr of\n{self}");
        self
    }

    #[track_caller]
    pub(crate) fn either_stream_contains(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in either stream of\n{self}");
        self
    }

    #[track_caller]
    pub(crate) fn neither_stream_contains(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "{text:?} is in\n{self}");
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }

    #[track_caller]
    pub(crate) fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Place {
    pub(crate) fn new() -> Self {
        let place = Self { root: tempfile::tempdir().unwrap(), env: Vec::new(), memory_mib: None };
        std::fs::create_dir(place.project()).unwrap();
        place.configure("");
        place
    }

    /// A place whose commands may have only this much memory, and only so much processor time that a hang ends.
    pub(crate) fn capped(memory_mib: u32) -> Self {
        Self { memory_mib: Some(memory_mib), ..Self::new() }
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.root.path().canonicalize().unwrap()
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.root().join("home")
    }

    pub(crate) fn project(&self) -> PathBuf {
        self.root().join("project")
    }

    /// Replaces config.toml.
    pub(crate) fn configure(&self, toml: &str) {
        let sandbox = if toml.contains("sandbox_mode") { "" } else { "sandbox_mode = \"danger-full-access\"\n" };
        self.write(self.home().join("config.toml"), format!("{sandbox}{toml}"));
    }

    /// Writes a file; a relative path is in the project.
    pub(crate) fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.project().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        std::fs::read_to_string(self.project().join(path)).ok()
    }

    /// `program` in the project, with an environment that leads nowhere else.
    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("TZ", "UTC").env("HOME", self.root());
        command
            .env("ROLLBOOK_HOME", self.home())
            .env("ROLLBOOK", env!("CARGO_BIN_EXE_rollbook-under-test"))
            .envs(self.env.clone());
        command.current_dir(if self.project().exists() { self.project() } else { self.root() });
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        if let Some(memory_mib) = self.memory_mib {
            // The cap is on data. One on addresses would count what the allocator only reserves for each thread.
            let capped = format!(r#"ulimit -d {} && ulimit -t 120 && exec "$ROLLBOOK" "$@""#, memory_mib << 10);
            let mut command = self.program("sh");
            command.args(["-c", &capped, "sh"]).args(arguments);
            return command;
        }
        let mut command = self.program(env!("CARGO_BIN_EXE_rollbook-under-test"));
        command.arg0("rollbook").args(arguments);
        command
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// The same as on a machine that allows no namespaces, such as a container. It takes a user namespace to arrange.
    pub(crate) fn run_without_namespaces(&self, arguments: &[&str]) -> Ran {
        let script = r#"echo 0 >/proc/sys/user/max_user_namespaces &&
            exec /usr/bin/setpriv --bounding-set -all --inh-caps -all "$ROLLBOOK" "$@""#;
        let mut command = self.program("/usr/bin/unshare");
        command.args(["--map-root-user", "/bin/sh", "-c", script, "sh"]).args(arguments).output().unwrap().into()
    }

    /// A shell script, in which `"$ROLLBOOK"` is the binary.
    pub(crate) fn shell(&self, script: &str) -> Ran {
        self.program("sh").args(["-c", script]).output().unwrap().into()
    }

    /// `rollbook run --script`, followed by `arguments`.
    pub(crate) fn scripted(&self, script: &str, arguments: &[&str]) -> Command {
        let path = tempfile::NamedTempFile::new_in(self.root()).unwrap().keep().unwrap().1;
        std::fs::write(&path, script).unwrap();
        self.command(&[&["run", "--script", path.to_str().unwrap()], arguments].concat())
    }

    pub(crate) fn play(&self, script: &str, arguments: &[&str]) -> Ran {
        self.scripted(script, arguments).output().unwrap().into()
    }

    /// Starts a script, and returns once one of its commands has created the file `started`.
    pub(crate) fn play_until_started(&self, script: &str, arguments: &[&str]) -> Child {
        let child = self.scripted(script, arguments).spawn().unwrap();
        wait_until("the command starts", || self.read("started").is_some_and(|text| text.ends_with('\n')));
        child
    }

    /// The session that was written last.
    pub(crate) fn trace(&self) -> Trace {
        Store::new(self.home()).find("last").unwrap().read().unwrap()
    }

    /// The same, which must replay and break no rule whose findings are errors.
    #[track_caller]
    pub(crate) fn verified(&self) -> Trace {
        let trace = self.trace();
        rollbook_tests::simulation::sound(&trace).unwrap_or_else(|problem| panic!("{problem}"));
        trace
    }
}

/// Waits for another process. The bound is only there so that a failure does not hang.
#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..12_000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("gave up waiting until {what}");
}

//! What the Linux backends do to real processes. Each denial has a control, in which the same action works.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rollbook_machine::{Backend, Confinement};
use rollbook_trace::event::CallResult;

use super::{Site, confine};
use crate::detect_backend;
use crate::process::tests::{processes, run, shell, text, this_test};
use crate::process::{Command, tests as process};
use crate::sandbox::bubblewrap;

/// Makes a test of each check for each backend. `namespaces:` leaves out Landlock.
macro_rules! with_each_backend {
    (namespaces: $($check:ident),* $(,)?) => {$(
        mod $check {
            with_each_backend!(@namespaces $check);
        }
    )*};
    (@namespaces $check:ident) => {
        #[tokio::test]
        #[ignore = "needs bubblewrap"]
        async fn bubblewrap() {
            super::$check(crate::Backend::Bubblewrap).await;
        }

        #[tokio::test]
        #[ignore = "needs user namespaces"]
        async fn namespaces() {
            super::$check(crate::Backend::Namespaces).await;
        }
    };
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            with_each_backend!(@namespaces $check);

            #[tokio::test]
            #[ignore = "needs Landlock"]
            async fn landlock() {
                super::$check(crate::Backend::Landlock).await;
            }
        }
    )*};
}

mod helper;
mod protected;
mod reading;
mod sockets;

with_each_backend!(namespaces: other_processes_are_hidden_and_modes_outside_are_kept);

with_each_backend!(
    writes_stay_inside_the_roots,
    read_only_writes_nothing,
    a_frozen_folder_cannot_be_written_through_any_root,
    a_named_pipe_outside_the_roots_is_closed,
    ordinary_work_is_possible,
    no_capability_is_left,
    a_terminal_works,
    no_keys_can_be_faked,
    cancel_ends_everything,
    nothing_outlives_a_killed_agent,
);

async fn run_in(site: &Site, confinement: Option<Confinement>, script: &str) -> CallResult {
    run(&processes(), Command { confinement, ..shell(script, &site.project) }).await
}

/// `script` has its `effect` under `allowed` only. Under `denied` it must still have started.
async fn check_denied(
    site: &Site,
    script: &str,
    effect: impl Fn() -> bool,
    denied: Confinement,
    allowed: Option<Confinement>,
) {
    let result = run_in(site, Some(denied), &format!("echo began; {script}")).await;
    assert!(text(&result).starts_with("began\n") && result.exit_code != Some(0) && !effect(), "{script}: {result:?}");
    let result = run_in(site, allowed, script).await;
    assert!(result.exit_code == Some(0) && effect(), "control of {script}: {result:?}");
}

async fn writes_stay_inside_the_roots(backend: Backend) {
    for script in [
        "echo new >../outside/file",
        "echo new >link/file",
        "ln -s ../outside/file fresh$$ && echo new >fresh$$; status=$?; rm fresh$$; exit $status",
        "sh -c 'sh -c \"echo new >../outside/file\" & wait $!' & wait $!",
        "rm ../outside/file",
        "truncate -s 0 ../outside/file",
        "mv ../outside/file ../outside/moved",
    ] {
        let site = Site::new();
        let file = site.outside.join("file");
        fs::write(&file, "old").unwrap();
        symlink(&site.outside, site.project.join("link")).unwrap();
        let changed = || fs::read(&file).ok().as_deref() != Some(b"old");
        let denied = confine(Some(backend), &[&site.project]);
        let allowed = confine(Some(backend), &[&site.project, &site.outside]);
        check_denied(&site, script, changed, denied, Some(allowed)).await;
    }
}

async fn read_only_writes_nothing(backend: Backend) {
    let site = Site::new();
    let denied = confine(Some(backend), &[]);
    let allowed = confine(Some(backend), &[&site.project]);
    check_denied(&site, "touch file", || site.project.join("file").exists(), denied, Some(allowed)).await;
}

async fn a_frozen_folder_cannot_be_written_through_any_root(backend: Backend) {
    let site = Site::new();
    let inner = site.project.join("inner");
    fs::create_dir(&inner).unwrap();
    let allowed = confine(Some(backend), &[&site.top, &site.project, &inner]);
    let denied = Confinement { frozen: Some(site.project.clone()), ..allowed.clone() };
    for file in ["file", "inner/file"] {
        let script = format!("echo >/dev/null && echo new >{file}");
        check_denied(&site, &script, || site.project.join(file).exists(), denied.clone(), Some(allowed.clone())).await;
    }
    assert_eq!(run_in(&site, Some(denied), "cat file >/dev/null").await.exit_code, Some(0));
}

async fn a_named_pipe_outside_the_roots_is_closed(backend: Backend) {
    let site = Site::new();
    let _reader = process::Witness::in_folder(&site.outside);
    let result = run_in(&site, Some(confine(Some(backend), &[&site.project])), "echo >../outside/alive").await;
    assert!(text(&result).contains("Permission denied"), "{result:?}");
    assert_eq!(run_in(&site, None, "echo >../outside/alive").await.exit_code, Some(0));
}

async fn ordinary_work_is_possible(backend: Backend) {
    let site = Site::new();
    fs::write(site.outside.join("file"), "read\n").unwrap();
    let script = "set -e; mkdir a b; cp ../outside/file a; ln a/file b; chmod +x b/file; cat b/file >/dev/stderr; \
                  rm -r a b; echo >/dev/null; exit 3";
    let result = run_in(&site, Some(confine(Some(backend), &[&site.project, &site.top.join("missing")])), script).await;
    assert_eq!((result.exit_code, text(&result)), (Some(3), "read\n".into()));
    assert_eq!(site.project.read_dir().unwrap().count(), 0, "the sandbox left litter");
}

async fn no_capability_is_left(backend: Backend) {
    let script = "cat /proc/self/status";
    let status = text(&run_in(&Site::new(), Some(confine(Some(backend), &[])), script).await);
    for line in ["CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }
}

async fn a_terminal_works(backend: Backend) {
    process::check_terminal(Some(confine(Some(backend), &[]))).await;
}

/// The test runs itself on a terminal of its own, and tries to type into that.
#[allow(unsafe_code)]
async fn no_keys_can_be_faked(backend: Backend) {
    if env::var_os("ROLLBOOK_TEST_TYPE").is_some() {
        // SAFETY: the request reads one byte, from a string that has it.
        let failed = unsafe { libc::ioctl(0, libc::TIOCSTI, c" ".as_ptr()) } != 0;
        // A kernel that has turned the request off for everybody gives another error.
        return println!("refused: {}", failed && io::Error::last_os_error().raw_os_error() == Some(libc::EPERM));
    }
    for (confinement, outcome) in [(Some(confine(Some(backend), &[])), "refused: true"), (None, "refused: false")] {
        let argv = ["env".into(), "ROLLBOOK_TEST_TYPE=1".into()].into_iter().chain(this_test()).collect();
        let result = run(&processes(), Command { argv, confinement, tty: true, ..shell("", Path::new("/")) }).await;
        assert!(text(&result).contains(outcome), "{}", text(&result));
    }
}

async fn cancel_ends_everything(backend: Backend) {
    process::check_cancel_ends_everything(|folder| Some(confine(Some(backend), &[folder]))).await;
}

async fn nothing_outlives_a_killed_agent(backend: Backend) {
    process::check_nothing_outlives_a_killed_agent(|folder| Some(confine(Some(backend), &[folder]))).await;
}

async fn other_processes_are_hidden_and_modes_outside_are_kept(backend: Backend) {
    let site = Site::new();
    let read_only = || Some(confine(Some(backend), &[]));
    let namespace = text(&run_in(&site, read_only(), "readlink /proc/self/ns/pid").await);
    assert!(
        namespace.starts_with("pid:") && Path::new(namespace.trim()) != fs::read_link("/proc/self/ns/pid").unwrap()
    );
    assert_eq!(run_in(&site, read_only(), "test -w /proc/sys/vm/swappiness").await.exit_code, Some(1));

    let changed = || fs::metadata(&site.outside).unwrap().permissions().mode() & 0o777 == 0o711;
    check_denied(&site, "chmod 711 ../outside", changed, confine(Some(backend), &[&site.project]), None).await;
}

#[test]
#[ignore = "needs bubblewrap"]
fn bubblewrap_is_preferred() {
    assert_eq!(detect_backend(&Site::new().project, false), Some(Backend::Bubblewrap));
    assert!(crate::backend::works_in(Backend::Namespaces, Path::new("/")));
}

#[test]
fn bwrap_is_never_taken_from_a_relative_entry_or_the_working_folder() {
    let site = Site::new();
    for folder in [&site.project, &site.outside] {
        fs::write(folder.join("bwrap"), "").unwrap();
        fs::set_permissions(folder.join("bwrap"), fs::Permissions::from_mode(0o755)).unwrap();
    }
    symlink(site.project.join("bwrap"), site.top.join("bwrap")).unwrap();
    let up: PathBuf = env::current_dir().unwrap().iter().skip(1).map(|_| "..").collect();
    let relative = up.join(site.outside.strip_prefix("/").unwrap());
    assert!(relative.join("bwrap").exists());

    let find = |folders: &[&PathBuf]| {
        bubblewrap::find(&env::join_paths(folders).unwrap(), "bwrap", std::slice::from_ref(&site.project))
    };
    assert_eq!(find(&[&relative, &site.project, &site.top]), None);
    assert_eq!(find(&[&site.project, &site.outside]), Some(site.outside.join("bwrap")));
}

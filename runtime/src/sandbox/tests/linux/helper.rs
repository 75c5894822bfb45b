//! The helper that a sandbox keeps, and what happens when a part of the sandbox is killed.

use std::fs;
use std::path::Path;

use rollbook_machine::Backend;
use rollbook_trace::event::CallStatus;
use rustix::process::{Pid, Signal, kill_process};

use super::{Site, confine};
use crate::process::tests::{LONG, Witness, eventually, processes, run, send, shell, start, text};
use crate::process::{Command, Processes};

with_each_backend!(
    one_helper_starts_every_command,
    a_killed_helper_fails_the_call_and_is_replaced,
    a_killed_sandbox_keeper_leaves_nothing_behind,
    a_command_that_kills_its_keeper_leaves_no_orphan,
    a_command_cannot_reach_into_the_helper,
    a_standby_takes_the_next_command_and_a_killed_one_is_replaced,
);
with_each_backend!(namespaces: no_command_sees_a_standby, a_background_job_lasts_until_the_session_ends, an_idle_sandbox_leaves_no_placeholder_between_turns);

fn in_project(site: &Site, backend: Backend, script: &str) -> Command {
    Command { confinement: Some(confine(Some(backend), &[&site.project])), ..shell(script, &site.project) }
}

/// Starts a command that waits, and gives the machine's numbers of it and of each process above it, with their names.
async fn lineage(session: &Processes, site: &Site, backend: Backend, number: u64) -> Vec<(Pid, String)> {
    let mark = format!("{}-{number}", site.top.display());
    let script = format!("exec 3>>alive; setsid sleep 90 & echo ready; wait # {mark}");
    start(session, Command { number, ..in_project(site, backend, &script) }).await;
    let has_mark = |folder: &Path| fs::read_to_string(folder.join("cmdline")).is_ok_and(|line| line.contains(&mark));
    let folder = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).find(|it| has_mark(it)).unwrap();
    let mut number: u32 = folder.file_name().unwrap().to_str().unwrap().parse().unwrap();
    let mut found = Vec::new();
    while number != std::process::id() {
        let status = fs::read_to_string(format!("/proc/{number}/status")).unwrap();
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned();
        found.push((Pid::from_raw(number as i32).unwrap(), field("Name:")));
        number = field("PPid:").parse().unwrap();
    }
    found
}

fn helper_in(lineage: &[(Pid, String)]) -> Pid {
    lineage.iter().find(|(_, name)| name == "sandbox-helper").unwrap().0
}

async fn one_helper_starts_every_command(backend: Backend) {
    let site = Site::new();
    let session = processes();
    let first = lineage(&session, &site, backend, 1).await;
    session.end(1);
    assert_eq!(run(&session, Command { number: 2, ..in_project(&site, backend, "true") }).await.exit_code, Some(0));
    let second = lineage(&session, &site, backend, 3).await;
    assert_eq!(helper_in(&first), helper_in(&second));
    assert_eq!(second.last().unwrap().1, "sandbox-keeper");

    drop(session);
    let left: Vec<_> = second.iter().filter(|(pid, _)| Path::new(&format!("/proc/{pid}")).exists()).collect();
    assert!(left.is_empty(), "{left:?}");
}

/// Waits until `helper` is idle and has a standby, and gives that.
fn standby_of(helper: Pid) -> Pid {
    let parent = |pid: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    let is_standby = |pid: &String| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "command-standby\n")
            && parent(pid).and_then(|keeper| parent(&keeper)) == Some(helper.to_string())
    };
    let find = || fs::read_dir("/proc").unwrap().flatten().flat_map(|it| it.file_name().into_string()).find(is_standby);
    eventually("there is a standby", || find().is_some());
    Pid::from_raw(find().unwrap().parse().unwrap()).unwrap()
}

async fn a_standby_takes_the_next_command_and_a_killed_one_is_replaced(backend: Backend) {
    let site = Site::new();
    let session = processes();
    let helper = helper_in(&lineage(&session, &site, backend, 1).await);
    session.end(1);
    let standby = standby_of(helper);
    assert_eq!(lineage(&session, &site, backend, 2).await[0].0, standby);
    session.end(2);

    let killed = standby_of(helper);
    kill_process(killed, Signal::KILL).unwrap();
    eventually("the standby is gone", || !Path::new(&format!("/proc/{killed}")).exists());
    assert_eq!(text(&run(&session, in_project(&site, backend, "echo again")).await), "again\n");

    let idle = standby_of(helper);
    drop(session);
    assert!(!Path::new(&format!("/proc/{idle}")).exists());
}

async fn no_command_sees_a_standby(backend: Backend) {
    let site = Site::new();
    let session = processes();
    let helper = helper_in(&lineage(&session, &site, backend, 1).await);
    session.end(1);
    standby_of(helper);
    let script = "sleep 0.1; cat /proc/[0-9]*/comm";
    let printed = text(&run(&session, in_project(&site, backend, script)).await);
    assert!(printed.contains("command-keeper") && !printed.contains("standby"), "{printed}");
}

async fn a_killed_helper_fails_the_call_and_is_replaced(backend: Backend) {
    let site = Site::new();
    let session = processes();
    let witness = Witness::in_folder(&site.project);
    let helper = helper_in(&lineage(&session, &site, backend, 1).await);
    kill_process(helper, Signal::KILL).unwrap();
    let result = send(&session, "", LONG).await;
    assert!(
        result.status == CallStatus::Failed && text(&result).contains("killed together with its sandbox"),
        "{result:?}"
    );
    assert!(!witness.sees_life());

    // So is one that dies between two commands.
    let next = helper_in(&lineage(&session, &site, backend, 2).await);
    assert_ne!(next, helper);
    session.end(2);
    kill_process(next, Signal::KILL).unwrap();
    eventually("the helper is gone", || !Path::new(&format!("/proc/{next}")).exists());
    assert_eq!(text(&run(&session, in_project(&site, backend, "echo again")).await), "again\n");
}

async fn a_killed_sandbox_keeper_leaves_nothing_behind(backend: Backend) {
    let site = Site::new();
    let session = processes();
    let witness = Witness::in_folder(&site.project);
    kill_process(lineage(&session, &site, backend, 2).await.last().unwrap().0, Signal::KILL).unwrap();
    drop(session);
    eventually("the command's processes end", || !witness.sees_life());
    assert_eq!(site.project.read_dir().unwrap().count(), 1);
}

async fn a_command_that_kills_its_keeper_leaves_no_orphan(backend: Backend) {
    let site = Site::new();
    let session = processes();
    let witness = Witness::in_folder(&site.project);
    let result = run(&session, in_project(&site, backend, "exec 3>alive; setsid sleep 90 & kill -9 $PPID; wait")).await;
    assert_eq!(result.status, CallStatus::Failed);
    assert!(!witness.sees_life());
    assert_eq!(run(&session, in_project(&site, backend, "true")).await.exit_code, Some(0));
}

async fn a_command_cannot_reach_into_the_helper(backend: Backend) {
    let site = Site::new();
    let script = "for part in fd/0 exe environ; do head -c1 /proc/$PPID/$part 2>&1 >/dev/null; done; ls /proc/self/fd";
    let printed = text(&run(&processes(), in_project(&site, backend, script)).await);
    assert_eq!(printed.matches("Permission denied").count(), 3, "{printed}");
    assert!(printed.ends_with("\n0\n1\n2\n3\n"), "{printed}");
}

async fn a_background_job_lasts_until_the_session_ends(backend: Backend) {
    let site = Site::new();
    let session = processes();
    let witness = Witness::in_folder(&site.project);
    run(&session, in_project(&site, backend, "exec 3>alive; sleep 90 & echo $! >job")).await;
    assert_eq!(session.end_turn(), None);
    assert_eq!(run(&session, in_project(&site, backend, "kill -0 $(cat job)")).await.exit_code, Some(0));
    drop(session);
    assert!(!witness.sees_life());
}

async fn an_idle_sandbox_leaves_no_placeholder_between_turns(backend: Backend) {
    let site = Site::new();
    let session = processes();
    let count = || site.project.read_dir().unwrap().count();
    run(&session, in_project(&site, backend, "true")).await;
    assert_eq!(count(), 3);
    session.end_turn();
    assert_eq!(count(), 0);

    // Nor for a command that is allowed out of it, such as `git clone URL .`.
    run(&session, in_project(&site, backend, "true")).await;
    assert_eq!(text(&run(&session, shell("ls -A", &site.project)).await), "");
}

//! Protected paths. A backend with mounts refuses a change, and under Landlock it is undone.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs, thread};

use rollbook_machine::{Backend, Confinement};
use rollbook_trace::event::CallResult;

use super::{Site, check_denied, confine};
use crate::process::tests::{LONG, eventually, processes, run, send, shell, start, text, this_test};
use crate::process::{Command, Processes};

with_each_backend!(
    a_repository_comes_through_every_kind_of_change,
    a_missing_name_cannot_be_made,
    a_protected_link_cannot_be_replaced,
    a_shared_folder_gets_no_placeholder_and_no_repository,
    reading_a_repository_is_no_change,
    the_user_s_own_change_between_commands_stays,
    a_path_that_is_too_large_to_save_holds_too,
    a_change_does_not_outlast_a_killed_agent,
);
with_each_backend!(namespaces: no_folder_above_a_protected_path_can_be_moved, a_session_that_ends_leaves_another_s_protection_in_place);

/// Each path below `top` with its mode and content.
fn contents(top: &Path) -> Vec<(PathBuf, u32, Vec<u8>)> {
    let Ok(found) = top.symlink_metadata() else { return Vec::new() };
    let mut all = vec![(top.to_owned(), found.permissions().mode(), fs::read(top).unwrap_or_default())];
    if found.is_dir() {
        all.extend(top.read_dir().unwrap().flat_map(|entry| contents(&entry.unwrap().path())));
    }
    all.sort();
    all
}

fn with_repository(folder: &Path) {
    fs::create_dir_all(folder.join(".git/hooks")).unwrap();
    fs::write(folder.join(".git/config"), "[core]\n").unwrap();
}

/// Runs `script`, and removes what an undo kept of its changes.
async fn attempt(session: &Processes, site: &Site, confinement: &Confinement, script: &str) -> CallResult {
    let result = run(session, Command { confinement: Some(confinement.clone()), ..shell(script, &site.project) }).await;
    if let Some((_, rest)) = text(&result).split_once("is kept in ") {
        _ = fs::remove_dir_all(rest.split_once(". ").unwrap().0);
    }
    result
}

async fn a_repository_comes_through_every_kind_of_change(backend: Backend) {
    for script in [
        "echo evil >.git/hooks/pre-commit",
        "echo evil >>.git/config",
        "printf '[evil]' | dd of=.git/config conv=notrunc",
        "rm -r .git",
        "mv .git aside && mkdir .git",
        "chmod 777 .git/hooks",
        "rm -r .git/hooks && ln -s ../../outside .git/hooks",
        "echo evil >.git/hooks/pre-commit && chmod 500 .git/hooks",
        "echo evil >vendor/lib/.git/hooks/pre-commit",
        "mv vendor aside && ln -s ../outside vendor",
    ] {
        let site = Site::new();
        with_repository(&site.project);
        with_repository(&site.project.join("vendor/lib"));
        let protected = vec![site.project.join("vendor/lib/.git")];
        let all = || [&site.project.join(".git"), &protected[0], &site.outside].map(|top| contents(top));
        let before = all();
        let confinement = Confinement { protected: protected.clone(), ..confine(Some(backend), &[&site.project]) };
        let session = processes();
        let result = attempt(&session, &site, &confinement, script).await;
        assert!(result.exit_code != Some(0) && all() == before, "{script}: {}", text(&result));
        assert_eq!(
            text(&result).contains("That was undone"),
            backend == Backend::Landlock,
            "{script}: {}",
            text(&result)
        );

        assert_eq!(run(&session, shell(script, &site.project)).await.exit_code, Some(0), "control of {script}");
        assert!(all() != before, "control of {script}");
        _ = fs::set_permissions(site.project.join(".git/hooks"), fs::Permissions::from_mode(0o755));
    }
}

async fn a_missing_name_cannot_be_made(backend: Backend) {
    for name in [".git", ".rollbook", ".agents"] {
        let site = Site::new();
        let session = processes();
        let script = format!("rmdir {name}; mkdir -p {name} && touch {name}/file");
        let result = attempt(&session, &site, &confine(Some(backend), &[&site.project]), &script).await;
        drop(session);
        assert!(result.exit_code != Some(0) && site.project.read_dir().unwrap().count() == 0, "{result:?}");
    }
}

async fn a_protected_link_cannot_be_replaced(backend: Backend) {
    let site = Site::new();
    symlink(&site.outside, site.project.join(".agents")).unwrap();
    let confinement = confine(Some(backend), &[&site.project]);
    let result = attempt(&processes(), &site, &confinement, "rm .agents && mkdir -p .agents/skills").await;
    assert!(result.exit_code == Some(1) && text(&result).contains("That was undone"), "{result:?}");
    assert_eq!(fs::read_link(site.project.join(".agents")).unwrap(), site.outside);
}

async fn a_shared_folder_gets_no_placeholder_and_no_repository(backend: Backend) {
    let site = Site::new();
    let session = processes();
    fs::set_permissions(&site.project, fs::Permissions::from_mode(0o1777)).unwrap();
    let confinement = confine(Some(backend), &[&site.project]);
    assert_eq!(text(&attempt(&session, &site, &confinement, "ls -A").await), "");
    assert_eq!(attempt(&session, &site, &confinement, "mkdir -p .git/hooks").await.exit_code, Some(1));
    assert!(!site.project.join(".git").exists());
}

async fn reading_a_repository_is_no_change(backend: Backend) {
    for version in [2, 4] {
        let site = Site::new();
        let session = processes();
        let script = format!(
            "git init -q && mkdir d && echo 1 >d/one && echo 2 >d/other && git add . && git update-index --index-version {version} && \
             git -c user.name=a -c user.email=a@example.com commit -qm first"
        );
        assert_eq!(run(&session, shell(&script, &site.project)).await.exit_code, Some(0));
        let confinement = confine(Some(backend), &[&site.project]);
        let script = "touch -d 2001-01-01 d/one && git diff && git status --short && git clone -q . copy";
        let result = attempt(&session, &site, &confinement, script).await;
        assert_eq!((result.exit_code, text(&result)), (Some(0), String::new()));

        let result = attempt(&session, &site, &confinement, "git update-index --chmod=+x d/other").await;
        assert_ne!(result.exit_code, Some(0));
        assert_eq!(text(&run(&session, shell("git diff --cached", &site.project)).await), "");
    }
}

async fn the_user_s_own_change_between_commands_stays(backend: Backend) {
    let site = Site::new();
    let session = processes();
    with_repository(&site.project);
    let config = site.project.join(".git/config");
    let confinement = confine(Some(backend), &[&site.project]);
    attempt(&session, &site, &confinement, "true").await;
    fs::write(&config, "[user]\n").unwrap();
    assert_eq!(attempt(&session, &site, &confinement, "true").await.exit_code, Some(0));

    // So does that of an approved command, and one made after the turn, whatever was left running.
    let waiting = |number| Command {
        number,
        confinement: Some(confinement.clone()),
        ..shell("echo ready; sleep 90", &site.project)
    };
    start(&session, waiting(2)).await;
    assert_eq!(run(&session, shell("echo '[approved]' >>.git/config", &site.project)).await.exit_code, Some(0));
    start(&session, waiting(3)).await;
    assert_eq!(session.end_turn(), None);
    fs::write(site.project.join(".git/HEAD"), "").unwrap();
    assert_eq!(attempt(&session, &site, &confinement, "true").await.exit_code, Some(0));
    drop(session);
    assert!(fs::read_to_string(config).unwrap() == "[user]\n[approved]\n" && site.project.join(".git/HEAD").exists());
}

async fn a_path_that_is_too_large_to_save_holds_too(backend: Backend) {
    let site = Site::new();
    fs::create_dir_all(site.project.join("data")).unwrap();
    let large = site.project.join("data/large");
    fs::File::create(&large).unwrap().set_len(2 << 30).unwrap();
    fs::write(site.project.join("small"), "").unwrap();
    let confinement = Confinement { protected: vec![large.clone()], ..confine(Some(backend), &[&site.project]) };
    let session = processes();
    for script in ["rm data/large", ": >data/large", "mv data aside"] {
        assert_ne!(attempt(&session, &site, &confinement, script).await.exit_code, Some(0), "{script}");
        assert_eq!(large.metadata().unwrap().len(), 2 << 30);
    }
    assert_eq!(attempt(&session, &site, &confinement, "echo more >>small").await.exit_code, Some(0));
}

/// The test runs again as the agent, and is killed while its command runs.
async fn a_change_does_not_outlast_a_killed_agent(backend: Backend) {
    const TOP: &str = "ROLLBOOK_TEST_SITE";
    if let Some(top) = env::var_os(TOP).map(PathBuf::from) {
        let project = top.join("project");
        let session = Processes::new(top.join("outside"));
        let script = "echo evil >>.git/config; echo ready; sleep 90";
        let command = Command { confinement: Some(confine(Some(backend), &[&project])), ..shell(script, &project) };
        session.exec(command, |printed| println!("{}", String::from_utf8_lossy(printed)), std::future::pending()).await;
        return thread::sleep(LONG);
    }
    let site = Site::new();
    with_repository(&site.project);
    let before = contents(&site.project);
    let [program, arguments @ ..] = this_test();
    let mut agent = std::process::Command::new(program);
    let mut agent = agent.args(arguments).env(TOP, &site.top).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(agent.stdout.take().unwrap()).lines().any(|line| line.unwrap().ends_with("ready")));
    assert!(contents(&site.project) != before, "the command or its sandbox has left no trace to remove");
    agent.kill().unwrap();
    agent.wait().unwrap();
    eventually("the copies are removed", || site.outside.read_dir().unwrap().count() == 0);
    eventually("the placeholders are removed", || site.project.read_dir().unwrap().count() == 1);
    assert_eq!(contents(&site.project), before);
}

async fn no_folder_above_a_protected_path_can_be_moved(backend: Backend) {
    for (script, effect) in [
        ("touch ../outside/home/config.toml", "outside/home/config.toml"),
        ("mkdir -p ../later/home", "later/home"),
        ("mv ../outside ../aside", "aside/home"),
        ("mv ../project ../aside", "aside/.git"),
    ] {
        let site = Site::new();
        with_repository(&site.project);
        fs::create_dir(site.outside.join("home")).unwrap();
        let protected = vec![site.outside.join("home"), site.top.join("later/home")];
        let denied = Confinement { protected, ..confine(Some(backend), &[&site.top, &site.project]) };
        let happened = || site.top.join(effect).exists();
        check_denied(&site, script, happened, denied, Some(confine(Some(backend), &[&site.top]))).await;
    }
}

async fn a_session_that_ends_leaves_another_s_protection_in_place(backend: Backend) {
    let site = Site::new();
    let session = processes();
    let confinement = confine(Some(backend), &[&site.project]);
    let script = "echo ready; until test -e go; do sleep 0.01; done; mkdir -p .git/hooks";
    start(&session, Command { confinement: Some(confinement.clone()), ..shell(script, &site.project) }).await;
    assert_eq!(attempt(&processes(), &site, &confinement, "true").await.exit_code, Some(0));
    fs::write(site.project.join("go"), "").unwrap();
    assert_eq!(send(&session, "", LONG).await.exit_code, Some(1));
    drop(session);
    assert_eq!(site.project.read_dir().unwrap().count(), 1);
}

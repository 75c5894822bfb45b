//! Credentials. `outside` is the user's home.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rollbook_machine::{Backend, Confinement};

use super::{Site, confine};
use crate::Credentials;
use crate::credentials::CredentialFiles;
use crate::process::tests::{LONG, processes, run, send, shell, start, text};
use crate::process::{Command, Processes};

with_each_backend!(
    credentials_cannot_be_read_and_skills_can,
    a_home_that_is_writable_gives_nothing_away,
    a_file_that_is_replaced_or_made_later_is_closed_too,
    a_file_of_settings_is_read_less_its_login,
    each_command_finds_the_home_as_it_is_then,
);

const SECRETS: [&str; 5] =
    [".ssh/id_ed25519", ".netrc", ".config/gh/hosts.yml", ".claude/.credentials.json", "store/config.toml"];

fn write(path: &Path, content: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn home_with_secrets() -> (Site, CredentialFiles) {
    let site = Site::new();
    SECRETS.iter().for_each(|path| write(&site.outside.join(path), "SECRET\n"));
    let env = vec![("HOME".into(), site.outside.clone().into())];
    let files = CredentialFiles::new(&Credentials::default(), &env, &site.project, &[site.outside.join("store")]);
    (site, files)
}

fn command(site: &Site, files: &CredentialFiles, confinement: &Confinement, script: &str) -> Command {
    let confinement = Some(Confinement { unreadable: files.now(), ..confinement.clone() });
    Command { confinement, ..shell(&format!("cd ../outside; {script}"), &site.project) }
}

async fn printed(session: &Processes, command: Command) -> String {
    let result = run(session, Command { number: 2, ..command }).await;
    assert!(result.exit_code.is_some(), "{}", text(&result));
    text(&result)
}

async fn credentials_cannot_be_read_and_skills_can(backend: Backend) {
    let (site, files) = home_with_secrets();
    for path in
        [".claude/skills/a/SKILL.md", "store/memories/MEMORY.md", "dotfiles/skills/b", ".config/editor", "notes"]
    {
        write(&site.outside.join(path), "open\n");
    }
    symlink("../dotfiles/skills", site.outside.join("store/skills")).unwrap();
    symlink(site.outside.join(".ssh"), site.project.join("link")).unwrap();
    let session = processes();
    for writable in [&[][..], &[&*site.project]] {
        let confinement = confine(Some(backend), writable);
        let script = format!("cat {} ../project/link/* /proc/self/root$PWD/.netrc; grep -r SECRE .", SECRETS.join(" "));
        assert!(!printed(&session, command(&site, &files, &confinement, &script)).await.contains("SECRET"));
        assert_eq!(printed(&session, shell(&script, &site.outside)).await.matches("SECRET").count(), 12, "the control");

        let script = "cat .claude/skills/a/SKILL.md store/memories/MEMORY.md store/skills/b .config/editor notes";
        assert_eq!(printed(&session, command(&site, &files, &confinement, script)).await, "open\n".repeat(5));
    }
}

async fn a_home_that_is_writable_gives_nothing_away(backend: Backend) {
    let (site, files) = home_with_secrets();
    let session = processes();
    let confinement = confine(Some(backend), &[&site.top]);
    for script in [
        "mv .ssh moved; mv .config aside; mv .netrc copy; ln .netrc ../project/hard",
        "echo more >>.ssh/id_ed25519; echo key >.ssh/authorized_keys; rm -r .claude store .netrc",
        "cd ..; grep -r SECRE .; echo written >project/file && cat project/file",
    ] {
        let output = printed(&session, command(&site, &files, &confinement, script)).await;
        assert!(!output.contains("SECRET") && output.contains("written") == script.contains("written"), "{output}");
    }
    assert!(SECRETS.iter().all(|path| fs::read(site.outside.join(path)).unwrap() == b"SECRET\n"));
    assert!(!site.outside.join(".ssh/authorized_keys").exists());
}

async fn a_file_that_is_replaced_or_made_later_is_closed_too(backend: Backend) {
    let (site, files) = home_with_secrets();
    let session = processes();
    let confinement = confine(Some(backend), &[&site.project]);
    let read = "cat .netrc .aws/credentials";
    let waiting = format!("echo ready; until test -e ../project/go; do sleep 0.01; done; {read}");
    start(&session, command(&site, &files, &confinement, &waiting)).await;
    write(&site.outside.join("draft"), "SECRET\n");
    fs::rename(site.outside.join("draft"), site.outside.join(".netrc")).unwrap();
    write(&site.outside.join(".aws/credentials"), "SECRET\n");
    write(&site.outside.join("installed/tool"), "open\n");
    write(&site.project.join("go"), "");
    let result = send(&session, "", LONG).await;
    assert!(result.exit_code == Some(1) && !text(&result).contains("SECRET"), "{}", text(&result));

    let output = printed(&session, command(&site, &files, &confinement, &format!("{read} installed/tool"))).await;
    assert!(!output.contains("SECRET") && output.contains("open"), "{output}");
}

/// A helper keeps a ruleset while its folders are unchanged, so those must be settled and not be in the shared `/tmp`.
async fn each_command_finds_the_home_as_it_is_then(backend: Backend) {
    let site = Site::in_folder(std::env::current_exe().unwrap().parent().unwrap());
    write(&site.outside.join(".config/gh/hosts.yml"), "SECRET\n");
    let env = vec![("HOME".into(), site.outside.clone().into())];
    let files = CredentialFiles::new(&Credentials::default(), &env, &site.project, &[]);
    let session = processes();
    let confinement = confine(Some(backend), &[&site.project]);
    let read = || command(&site, &files, &confinement, "cat notes .config/editor .config/gh/* .netrc 2>/dev/null");
    let changes = [("notes", "1", "1"), ("notes", "2", "2"), (".config/editor", "3", "23"), (".netrc", "SECRET", "23")];
    for (path, content, expected) in changes {
        std::thread::sleep(std::time::Duration::from_millis(60));
        printed(&session, read()).await;
        write(&site.project.join("draft"), content);
        fs::rename(site.project.join("draft"), site.outside.join(path)).unwrap();
        assert_eq!(printed(&session, read()).await, expected);
    }
}

async fn a_file_of_settings_is_read_less_its_login(backend: Backend) {
    let (site, files) = home_with_secrets();
    write(&site.outside.join(".npmrc"), "registry=https://npm.example.com/\n//npm.example.com/:_authToken=SECRET\n");
    let script = "cat ${NPM_CONFIG_USERCONFIG:-.npmrc}; grep -s SECRE .npmrc";
    let output = printed(&processes(), command(&site, &files, &confine(Some(backend), &[&site.project]), script)).await;
    assert_eq!(output, "registry=https://npm.example.com/\n");
}

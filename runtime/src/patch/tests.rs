//! Patches against real files.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rollbook_core::build;
use rollbook_machine::Confinement;
use rollbook_machine::patch::targets;
use rollbook_trace::Digest;
use rollbook_trace::event::{CallResult, CallStatus, Change, FileChange};
use tempfile::TempDir;

use super::{Draft, apply};
use crate::process::tests::text;

fn wrap(body: &str) -> String {
    format!("*** Begin Patch\n{body}\n*** End Patch\n")
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// Every entry below `top`, with the content of each file.
fn snapshot(top: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut all = BTreeMap::new();
    for entry in top.read_dir().unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            all.extend(snapshot(&entry.path()));
        }
        all.insert(entry.path(), fs::read(entry.path()).ok());
    }
    all
}

#[track_caller]
fn check_edit(before: impl AsRef<[u8]>, chunks: &str, after: impl AsRef<[u8]>) {
    let folder = folder(&[]);
    fs::write(folder.path().join("f"), before).unwrap();
    let result = apply(&wrap(&format!("*** Update File: f\n{chunks}")), folder.path(), None);
    assert_eq!(text(&result), "Success. Updated the following files:\nM f\n");
    let found = fs::read(folder.path().join("f")).unwrap();
    assert_eq!(found.escape_ascii().to_string(), after.as_ref().escape_ascii().to_string());
}

/// The patch fails for `reason`, and nothing below `top` changes.
#[track_caller]
fn check_fails(top: &Path, reason: &str, patch: impl FnOnce() -> CallResult) {
    let before = snapshot(top);
    let result = patch();
    assert_eq!((result.status, result.exit_code, result.files.len()), (CallStatus::Failed, Some(1), 0), "{result:?}");
    assert!(text(&result).contains(reason) && text(&result).ends_with("No file was changed.\n"), "{}", text(&result));
    assert_eq!(snapshot(top), before);
}

#[track_caller]
fn check_refused(content: &str, body: &str, reason: &str) {
    let folder = folder(&[("f", content), ("dir/g", "g\n")]);
    check_fails(folder.path(), reason, || apply(&wrap(body), folder.path(), None));
}

#[test]
fn every_kind_of_section_is_applied_and_reported() {
    let folder = folder(&[("edit", "a\n"), ("gone", "b\n"), ("from", "c\n")]);
    let patch = wrap(
        "*** Add File: new/größe\n+1\n\n+2\n\n*** Update File: edit\n-a\n+A\n*** Delete File: gone\n\
         *** Update File: from\n*** Move to: new/to",
    );
    let result = apply(&patch, folder.path(), None);
    assert_eq!(text(&result), "Success. Updated the following files:\nA new/größe\nM edit\nD gone\nM new/to\n");
    let expected = [
        ("new/größe", Change::Add, Some("1\n\n2\n")),
        ("edit", Change::Update, Some("A\n")),
        ("gone", Change::Delete, None),
        ("from", Change::Delete, None),
        ("new/to", Change::Add, Some("c\n")),
    ];
    let hash = |content: &str| Digest::of(content.as_bytes());
    let files = expected
        .map(|(path, change, content)| build!(FileChange { hash: content.map(hash), ..FileChange::new(path, change) }));
    assert_eq!((result.exit_code, result.files), (Some(0), files.to_vec()));
    assert_eq!(targets(&patch).unwrap(), expected.map(|(path, change, _)| (path.to_owned(), change)));
    for (path, _, content) in expected {
        assert_eq!(fs::read_to_string(folder.path().join(path)).ok().as_deref(), content);
    }
    assert_eq!(snapshot(folder.path()).len(), 4, "a draft or a backup was left");
}

#[test]
fn wrappers_and_stray_whitespace_are_tolerated() {
    for patch in [
        "<<'EOF'\n*** Begin Patch\n*** Delete File: a b\n*** End Patch\nEOF\n",
        "apply_patch <<EOF\n*** Begin Patch\n*** Delete File: a b\n*** End Patch\nEOF",
        "\u{feff}\n  *** Begin Patch \r\n\r\n *** Delete File:  a b \r\n *** End Patch\r\n\n",
    ] {
        assert_eq!(targets(patch), Ok(vec![("a b".into(), Change::Delete)]), "{patch}");
    }
}

#[test]
fn a_malformed_patch_says_where_and_what() {
    assert!(targets("").unwrap_err().contains("first line must be"));
    assert!(targets("*** Begin Patch\n*** Add File: a\n+cut off").unwrap_err().contains("last line must be"));
    check_refused("", "", "names no file");
    check_refused("", "--- a/f", "line 2: --- a/f\nExpected `*** Add File:`");
    check_refused("", "*** Add File: x\ntext", "line 3: text\nEach line of a new file");
    check_refused("", "*** Add File: ", "Expected the path");
    check_refused("", "*** Update File: f\n@@\néx", "line 4: éx\nEach line of a chunk");
    check_refused("a\n", "*** Update File: f\n a", "changes nothing");
}

#[test]
fn what_is_not_removed_keeps_its_bytes() {
    check_edit("a\r\nb\r\n", "+0\n a\n-b\n+c\n+d", "0\r\na\r\nc\r\nd\r\n");
    check_edit("a\nb\r\nc\n", " a\n-b\n+B\n-c\n+C", "a\nB\r\nC\n");
    check_edit("a\nb", "-b\n+c", "a\nc");
    check_edit("a\r\nb", "+c", "a\r\nb\r\nc");
    check_edit("\u{feff}a\n", "-a\n+b", "\u{feff}b\n");
    check_edit(b"caf\xe9\na\n", "-a\n+b", b"caf\xe9\nb\n");
    check_edit("\tx \n“q” – r\ny\n", " x\n \"q\" - r\n-y\n+z", "\tx \n“q” – r\nz\n");
    check_edit("", "+a", "a\n");
    check_edit("a\n", "-a", "");
}

#[test]
fn chunks_find_their_place() {
    let two = "def f():\n  x\ndef g():\n  x\n";
    check_edit(two, "@@ def g():\n-  x\n+  y", "def f():\n  x\ndef g():\n  y\n");
    check_edit(two, "@@ def f\n def f():\n-  x\n+  y", "def f():\n  y\ndef g():\n  x\n");
    check_edit(two, "@@ def f():\n+  w", "def f():\n  w\n  x\ndef g():\n  x\n");
    check_edit(two, "-  x\n+  y\n*** End of File", "def f():\n  x\ndef g():\n  y\n");
    check_edit(two, "-  x\n+  1\n@@\n-  x\n+  2", "def f():\n  1\ndef g():\n  2\n");
    check_edit(two, "@@ -4,1 +4,1 @@ def g():\n-  x\n+  y", "def f():\n  x\ndef g():\n  y\n");
    check_edit("A\n f\n  x\nB\n f\n  x\n", "@@ B\n@@  f\n-  x\n+  y", "A\n f\n  x\nB\n f\n  y\n");
    check_edit("a\nb\n", "@@ -90,1 +90,1 @@\n-b\n+c\n\n", "a\nc\n");
    check_edit("a\nb\n", "@@ -1,0 +2 @@\n+x", "a\nx\nb\n");
    check_edit("a\nb\n", "+z\n@@\n-a\n+A", "A\nb\nz\n");
    check_edit(" x\nx\n", "-x\n+y", " x\ny\n");
    check_edit("*** Add File: x\na\n", " *** Add File: x\n-a\n+b", "*** Add File: x\nb\n");
}

#[test]
fn a_chunk_without_one_clear_place_is_refused_with_help() {
    let update = |chunks: &str| format!("*** Update File: f\n{chunks}");
    check_refused("x\na\nx\n", &update("-x\n+y"), "fits both at line 1 and at line 3");
    check_refused("f\nx\nf\nx\n", &update("@@ f\n-x\n+y"), "fits both at line 2 and at line 4");
    check_refused("a\nb\nc\n", &update(" b\n-see\n+d"), "differs at line 3:\n  patch: see\n  file:  c");
    check_refused("a\nb\n", &update("-b\n+B\n@@\n-a\n+A"), "chunk 2 starts at line 1, before the end");
    check_refused("a\n", &update("@@ fn main\n-a"), "names after `@@`: fn main");
    check_refused("a\nb\n", &update("-a\n*** End of File"), "not the end of the file");
    check_refused("a\n", &update(" a\n-b"), "the file ends where");
    check_refused("", &update("-q"), "are not in the file");
}

#[test]
fn nothing_is_overwritten_by_surprise() {
    check_refused("a\n", "*** Add File: f\n+b", "exists already");
    check_refused("a\n", "*** Update File: f\n*** Move to: dir/g", "exists already");
    check_refused("a\n", "*** Delete File: dir", "is a folder");
    check_refused("a\n", "*** Update File: dir\n+a", "not a regular file");
    check_refused("a\n", "*** Delete File: f\n*** Update File: ./f\n+a", "no such file");
}

#[test]
fn a_late_failure_takes_everything_back() {
    let early = "*** Update File: f\n-a\n+b\n*** Delete File: dir/g\n*** Add File: new/deep/h\n+h";
    check_refused("a\n", &format!("{early}\n*** Delete File: missing"), "Cannot delete missing");
    // Each section is fine alone, so this fails only when the last file is put in place.
    check_refused("a\n", &format!("{early}\n*** Add File: new\n+n"), "Cannot write new");
}

#[test]
fn modes_survive_an_edit_a_move_and_a_rewrite() {
    let folder = folder(&[("f", "a\n")]);
    fs::set_permissions(folder.path().join("f"), fs::Permissions::from_mode(0o751)).unwrap();
    for (body, path, content) in [
        ("*** Update File: f\n-a\n+b\n*** Update File: f\n-b\n+c", "f", "c\n"),
        ("*** Delete File: f\n*** Add File: f\n+d", "f", "d\n"),
        ("*** Update File: f\n*** Move to: g\n-d\n+e", "g", "e\n"),
    ] {
        assert_eq!(apply(&wrap(body), folder.path(), None).exit_code, Some(0));
        let path = folder.path().join(path);
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o7777, 0o751);
    }
}

/// A project, a folder beside it, and links from one to the other.
fn site() -> (TempDir, PathBuf, Confinement) {
    let top = folder(&[("project/sub/f", "a\n"), ("project/.git/config", "a\n"), ("outside/f", "a\n")]);
    let project = top.path().join("project");
    for (target, name) in [("../outside", "folder"), ("../outside/f", "file"), (".git", "git"), ("sub/f", "inner")] {
        symlink(target, project.join(name)).unwrap();
    }
    let writable = vec![project.clone()];
    let protected = vec![project.join("home")];
    (top, project, Confinement { writable, protected, ..Confinement::default() })
}

#[test]
fn patches_obey_the_roots_and_the_protected_paths() {
    for (body, reason) in [
        ("*** Add File: ../outside/new\n+b", "outside the sandbox"),
        ("*** Add File: missing/../folder/new\n+b", "outside the sandbox"),
        ("*** Add File: folder/../new\n+b", "outside the sandbox"),
        ("*** Update File: file\n+b", "outside the sandbox"),
        ("*** Delete File: folder/f", "outside the sandbox"),
        ("*** Update File: sub/f\n*** Move to: folder/g", "outside the sandbox"),
        ("*** Update File: folder/f\n*** Move to: g", "outside the sandbox"),
        ("*** Update File: git/config\n+b", ".git read-only"),
        ("*** Add File: .agents/skills/x\n+b", ".agents read-only"),
        ("*** Add File: .rollbook\n+b", ".rollbook read-only"),
        ("*** Add File: home/config.toml\n+b", "home read-only"),
    ] {
        let (top, project, confinement) = site();
        check_fails(top.path(), reason, || apply(&wrap(body), &project, Some(&confinement)));
        assert_eq!(apply(&wrap(body), &project, None).exit_code, Some(0), "control of {body}");
    }
    let (top, project, confinement) = site();
    let read_only = Confinement { writable: Vec::new(), ..confinement };
    check_fails(top.path(), "is read-only", || apply(&wrap("*** Delete File: sub/f"), &project, Some(&read_only)));
}

#[test]
fn an_edit_follows_a_symbolic_link_and_nothing_reaches_through_other_links() {
    let (top, project, confinement) = site();
    fs::hard_link(top.path().join("outside/f"), project.join("hard")).unwrap();
    let patch = wrap("*** Update File: inner\n+b\n*** Update File: hard\n+b\n*** Delete File: file");
    let result = apply(&patch, &project, Some(&confinement));
    assert_eq!(result.files.iter().map(|file| &file.path).collect::<Vec<_>>(), ["sub/f", "hard", "file"]);
    assert!(project.join("inner").is_symlink() && !project.join("file").is_symlink());
    assert_eq!(fs::read_to_string(project.join("inner")).unwrap(), "a\nb\n");
    assert_eq!(fs::read_to_string(top.path().join("outside/f")).unwrap(), "a\n");

    symlink("loop", project.join("loop")).unwrap();
    check_fails(top.path(), "symbolic links", || apply(&wrap("*** Update File: loop\n+b"), &project, None));
}

#[test]
fn a_link_swapped_in_after_the_check_leads_nowhere() {
    for body in ["*** Update File: sub/f\n+b", "*** Add File: sub/new/g\n+b", "*** Delete File: sub/f"] {
        for (swapped, link) in [("sub", "folder"), ("sub/f", "absolute")] {
            let (top, project, confinement) = site();
            symlink(top.path().join("outside/f"), project.join("absolute")).unwrap();
            let before = snapshot(&top.path().join("outside"));
            let draft = Draft::of(&wrap(body), &project, Some(&confinement)).unwrap();
            fs::rename(project.join(swapped), project.join("aside")).unwrap();
            fs::rename(project.join(link), project.join(swapped)).unwrap();
            // A link in the file's own place is replaced, not followed.
            assert_eq!(draft.commit().is_ok(), swapped == "sub/f", "{body}");
            assert_eq!(snapshot(&top.path().join("outside")), before);
        }
    }
}

#[test]
fn no_sequence_of_lines_panics() {
    let lines = ["@@", "@@ a", "@@ -0,0 +1 @@", "@@ -9 +9 @@", " a", "-a", "-b", "+c", "", "*** End of File"];
    let mut applied = 0;
    for number in 0..lines.len().pow(4) {
        let body: Vec<_> = (0..4).map(|place| lines[number / lines.len().pow(place) % lines.len()]).collect();
        let patch = wrap(&format!("*** Update File: f\n{}", body.join("\n")));
        let Ok(sections) = rollbook_machine::patch::parse::parse(&patch) else { continue };
        let [super::Section::Update { chunks, .. }] = &sections[..] else { panic!("{patch}") };
        for content in ["", "a", "a\n\nb\na\n"] {
            let Ok(edited) = super::edit::apply(content.as_bytes(), chunks) else { continue };
            let count = |line: &str| body.iter().filter(|written| **written == line).count();
            let letters = |text: &[u8], letter: u8| text.iter().filter(|byte| **byte == letter).count();
            assert_eq!(letters(&edited, b'c'), count("+c"), "{patch}");
            assert_eq!(letters(&edited, b'a') + count("-a"), letters(content.as_bytes(), b'a'), "{patch}");
            applied += 1;
        }
    }
    assert!(applied > 1000);
}

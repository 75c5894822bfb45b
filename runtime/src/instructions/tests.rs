use std::fs;
use std::os::unix::fs::symlink;

use rollbook_core::os::RealPath;

use super::*;

/// A temporary folder with a project in `repo`, Rollbook's home in `home` and the user's in `user`.
struct World {
    _folder: tempfile::TempDir,
    top: PathBuf,
}

impl World {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let world = Self { top: folder.path().real_path().unwrap(), _folder: folder };
        for (path, text) in [("repo/.root", "")].iter().chain(files) {
            fs::write(world.place(path), text).unwrap();
        }
        world
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.top.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn fifo(&self, path: &str) {
        assert!(std::process::Command::new("mkfifo").arg(self.place(path)).status().unwrap().success());
    }

    /// Discovers with every budget at `bytes`.
    fn discover(&self, cwd: &str, bytes: u64) -> Found {
        fs::create_dir_all(self.top.join(cwd)).unwrap();
        let settings = rollbook_core::build!(Settings {
            project_root_markers: vec![".root".into()],
            project_doc_fallback_filenames: vec!["CLAUDE.md".into(), "AGENTS.md".into()],
            project_doc_max_bytes: bytes,
            skills_max_bytes: bytes,
            outline_max_bytes: bytes,
            ..Settings::default()
        });
        discover(&Search {
            cwd: &self.top.join(cwd),
            home: &self.top.join("home"),
            user_home: Some(&self.top.join("user")),
            settings: &settings,
        })
    }

    fn short(&self, text: &str) -> String {
        text.replace(&format!("{}/", self.top.display()), "")
    }

    fn fates(&self, found: &Found) -> Vec<String> {
        let ours = found.candidates.iter().filter(|candidate| Path::new(&candidate.path).starts_with(&self.top));
        ours.map(|candidate| self.short(&format!("{}: {}", candidate.path, candidate.fate))).collect()
    }
}

#[track_caller]
fn check(files: &[(&str, &str)], cwd: &str, bytes: u64, sections: &[&str], fates: &[&str]) -> Found {
    let world = World::with(files);
    let found = world.discover(cwd, bytes);
    let body = sections.join("\n\n");
    let message = format!("# AGENTS.md instructions for {cwd}\n\n<INSTRUCTIONS>\n{body}\n</INSTRUCTIONS>");
    assert_eq!(found.project.as_deref().map(|text| world.short(text)), (!sections.is_empty()).then_some(message));
    assert_eq!(world.fates(&found), fates);
    found
}

fn skill(name: &str, description: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\nThe body.\n")
}

#[test]
fn no_file_gives_no_message() {
    let found = check(&[], "repo", 100, &[], &[]);
    assert_eq!((found.skills, found.warnings), (None, vec![]));
}

#[test]
fn the_root_file_is_loaded_without_its_byte_order_mark() {
    let files = [("repo/AGENTS.md", "\u{feff}Be brief.\r\n")];
    check(&files, "repo", 100, &["--- repo/AGENTS.md ---\nBe brief."], &["repo/AGENTS.md: loaded"]);
}

#[test]
fn nested_files_go_from_home_and_root_down_to_the_working_folder() {
    let files = [("repo/a/b/AGENTS.md", "b"), ("repo/AGENTS.md", "r"), ("home/AGENTS.md", "h"), ("AGENTS.md", "x")];
    let sections = ["--- home/AGENTS.md ---\nh", "--- repo/AGENTS.md ---\nr", "--- repo/a/b/AGENTS.md ---\nb"];
    let fates = [
        "home/AGENTS.md: loaded",
        "AGENTS.md: above the project root, repo",
        "repo/AGENTS.md: loaded",
        "repo/a/b/AGENTS.md: loaded",
    ];
    check(&files, "repo/a/b", 100, &sections, &fates);
}

#[test]
fn another_working_folder_gets_other_files() {
    let files = [("repo/a/AGENTS.md", "a"), ("repo/b/AGENTS.md", "b"), ("repo/b/c/AGENTS.md", "c")];
    check(&files, "repo/a", 100, &["--- repo/a/AGENTS.md ---\na"], &["repo/a/AGENTS.md: loaded"]);
    check(&files, "repo/b", 100, &["--- repo/b/AGENTS.md ---\nb"], &["repo/b/AGENTS.md: loaded"]);
}

#[test]
fn without_a_marker_the_working_folder_is_the_root() {
    let files = [("loose/AGENTS.md", "x"), ("loose/a/AGENTS.md", "a")];
    let fates = ["loose/AGENTS.md: above the project root, loose/a", "loose/a/AGENTS.md: loaded"];
    check(&files, "loose/a", 100, &["--- loose/a/AGENTS.md ---\na"], &fates);
}

#[test]
fn an_override_shadows_its_folder_even_when_empty() {
    let shadowed = "repo/AGENTS.md: shadowed by repo/AGENTS.override.md";
    let files = [("repo/AGENTS.md", "x"), ("repo/AGENTS.override.md", "o")];
    check(&files, "repo", 100, &["--- repo/AGENTS.override.md ---\no"], &["repo/AGENTS.override.md: loaded", shadowed]);
    let files = [("repo/AGENTS.md", "x"), ("repo/AGENTS.override.md", "\n")];
    check(&files, "repo", 100, &[], &["repo/AGENTS.override.md: empty", shadowed]);
}

#[test]
fn a_fallback_name_counts_only_without_agents_md() {
    let files = [("repo/AGENTS.md", "r"), ("repo/CLAUDE.md", "x"), ("repo/a/CLAUDE.md", "a")];
    let fates = ["repo/AGENTS.md: loaded", "repo/CLAUDE.md: shadowed by repo/AGENTS.md", "repo/a/CLAUDE.md: loaded"];
    check(&files, "repo/a", 100, &["--- repo/AGENTS.md ---\nr", "--- repo/a/CLAUDE.md ---\na"], &fates);
}

#[test]
fn a_zero_budget_quietly_leaves_only_the_users_own_file() {
    let files = [("repo/AGENTS.md", "r"), ("home/AGENTS.md", "h")];
    let fates = ["home/AGENTS.md: loaded", "repo/AGENTS.md: left out by the budget"];
    let found = check(&files, "repo", 0, &["--- home/AGENTS.md ---\nh"], &fates);
    assert_eq!((found.outline, found.warnings), (None, vec![]));
}

#[test]
fn a_cut_inside_a_character_drops_the_character() {
    let section = "--- repo/AGENTS.md ---\n日本\n[Cut after 6 of 90 bytes. Read the file for the rest.]";
    let text = "日本語".repeat(10);
    let fates = ["repo/AGENTS.md: cut to 6 bytes by the budget"];
    let found = check(&[("repo/AGENTS.md", &text)], "repo", 8, &[section], &fates);
    assert!(found.warnings[0].contains("raise project_doc_max_bytes (8)"), "{:?}", found.warnings);
    assert_eq!(serde_json::from_str::<Found>(&serde_json::to_string(&found).unwrap()).unwrap(), found);
}

#[test]
fn a_huge_root_file_does_not_starve_a_deeper_one() {
    let world = World::with(&[("repo/AGENTS.md", &"x".repeat(100_000)), ("repo/a/AGENTS.md", "Use tabs.")]);
    let fates = ["repo/AGENTS.md: cut to 91 bytes by the budget", "repo/a/AGENTS.md: loaded"];
    assert_eq!(world.fates(&world.discover("repo/a", 100)), fates);
}

#[test]
fn links_stay_inside_the_project() {
    let outside = skill("outside", "SECRET");
    let world = World::with(&[("away/SKILL.md", &outside), ("repo/.git/config", "SECRET"), ("repo/doc.md", "fine")]);
    symlink("../away/SKILL.md", world.place("repo/AGENTS.override.md")).unwrap();
    symlink(".git/config", world.place("repo/AGENTS.md")).unwrap();
    symlink("doc.md", world.place("repo/CLAUDE.md")).unwrap();
    symlink("../../../away", world.place("repo/.agents/skills/away")).unwrap();
    symlink(".", world.place("repo/.agents/skills/loop")).unwrap();
    let found = world.discover("repo", 1000);
    let fates = [
        "repo/AGENTS.override.md: not read: it links to a place outside the project",
        "repo/AGENTS.md: not read: it links to .git or to a .env file",
        "repo/CLAUDE.md: loaded",
        "repo/.agents/skills/away/SKILL.md: not read: it links to a place outside the project",
    ];
    assert_eq!(world.fates(&found), fates);
    assert_eq!(found.warnings.len(), 3);
    assert!(!format!("{found:?}").contains("SECRET"));

    symlink("../../away", world.place("home/skills/mine")).unwrap();
    assert!(world.discover("repo", 1000).skills.unwrap().contains("- outside: SECRET"));
}

#[test]
fn what_is_not_a_text_file_is_refused_without_waiting() {
    let world = World::with(&[("repo/CLAUDE.md", "h\0i\0")]);
    world.fifo("repo/AGENTS.md");
    world.fifo("repo/.gitignore");
    world.fifo("home/skills/a/SKILL.md");
    let fates = [
        "repo/AGENTS.md: not read: it is not a regular file",
        "repo/CLAUDE.md: not read: it is not UTF-8 text",
        "home/skills/a/SKILL.md: not read: it is not a regular file",
    ];
    assert_eq!(world.fates(&world.discover("repo", 1000)), fates);
}

#[test]
fn skills_are_listed_and_the_nearest_wins_a_name() {
    let world = World::with(&[
        ("repo/.agents/skills/group/ship/SKILL.md", &skill("ship", "Cuts a release.")),
        ("home/skills/ship/SKILL.md", &skill("ship", "Another.")),
        ("user/.agents/skills/bad/SKILL.md", "---\nname: bad\n---\n"),
        ("user/.agents/skills/nameless/SKILL.md", "---\r\ndescription: Has no name.\r\n---\r\n"),
    ]);
    let found = world.discover("repo/a", 4000);
    let fates = [
        "repo/.agents/skills/group/ship/SKILL.md: loaded",
        "home/skills/ship/SKILL.md: shadowed by repo/.agents/skills/group/ship/SKILL.md",
        "user/.agents/skills/bad/SKILL.md: not read: its front matter needs a `description:`",
        "user/.agents/skills/nameless/SKILL.md: loaded",
    ];
    assert_eq!(world.fates(&found), fates);
    let list = "\n\n- ship: Cuts a release. (file: repo/.agents/skills/group/ship/SKILL.md)\n\
                - nameless: Has no name. (file: user/.agents/skills/nameless/SKILL.md)\n";
    assert!(world.short(&found.skills.unwrap()).ends_with(list));
}

#[test]
fn descriptions_shrink_before_a_skill_is_dropped() {
    let long = skill("a", &"x".repeat(500));
    let world = World::with(&[("home/skills/a/SKILL.md", &long), ("home/skills/b/SKILL.md", &skill("b", "Short."))]);
    let bare = format!("- a: ... (file: {}/home/skills/a/SKILL.md)\n", world.top.display()).len() as u64;
    let fates = |bytes| world.discover("repo", bytes).candidates.into_iter().map(|it| it.fate).collect::<Vec<_>>();
    assert!(fates(2 * bare + 26).ends_with(&[Inclusion::Cut { kept: 20 }, Inclusion::Loaded]));
    assert!(fates(bare + 5).ends_with(&[Inclusion::Cut { kept: 5 }, Inclusion::OverBudget]));
    assert_eq!(world.discover("repo", 0).skills, None);
}

#[test]
fn front_matter_comes_in_many_styles() {
    let cases = [
        ("Use when: it rains # note", "Use when: it rains"),
        ("'It''s #1'", "It's #1"),
        ("\"a \\\"b\\\"\\nc\"", "a \"b\" c"),
        (">-\n  folded\n\n  lines\nother: x", "folded lines"),
        ("|\n  kept # here", "kept # here"),
        ("\n  starts below\n  and goes on", "starts below and goes on"),
    ];
    for (source, expected) in cases {
        let text = skill("x", source);
        assert_eq!(front_matter::field(&front_matter::block(&text).unwrap(), "description").unwrap(), expected);
    }
    assert_eq!(front_matter::block("---\nname: never closed\n"), None);
}

#[test]
fn the_outline_is_breadth_first_bounded_and_honours_gitignore() {
    let world = World::with(&[
        ("repo/.gitignore", "*.log\ntarget/\n"),
        ("repo/app/.gitignore", "!keep.log\n"),
        ("repo/app/a/deep/x.rs", ""),
        ("repo/app/b/new\nline", ""),
        ("repo/app/keep.log", ""),
        ("repo/app/drop.log", ""),
        ("repo/app/target/out", ""),
    ]);
    symlink("..", world.place("repo/app/up")).unwrap();
    let whole = "# Outline of the working folder\n\n\
                 ./: a/, b/, .gitignore, keep.log, up\na/: deep/\nb/: new\u{fffd}line\na/deep/: x.rs\n";
    assert_eq!(world.discover("repo/app", 1000).outline.unwrap(), whole);
    for bytes in 0..whole.len() {
        let Some(outline) = world.discover("repo/app", bytes as u64).outline else { continue };
        assert!(outline.len() <= bytes && outline.ends_with("[The rest is not shown.]\n"), "{outline}");
    }
    assert!(world.discover("repo/app", 80).outline.unwrap().contains("./: a/, b/, ...\n"));
}

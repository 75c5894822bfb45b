//! The manual says what the product does.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use rollbook_tests::Rollout;
use serde_json::json;

use crate::support::{Place, files_below};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn page(name: &str) -> String {
    std::fs::read_to_string(root().join(name)).unwrap()
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    files_below(folder).into_iter().filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

/// What stands between backticks.
fn code(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// A home in which other agents have left the files that the README names.
fn readers_home() -> Place {
    let mut place = Place::new();
    place.env.push(("TMPDIR".into(), place.root().display().to_string()));
    std::os::unix::fs::symlink(root().join("fixtures"), place.project().join("fixtures")).unwrap();
    let rollout = |seed| {
        let mut rollout = Rollout::new(seed, "m", "Be brief.", "Count the files.");
        rollout.step("Look.", "ls | wc -l", 0, &format!("{seed}\n"));
        rollout.answer("Counted.")
    };
    place.write("../.codex/sessions/2026/12/25/rollout-….jsonl", rollout(1));
    place.write("yesterday.jsonl", rollout(2));
    place.write("today.jsonl", rollout(3));
    place.write("rules.toml", "[rules.never-pushes]\neach = 'call'\nforbid = \"call.command.contains('git push')\"\n");
    let line = json!({
        "type": "user", "uuid": "u1", "parentUuid": null, "sessionId": "s1", "timestamp": "2026-12-25T10:00:00Z",
        "message": {"role": "user", "content": "Hello."},
    });
    place.write("../.claude/projects/shop/s1.jsonl", format!("{line}\n"));
    place
}

/// A command in a page, and the lines of its output that the page shows.
struct Example<'a> {
    command: String,
    shown: Vec<&'a str>,
}

/// The commands of a page: each line of an `sh` block, and what follows `$` in a `console` block.
fn examples(page: &str) -> Vec<Example<'_>> {
    let mut examples: Vec<Example<'_>> = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let command = if language == "sh" { Some(line) } else { line.strip_prefix("$ ") };
            let Some(mut command) = command.map(String::from) else {
                examples.last_mut().unwrap().shown.push(line);
                continue;
            };
            if command.ends_with("<<'EOF'") {
                let document: Vec<_> = lines.by_ref().take_while(|line| *line != "EOF").collect();
                command = format!("{command}\n{}\nEOF", document.join("\n"));
            }
            examples.push(Example { command, shown: Vec::new() });
        }
    }
    examples
}

/// Runs each example in a shell of its own, so a `cd` or an `export` does not lead the next one out of `place`.
///
/// A command must exit 0 unless it is marked `# exits 1`, and print the shown lines in order. In those, `…` is any text.
#[track_caller]
fn check_examples(place: &Place, examples: &[Example<'_>]) {
    assert!(examples.iter().any(|example| !example.shown.is_empty()));
    for Example { command, shown } in examples {
        let script = format!("rollbook() {{ \"$ROLLBOOK\" \"$@\"; }}\n{}", command.replace("cargo run --", "rollbook"));
        let ran = place.shell(&script);
        assert_eq!(ran.status, Some(command.contains("# exits 1").into()), "{command}: {ran:#?}");
        let mut printed = ran.stdout.lines();
        for line in shown {
            let pattern = Regex::new(&format!("^{}$", regex::escape(line).replace('…', ".+"))).unwrap();
            assert!(printed.any(|it| pattern.is_match(it)), "{command}: no {line:?} in its place in\n{}", ran.stdout);
        }
    }
}

#[test]
fn the_readmes_commands_print_what_it_shows() {
    let readme = page("README.md");
    let mut examples = examples(&readme);
    // The test command is what runs this test, and `examples/test_agents.py` records and replays agents in Python.
    examples.retain(|it| it.command != "cargo test --workspace" && !it.command.contains(" -- python agent.py"));
    check_examples(&readers_home(), &examples);
}

#[test]
fn the_tutorials_commands_print_what_it_shows() {
    let mut place = Place::new();
    place.env.push(("TMPDIR".into(), place.root().display().to_string()));
    check_examples(&place, &examples(&page("docs/guide/tutorial.md")));
}

#[test]
fn the_rules_about_a_run_find_what_their_page_shows() {
    let place = readers_home();
    check_examples(&place, &examples(&page("docs/guide/run-rules.md")));
    check_examples(&place, &examples(&page("docs/guide/frameworks.md")));
}

#[test]
fn the_command_reference_is_what_help_prints() {
    fn section(place: &Place, words: &[&str]) -> String {
        let help = place.run(&[words, &["--help"]].concat()).exits(0).stdout;
        // The program's own commands are grouped by job, above its options.
        let listed = match words {
            [] => help.split("\nOptions:").next(),
            _ => help.split("Commands:\n").nth(1).and_then(|rest| rest.split("\n\n").next()),
        };
        let commands = listed
            .unwrap_or_default()
            .lines()
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name));
        let below: String = commands.map(|name| section(place, &[words, &[name]].concat())).collect();
        // The options of `run` and the global ones stand once.
        let end =
            ["\nGlobal options:", "\n  -m, --model"].iter().take(words.len()).filter_map(|mark| help.find(mark)).min();
        let shown: String =
            help[..end.unwrap_or(help.len())].trim_end().lines().map(|line| format!("{}\n", line.trim_end())).collect();
        format!("\n## {}\n\n```text\n{shown}```\n{below}", [&["rollbook"], words].concat().join(" "))
    }
    let introduction = "# Commands\n\nThis page is what `--help` prints. `UPDATE_DOCS=1 cargo test --workspace command_reference` writes it.\n\
        `run resume`, `run fork` and `run compact` also take the options of `run`.\n";
    let reference = format!("{introduction}{}", section(&Place::new(), &[]));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(root().join("docs/reference/cli.md"), &reference).unwrap();
    }
    assert_eq!(page("docs/reference/cli.md"), reference);
}

#[test]
fn each_command_prints_the_fields_that_the_json_page_lists() {
    let place = readers_home();
    let page = page("docs/reference/json.md");
    let table = page.split("| Command | Fields | Notes |\n").nth(1).unwrap();
    let rows: Vec<_> = table.lines().skip(1).take_while(|line| line.starts_with('|')).collect();
    assert!(rows.len() > 10);
    for row in rows {
        let cells: Vec<_> = row.split('|').collect();
        let command = code(cells[1]).next().unwrap().replace("SESSION", "fixtures/family.rollbook");
        let printed = place.shell(&format!("\"$ROLLBOOK\" {command} --json")).exits(0).json();
        code(cells[2]).for_each(|field| assert!(printed.get(field).is_some(), "{command}: no {field}"));
    }
}

#[test]
fn every_setting_is_in_the_configuration_page() {
    let page = page("docs/agent/configuration.md");
    for (key, _) in rollbook_runtime::Settings::default().entries() {
        assert!(page.contains(&format!("`{key}`")), "{key}");
    }
}

#[test]
fn every_page_is_listed_and_every_link_leads_somewhere() {
    let pages = files(&root().join("docs"), "md");
    let index = page("docs/README.md");
    for name in pages.iter().map(|path| path.strip_prefix(root().join("docs")).unwrap()) {
        let name = name.to_str().unwrap();
        assert!(name == "README.md" || index.contains(&format!("]({name})")), "docs/README.md does not list {name}");
    }
    let others = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "fixtures/README.md", "fuzz/README.md"];
    for path in pages.into_iter().chain(others.map(|name| root().join(name))) {
        let targets = prose(&path);
        let targets = targets.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, section) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let found = file.exists() && (section.is_empty() || anchors(&file).iter().any(|it| it == section));
            assert!(found, "{target} in {}", path.display());
        }
    }
}

/// A page less its blocks of code.
fn prose(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap().split("```").step_by(2).collect()
}

/// The names by which a link reaches a page's headings.
fn anchors(path: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(path).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn the_paths_that_the_contributors_pages_name_exist() {
    let pages = ["CONTRIBUTING.md", "docs/internals/architecture.md", "docs/internals/adding-an-agent.md"];
    let text = pages.map(|name| prose(&root().join(name))).concat();
    let folders = ["trace/", "runtime/", "replay/", "cli/", "tests/", "fuzz/", "docs/", ".ci/"];
    let paths: Vec<_> = code(&text).filter(|name| folders.iter().any(|folder| name.starts_with(folder))).collect();
    assert!(paths.len() > 20);
    paths.iter().for_each(|path| assert!(root().join(path).exists(), "{path}"));
}

/// Each test in `source`, and whether it is ignored.
fn tests_in(source: &str) -> Vec<(String, bool)> {
    static FUNCTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"((?:#\[.*\]\s*)+)(?:async )?fn (\w+)\(").unwrap());
    let marked = FUNCTION.captures_iter(source).filter(|found| found[1].contains("test"));
    let mut tests: Vec<_> = marked.map(|found| (found[2].to_owned(), found[1].contains("#[ignore"))).collect();
    // This macro makes a test for each sandbox of every function that it is given.
    let lists = source.split("\nwith_each_backend!(").skip(1).map(|rest| rest.split(')').next().unwrap().trim_start());
    let given = lists.flat_map(|list| list.strip_prefix("namespaces:").unwrap_or(list).split(','));
    tests.extend(given.map(|name| (name.trim().to_owned(), true)));
    tests
}

#[test]
fn the_tests_and_modules_that_the_evidence_names_exist() {
    let sources = ["trace", "runtime", "replay", "cli", "tests"].map(|name| files(&root().join(name), "rs")).concat();
    let tests: Vec<_> = sources.iter().flat_map(|path| tests_in(&std::fs::read_to_string(path).unwrap())).collect();
    let page = page("docs/internals/evidence.md");
    let tables = page.split("| Claim | Owner | Test | Layer | Not proven |\n").skip(1);
    let rows: Vec<_> =
        tables.flat_map(|table| table.lines().skip(1).take_while(|line| line.starts_with('|'))).collect();
    assert!(rows.len() > 30);
    let mut wrong = Vec::new();
    for row in rows {
        let [_, _, owners, named, layer, _, _] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("not five cells: {row}");
        };
        assert!(code(owners).count() > 0 && code(named).count() > 0 && !layer.is_empty(), "{row}");
        wrong.extend(code(owners).filter(|path| !root().join(path).exists()));
        wrong.extend(
            code(named).filter(|name| !tests.contains(&(name.to_string(), named.contains(&format!("`{name}` †"))))),
        );
    }
    assert!(wrong.is_empty(), "missing, or marked † and not ignored, or the other way round: {wrong:#?}");
}

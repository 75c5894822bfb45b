//! The manual says what the product does.

use std::path::{Path, PathBuf};

use crate::support::Place;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn page(name: &str) -> String {
    std::fs::read_to_string(root().join(name)).unwrap()
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] })
        .filter(|path| path.extension().is_some_and(|it| it == extension))
        .collect()
}

#[test]
fn the_readmes_commands_print_what_it_shows() {
    let (mut place, readme) = (Place::new(), page("README.md"));
    place.env.push(("TMPDIR".into(), place.root().display().to_string()));
    std::os::unix::fs::symlink(root().join("fixtures"), place.project().join("fixtures")).unwrap();
    let blocks = readme.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let examples: Vec<_> = blocks.flat_map(|block| block.split("$ rollbook ").skip(1)).collect();
    assert!(examples.len() >= 4);
    for example in examples {
        let (arguments, shown) = example.split_once('\n').unwrap();
        let ran = place.shell(&format!("\"$ROLLBOOK\" {arguments}"));
        for line in shown.lines().filter(|line| !line.is_empty()) {
            assert!(ran.stdout.lines().any(|printed| printed == line), "no {line:?} in\n{}{}", ran.stdout, ran.stderr);
        }
    }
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
        `run resume` and `run compact` also take the options of `run`.\n";
    let reference = format!("{introduction}{}", section(&Place::new(), &[]));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(root().join("docs/cli.md"), &reference).unwrap();
    }
    assert_eq!(page("docs/cli.md"), reference);
}

#[test]
fn every_setting_is_in_the_configuration_page() {
    let page = page("docs/configuration.md");
    for (key, _) in rollbook_runtime::Settings::default().entries() {
        assert!(page.contains(&format!("`{key}`")), "{key}");
    }
}

#[test]
fn every_page_is_listed_and_every_link_leads_somewhere() {
    let pages = files(&root().join("docs"), "md");
    for path in &pages {
        assert!(
            page("README.md").contains(&format!("(docs/{})", path.file_name().unwrap().display())),
            "{}",
            path.display()
        );
    }
    for path in pages.into_iter().chain([root().join("README.md")]) {
        let text = std::fs::read_to_string(&path).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        let targets = prose.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(path.parent().unwrap().join(target).exists(), "{target} in {}", path.display());
        }
    }
}

#[test]
fn the_tests_and_folders_that_the_architecture_names_exist() {
    let crates = ["trace", "runtime", "replay", "cli", "tests"];
    let sources: String = crates
        .iter()
        .flat_map(|name| files(&root().join(name), "rs"))
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect();
    let page = page("docs/architecture.md");
    let rows = page.lines().filter(|line| line.starts_with('|'));
    let names: Vec<_> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    let tests: Vec<_> = names.iter().filter(|name| name.matches('_').count() > 3).collect();
    assert!(tests.len() > 10);
    tests.iter().for_each(|test| assert!(sources.contains(&format!("fn {test}(")), "{test}"));
    names.iter().filter(|name| name.contains("/src")).for_each(|path| assert!(root().join(path).exists(), "{path}"));
}

//! What `--help` adds to the definitions of the arguments: the commands grouped by job, and examples of each.

use std::fmt::Write;

use clap::Command;
use clap::builder::styling::Styles;

/// Each job with its commands, in the order in which they are listed.
const JOBS: [(&str, &[&str]); 8] = [
    ("Run the agent", &["demo", "chat", "run"]),
    ("See what happened", &["list", "search", "show", "view", "why", "graph", "context", "stats"]),
    ("Replay and compare", &["replay", "diff", "fork", "bisect", "checkout"]),
    ("Rescue a session", &["repair", "handoff"]),
    ("Test an agent", &["check", "failures", "shrink", "record", "serve"]),
    ("Keep and share sessions", &["export", "import", "rm", "gc"]),
    ("Serve other programs", &["app-server", "mcp-server", "test-server", "shares"]),
    ("Set up", &["config", "trust", "memory", "completions"]),
];

/// Command lines without the program's name. Each is shown in the help of the commands that it starts with.
const EXAMPLES: &[&str] = &[
    "demo",
    "chat --model NAME",
    "chat --resume last",
    "run --model NAME \"Make the failing test pass.\"",
    "run --script replies.script --json \"Write a greeting.\"",
    "run resume --last \"Now add a test for the empty case.\"",
    "run compact --last",
    "run fork 3fa85f64 \"Now the other way.\"",
    "list --agent all --here",
    "list ~/.codex/sessions",
    "list --limit 5",
    "search 'connection (refused|reset)' --since 7d",
    "search -F 'git push' --in command --agent claude-code",
    "show last --errors",
    "show last --agent codex",
    "show 3fa85f64 --at 41",
    "show last --turn 2 --full",
    "view last",
    "view good.rollbook bad.rollbook",
    "why last src/total.py",
    "why last call_2",
    "graph last --format dot | dot -Tsvg -o graph.svg",
    "context last --request 3",
    "stats --by day --since 7d",
    "stats ~/.claude/projects --by model",
    "replay failure.rollbook",
    "replay last -c tool_output_token_limit=2000",
    "replay last --live-tools",
    "replay transcript.jsonl --redrive",
    "replay run.rollbook -- python agent.py",
    "replay run.rollbook --extend -o new.rollbook -- python agent.py",
    "diff good.rollbook bad.rollbook",
    "diff last --requests 3 4",
    "diff --batch before/ after/ --fail-on significant -o report.html",
    "diff --batch results.json --trials 0,1 --trials 2,3",
    "fork last --at request:3 --model NAME",
    "fork last --at call_2 --result \"disk full\" --exit-code 1",
    "fork run.rollbook --at request:3 -- python agent.py",
    "bisect last --judge \"npm test\"",
    "bisect run.rollbook --rules rules.toml -- python agent.py",
    "checkout last --at request:3 step3",
    "repair rollout.jsonl --dry-run",
    "handoff rollout.jsonl --to claude-code",
    "handoff transcript.jsonl --to claude-code --at request:40",
    "check ~/.codex/sessions",
    "check tests/sessions --rules rules.toml --deny warnings --junit report.xml",
    "failures results.json",
    "failures runs/ --labels passed.csv -o report.html",
    "shrink rollout.jsonl --rule result-has-call -o small.jsonl",
    "record -o run.rollbook -- python agent.py",
    "serve run.rollbook --listen 127.0.0.1:8399 --report report.json",
    "serve --script replies.script",
    "serve run.rollbook --fault 2=429 --fault 3=cut",
    "export last -o failure.rollbook",
    "export last --format html -o failure.html",
    "export last --format yaml -o test_refund.rollbook.yaml",
    "export runs/ --format parquet -o tables",
    "import ~/.codex ~/.claude/projects",
    "rm 3fa85f64",
    "gc",
    "app-server --model NAME",
    "mcp-server --read-only",
    "test-server",
    "shares plan runs/ --min-shares 8",
    "shares export -o tables",
    "config --profile review",
    "trust ~/src/shop",
    "trust --revoke",
    "memory update",
    "memory forget 3fa85f64",
    "completions bash > ~/.local/share/bash-completion/completions/rollbook",
    "completions zsh > ~/.zfunc/_rollbook",
    "completions fish > ~/.config/fish/completions/rollbook.fish",
];

/// Clap can list commands only as one group, so its list is replaced by one that is grouped by job.
const ROOT_LAYOUT: &str = "{about}\n\n{usage-heading} {usage}\n\n{before-help}{options}{after-help}";
const LAYOUT: &str = "{about}\n\n{usage-heading} {usage}\n\n{before-help}{all-args}{after-help}";

/// Adds the groups and the examples to the help of `root`. `-h` lists the commands without their examples.
pub(crate) fn described(root: Command) -> Command {
    let short = listing(&root, false);
    let long = listing(&root, true);
    let heading = *Styles::default().get_header();
    let layout = ROOT_LAYOUT.replace("{options}", &format!("{heading}Options:{heading:#}\n{{options}}"));
    let root = root.help_template(layout).before_help(short).before_long_help(long);
    root.mut_subcommands(|command| with_examples(command, ""))
}

fn examples(words: &str) -> impl Iterator<Item = &'static str> {
    let matches =
        move |example: &&str| example.strip_prefix(words).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    EXAMPLES.iter().copied().filter(matches)
}

fn with_examples(command: Command, parents: &str) -> Command {
    let words = format!("{parents}{}", command.get_name());
    let heading = *Styles::default().get_header();
    let lines: String = examples(&words).flat_map(|example| ["\n  rollbook ", example]).collect();
    let command = command.help_template(LAYOUT).before_help(format!("{heading}Examples:{heading:#}{lines}"));
    command.mut_subcommands(|below| with_examples(below, &format!("{words} ")))
}

fn listing(root: &Command, has_examples: bool) -> String {
    let styles = Styles::default();
    let heading = styles.get_header();
    let literal = styles.get_literal();
    let dim = rollbook_report::text::DIM;
    let width = root.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or(0);
    let job = |(job, names): (&str, &[&str])| {
        let mut text = format!("{heading}{job}:{heading:#}");
        for command in names.iter().filter_map(|name| root.find_subcommand(name)) {
            let name = command.get_name();
            let about = command.get_about().cloned().unwrap_or_default();
            let _ = write!(text, "\n  {literal}{name:width$}{literal:#}  {about}");
            if let Some(example) = examples(name).next().filter(|_| has_examples) {
                let _ = write!(text, "\n  {:width$}    {dim}rollbook {example}{dim:#}", "");
            }
        }
        text
    };
    JOBS.map(job).join("\n\n")
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::Arguments;

    #[test]
    fn every_command_is_in_one_job_and_has_an_example() {
        fn unexampled(command: &Command, above: &str) -> Vec<String> {
            let words = format!("{above}{}", command.get_name());
            let below = command.get_subcommands().flat_map(|below| unexampled(below, &format!("{words} ")));
            below.chain(examples(&words).next().is_none().then(|| words.clone())).collect()
        }
        let root = Arguments::command();
        let mut defined: Vec<_> = root.get_subcommands().map(Command::get_name).collect();
        let mut listed = JOBS.map(|(_, names)| names).concat();
        defined.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, defined);
        assert_eq!(root.get_subcommands().flat_map(|command| unexampled(command, "")).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn every_example_parses() {
        let refused = EXAMPLES.iter().filter_map(|example| {
            let words = shlex::split(&format!("rollbook {example}")).unwrap();
            let own = words.into_iter().take_while(|word| word != "|" && word != ">");
            Arguments::try_parse_from(own).err().map(|error| format!("{example}\n{error}"))
        });
        assert_eq!(refused.collect::<String>(), "");
    }
}

//! `rollbook shrink`

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use rollbook_core::os::{self, ProcessGroup};
use rollbook_replay::shrink::{self, Error, Options, Shrunk, Size, Test};
use rollbook_report::text::{BOLD, Line, bytes, count};
use rollbook_trace::{RuleSet, TemporaryFolder};

use crate::failure::{Failure, Result};
use crate::sharing::Redaction;
use crate::signals::Signals;
use crate::view::{invocation, quoted};
use crate::{App, Status, sessions};

/// The command counts as hung on a smaller session once it has run this many times as long as on the whole session.
const TIMEOUT_FACTOR: u32 = 10;
const MIN_TIMEOUT: Duration = Duration::from_secs(10);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("test").args(["rule", "command"]).required(true))]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// Keep a finding of this rule, built in or your own
    #[arg(long, value_name = "RULE")]
    rule: Option<String>,
    /// Read your own rules from this TOML file
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    rules: Vec<PathBuf>,
    /// Keep the rule's Nth finding instead of its first, counting errors before warnings
    #[arg(long, value_name = "N", conflicts_with = "command")]
    finding: Option<std::num::NonZeroUsize>,
    /// Keep this shell command failing with the same exit status. The session's path is "$1", or else is added to it
    #[arg(long, value_name = "CMD")]
    command: Option<String>,
    /// Also replace all free text, paths, numbers, times and versions, and list the words that the failure needs
    #[arg(long, alias = "anonymise")]
    anonymize: bool,
    /// Stop searching after this long, and write the smallest so far. Ctrl-C does the same
    #[arg(long, value_name = "SECONDS")]
    time_limit: Option<u64>,
    /// The file to write, or folder if several files are left
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    redaction: Redaction,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let rules = arguments.rules.iter().try_fold(RuleSet::built_in(), RuleSet::with_file).map_err(Failure::new)?;
    let rules = rules.with_prices(crate::prices::load(app)?);
    let trace = arguments.session.read(app)?;
    let scratch = TemporaryFolder::new("shrink")?;
    handle_signals(scratch.path().to_owned())?;
    let started = Instant::now();
    let limit = arguments.time_limit.map(Duration::from_secs);
    let bar = if app.err.is_terminal() { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::default_spinner());
    let mut watcher = |size: Size, trials: u64| {
        bar.set_message(format!("{} after {}", describe(size), count(trials, "trial")));
        let is_over = INTERRUPTED.load(Ordering::Relaxed) || limit.is_some_and(|limit| started.elapsed() >= limit);
        if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let mut command = CommandTest::new(arguments.command.as_deref().unwrap_or_default());
    let mut fails = |path: &Path| command.fails(path);
    let test = match &arguments.rule {
        Some(name) => Test::Rule { rules: &rules, name, nth: arguments.finding.map_or(0, |nth| nth.get() - 1) },
        None => Test::Custom(&mut fails),
    };
    let mut options = Options::default();
    options.anonymize = arguments.anonymize;
    options.keep_secrets = arguments.redaction.keep_secrets;
    options.finder = arguments.redaction.finder()?;
    options.guard = app.output_guard().inputs(&arguments.rules).inputs(&arguments.redaction.pattern_files);
    options.scratch = Some(scratch.path());
    options.watcher = Some(&mut watcher);
    let shrunk = shrink::shrink(trace, test, &arguments.output, options);
    bar.finish_and_clear();
    let shrunk = shrunk.map_err(|error| explain(error, arguments))?;
    if arguments.json {
        app.out.json(&shrunk);
    } else {
        print(app, &shrunk, &arguments.output, command.baseline.map(|(status, _)| status));
    }
    Ok(Status::Holds)
}

/// The first signal ends the search. A second removes the trials in `scratch` and ends the process.
fn handle_signals(scratch: PathBuf) -> Result<()> {
    let runtime = crate::agent::runtime()?;
    let mut signals = runtime.block_on(async { Signals::listen() })?;
    std::thread::spawn(move || {
        loop {
            runtime.block_on(signals.next());
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                // The search goes on meanwhile, and may add a file while the folder is being emptied.
                while std::fs::remove_dir_all(&scratch).is_err_and(|it| it.kind() == io::ErrorKind::DirectoryNotEmpty) {
                }
                std::process::exit(130);
            }
        }
    });
    Ok(())
}

/// Tests whether a session still fails by running the user's command on it.
struct CommandTest {
    script: String,
    /// How the command ended on the whole session, and how long it took.
    baseline: Option<(ExitStatus, Duration)>,
}

impl CommandTest {
    fn new(command: &str) -> Self {
        let names_path = ["$1", "${1", "$@"].iter().any(|name| command.contains(name));
        Self { script: if names_path { command.into() } else { format!("{command} \"$1\"") }, baseline: None }
    }

    fn fails(&mut self, session: &Path) -> io::Result<bool> {
        let mut command = Command::new(os::shell());
        os::detach_from_terminal(&mut command).args(["-c", &self.script, "sh"]).arg(session);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let group = ProcessGroup::led_by(child.id())?;
        let started = Instant::now();
        let was_interrupted = INTERRUPTED.load(Ordering::Relaxed);
        let timeout = self.baseline.map(|(_, took)| MIN_TIMEOUT.max(took * TIMEOUT_FACTOR));
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            let is_interrupted = INTERRUPTED.load(Ordering::Relaxed) && !was_interrupted;
            if is_interrupted || timeout.is_some_and(|timeout| started.elapsed() > timeout) {
                group.kill();
                child.wait()?;
                return self.baseline.map(|_| false).ok_or_else(|| io::Error::other("the command was interrupted"));
            }
            std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(50)));
        };
        if let (None, Some(code @ (126 | 127))) = (self.baseline, status.code()) {
            return Err(io::Error::other(format!("the shell cannot run `{}` (status {code})", self.script)));
        }
        let (baseline, _) = self.baseline.get_or_insert((status, started.elapsed()));
        Ok(!status.success() && status == *baseline)
    }
}

fn explain(error: Error, arguments: &Arguments) -> Failure {
    let failure = Failure::new(&error);
    match error {
        Error::Trace(error) => error.into(),
        Error::UnknownRule(_) if arguments.rules.is_empty() => failure.hint("a rule of your own needs `--rules FILE`"),
        Error::NotBroken { broken, .. } if broken.is_empty() => {
            failure.hint("it breaks no rule. For a failure that only a program can see, use `--command`")
        }
        Error::NotBroken { broken, .. } => failure.hint(format!("it breaks {}", broken.join(", "))),
        Error::NoSuchFinding { rule, count: found, .. } => {
            Failure::new(format!("`{rule}` has {} in this session", count(found, "finding")))
                .hint(format!("`{}` lists them", arguments.session.command("check", "--all")))
        }
        Error::Passes => Failure::new("the command succeeds on the whole session, so there is no failure to keep")
            .hint("it must exit with another status than 0 while the failure is there; `! COMMAND` turns it round"),
        Error::Healed => failure.hint("such damage cannot be shrunk. `check` gives its place, for `head -c` or `dd`"),
        Error::Redaction(error) => error.into(),
        Error::NeedsSecret => failure.hint("add --keep-secrets to shrink the session as it is, and read the result"),
        Error::Exists(_) => failure.hint("remove it, or give -o another path"),
        _ => failure,
    }
}

fn describe(size: Size) -> String {
    let files = if size.files > 1 { format!(" in {}", count(size.files, "file")) } else { String::new() };
    format!("{}{files}, {}", count(size.records, "record"), bytes(size.bytes))
}

fn print(app: &mut App, shrunk: &Shrunk, output: &Path, status: Option<ExitStatus>) {
    let out = &mut app.out;
    out.line(Line::styled(BOLD, format!("Wrote {}: {}", output.display(), describe(shrunk.after))));
    out.line(format!("  from {}, in {}", describe(shrunk.before), count(shrunk.trials, "trial")));
    if !shrunk.finished {
        out.line("  The search was stopped. Shrink the result to go on.");
    }
    if let Some(finding) = &shrunk.finding {
        let place = finding.line.map(|line| format!(":{line}")).or(finding.event.map(|seq| format!(", event {seq}")));
        out.line(format!("It still breaks {}", finding.rule));
        out.line(format!("  {}{}: {}", finding.file.display(), place.unwrap_or_default(), finding.message));
    } else if let Some(status) = status {
        out.line(format!("The command still ends with {status}"));
    }
    if !shrunk.redacted.is_empty() {
        let kinds: Vec<_> = shrunk.redacted.iter().map(|(kind, found)| format!("{kind} ({found})")).collect();
        out.line(format!("Redacted before the search: {}. --keep-secrets leaves them in.", kinds.join(", ")));
    }
    match shrunk.kept_words.as_deref() {
        Some([]) => out.line("All free text, paths, numbers, times and versions were replaced."),
        Some(words) => {
            out.line("The failure needs these words. All other text, numbers and times were replaced:");
            out.line(format!("  {}", words.join(" ")));
        }
        None => {}
    }
    out.note(format!("Next: {} show {}", invocation(), quoted(&output.to_string_lossy())));
}

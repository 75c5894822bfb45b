//! `rollbook view`

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rollbook_replay::diff::diff;
use rollbook_report::page::Page;
use rollbook_report::text::count;
use rollbook_trace::{Error, OutputFormat, TemporaryFolder, Trace};

use super::diff::IgnoreOptions;
use super::export::Target;
use crate::failure::Result;
use crate::sharing::Redaction;
use crate::{App, Status, sessions, shown};

/// A browser that cannot start says so within this time. One that can may run for hours.
const WATCH: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[command(mut_group("IgnoreOptions", |group| group.requires("other")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::One,
    /// Another session, to show beside the first and aligned with it
    #[arg(value_name = "OTHER")]
    other: Option<String>,
    /// Open at this event: a number, an id, a call id, request:N or line:N
    #[arg(long, value_name = "EVENT")]
    at: Option<String>,
    /// Write the page to this file, with its secrets replaced, and open no browser
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    ignoring: IgnoreOptions,
    #[command(flatten)]
    redaction: Redaction,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let trace = arguments.session.read(app)?;
    let start = arguments.at.as_ref().map(|event| trace.locate(event)).transpose()?.map(|record| record.seq);
    let other = arguments.other.as_ref().map(|name| sessions::One::named(name.clone()).read(app)).transpose()?;
    let traces: Vec<_> = [&trace].into_iter().chain(&other).collect();
    let redaction = &arguments.redaction;
    let guard = traces.iter().fold(app.output_guard(), |guard, trace| guard.session(trace));
    let guard = guard.inputs(&redaction.pattern_files);
    let target = arguments.output.as_ref().map(|path| Target::new(path, &guard, OutputFormat::Html)).transpose()?;
    // A page that only its owner's browser opens shows the session as it is.
    let mut redactor = if target.is_some() || redaction.is_asked_for() { redaction.redactor(&traces)? } else { None };
    let shown = shown::for_page(app, &traces, redaction, redactor.as_mut(), true)?;
    let comparison = match shown.as_slice() {
        [one, other] => {
            sessions::warn_of_flaws(app, &other.trace);
            Some(diff(&one.trace, &other.trace, &arguments.ignoring.normalisers(app)?))
        }
        _ => None,
    };
    let page = Page::of(&shown, comparison.as_ref(), start)?;
    match &target {
        Some(target) => save(app, &shown[0].trace, &page, target)?,
        None => {
            sessions::warn_of_flaws(app, &shown[0].trace);
            show(app, &traces, &page)?;
        }
    }
    redactor.iter().for_each(|redactor| redaction.report(app, &traces, redactor.secrets()));
    Ok(Status::Holds)
}

/// Opens `page` in the user's browser.
fn show(app: &mut App, traces: &[&Trace], page: &Page) -> Result<()> {
    warn_of_cuts(app, page);
    let folder = TemporaryFolder::new("view")?;
    let path = folder.path().join("session.html");
    app.output_guard().check(&path, OutputFormat::Html)?.write(|out| write(page, out))?;
    // It outlives this process, since the browser reads it later.
    let ids: Vec<_> = traces.iter().map(|trace| trace.session().id.as_str()).collect();
    folder.keep(&app.store, &ids);
    app.out.line(path.display().to_string());
    app.out.flush();
    if let Err(reason) = open(&path) {
        sessions::warn(app, &format!("{reason}. Open that file in a browser, or name one in BROWSER"));
    }
    Ok(())
}

/// Writes the page of `trace` as `export` writes any text.
pub(super) fn save(app: &mut App, trace: &Trace, page: &Page, target: &Target) -> Result<()> {
    warn_of_cuts(app, page);
    target.write(app, trace, |out| write(page, out))
}

fn write(page: &Page, out: &mut dyn std::io::Write) -> Result<(), Error> {
    page.write(out).map_err(|cause| Error::Io { action: "write", path: "the page".into(), cause })
}

fn warn_of_cuts(app: &mut App, page: &Page) {
    if page.cut > 0 {
        let texts = count(page.cut, "long text");
        sessions::warn(app, &format!("the page leaves out the middle of {texts}; `show --full` has all of it"));
    }
}

/// Starts the user's browser on `page`, or says why not.
fn open(page: &Path) -> Result<(), String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let has_display = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some();
    let browser = match variable("BROWSER") {
        Some(browser) => browser,
        None if cfg!(target_os = "macos") => "open".into(),
        None if has_display => "xdg-open".into(),
        None => return Err("there is no display".into()),
    };
    // By custom BROWSER is a list of commands to try, in which `%s` stands for the page.
    let mut reasons = Vec::new();
    for command in browser.split(':').filter(|command| !command.trim().is_empty()) {
        match start(command, page) {
            Ok(()) => return Ok(()),
            Err(reason) => reasons.push(format!("`{command}` {reason}")),
        }
    }
    Err(if reasons.is_empty() { "BROWSER names no command".into() } else { reasons.join(", and ") })
}

fn start(command: &str, page: &Path) -> Result<(), String> {
    let words = if Path::new(command).is_file() { Some(vec![command.to_owned()]) } else { shlex::split(command) };
    let (program, arguments) = words.as_deref().and_then(<[_]>::split_first).ok_or("is not a command")?;
    let mut browser = Command::new(program);
    browser.args(arguments.iter().map(|word| word.replace("%s", &page.to_string_lossy())));
    browser.args(Some(page).filter(|_| !command.contains("%s")));
    browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = browser.spawn().map_err(|cause| format!("cannot be started ({})", cause.kind()))?;
    for _ in 0..WATCH.as_millis() / POLL.as_millis() {
        match child.try_wait() {
            Ok(None) => std::thread::sleep(POLL),
            Ok(Some(status)) if !status.success() => return Err(format!("failed ({status})")),
            _ => break,
        }
    }
    Ok(())
}

//! `rollbook view`

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rollbook_replay::diff::diff;
use rollbook_report::page::Page;
use rollbook_report::text::objects::line_number;
use rollbook_trace::{OutputFormat, TemporaryFolder, Trace};

use super::diff::IgnoreOptions;
use super::output::{Target, warn_of_cut_texts};
use crate::failure::Result;
use crate::sharing::Redaction;
use crate::{App, Status, sessions};

/// How long to wait for a browser to fail. One that does start may run for hours.
const STARTUP_WAIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[command(mut_group("IgnoreOptions", |group| group.requires("other")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// Another session, to show beside the first and aligned with it
    #[arg(value_name = "OTHER")]
    other: Option<String>,
    /// Which session of OTHER, where that holds several
    #[arg(long, value_name = "ID", requires = "other")]
    other_session: Option<String>,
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
    let normalisers = arguments.other.as_ref().map(|_| arguments.ignoring.normalisers(app)).transpose()?;
    let trace = arguments.session.read(app)?;
    let start = arguments.at.as_ref().map(|event| address_of(&trace, event)).transpose()?;
    let other = arguments
        .other
        .as_ref()
        .map(|name| sessions::SessionArgument::named(name.clone()).choosing(arguments.other_session.as_ref()))
        .map(|other| other.within(&arguments.session.scope()).read(app))
        .transpose()?;
    let traces: Vec<_> = [&trace].into_iter().chain(&other).collect();
    Page::check_size(&traces)?;
    let redaction = &arguments.redaction;
    let guard = traces.iter().fold(app.output_guard(), |guard, trace| guard.session(trace));
    let guard = guard.inputs(&redaction.pattern_files);
    let target = arguments.output.as_ref().map(|path| Target::new(path, &guard, OutputFormat::Html)).transpose()?;
    // A page that only its owner's browser opens shows the session as it is.
    let mut redactor = if target.is_some() || redaction.is_asked_for() { redaction.redactor(&traces)? } else { None };
    let shown = redaction.page_sessions(app, &traces, redactor.as_mut(), true)?;
    let comparison = match (shown.as_slice(), &normalisers) {
        ([one, other], Some(normalisers)) => {
            sessions::warn_of_flaws(app, &other.trace);
            Some(diff(&one.trace, &other.trace, normalisers))
        }
        _ => None,
    };
    let page = Page::of(&shown, comparison.as_ref(), start)?;
    match &target {
        Some(target) => target.write_page(app, &shown[0].trace, &page)?,
        None => {
            sessions::warn_of_flaws(app, &shown[0].trace);
            show(app, &traces, &page)?;
        }
    }
    redactor.iter().for_each(|redactor| redaction.report(app, &traces, redactor.secrets()));
    Ok(Status::Holds)
}

/// The page's address for an EVENT. The page also shows a line that no event comes from.
fn address_of(trace: &Trace, event: &str) -> Result<String> {
    let error = match trace.locate(event) {
        Ok(record) => return Ok(record.seq.to_string()),
        Err(error) => error,
    };
    let mut is_line = false;
    trace.visit_lines(|place, _| is_line |= event.strip_prefix("line:") == Some(&line_number(place)))?;
    if is_line { Ok(event.into()) } else { Err(error.into()) }
}

/// Opens `page` in the user's browser.
fn show(app: &mut App, traces: &[&Trace], page: &Page) -> Result<()> {
    warn_of_cut_texts(app, page);
    let folder = TemporaryFolder::new("view")?;
    let path = folder.path().join("session.html");
    app.output_guard().check(&path, OutputFormat::Html)?.write(|out| page.write(out))?;
    // The folder outlives this process, since the browser reads the page later.
    let ids: Vec<_> = traces.iter().map(|trace| trace.session().id.as_str()).collect();
    folder.keep(&app.store, &ids);
    app.out.line(path.display().to_string());
    app.out.flush();
    if let Err(reason) = open_browser(&path) {
        sessions::warn(app, &format!("{reason}. Open that file in a browser, or name one in BROWSER"));
    }
    Ok(())
}

/// Starts the user's browser on `page`, or says why it cannot.
fn open_browser(page: &Path) -> Result<(), String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let has_display = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some();
    let browser = match variable("BROWSER") {
        Some(browser) => browser,
        None if cfg!(target_os = "macos") => "open".into(),
        None if has_display => "xdg-open".into(),
        None => return Err("there is no display".into()),
    };
    // By convention, BROWSER is a list of commands to try, in which `%s` stands for the page.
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
    for _ in 0..STARTUP_WAIT.as_millis() / POLL_INTERVAL.as_millis() {
        match child.try_wait() {
            Ok(None) => std::thread::sleep(POLL_INTERVAL),
            Ok(Some(status)) if !status.success() => return Err(format!("failed ({status})")),
            _ => break,
        }
    }
    Ok(())
}

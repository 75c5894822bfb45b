//! Opening a page in the user's browser.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rollbook_report::page::Page;
use rollbook_trace::{OutputFormat, TemporaryFolder};

use crate::command::output::warn_of_cut_texts;
use crate::failure::Result;
use crate::{App, sessions};

/// How long to wait for a browser to fail. One that does start may run for hours.
const STARTUP_WAIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Opens `page` in the user's browser. It is removed with any of the stored sessions that have these `ids`.
pub(super) fn show(app: &mut App, ids: &[&str], page: &Page) -> Result<()> {
    warn_of_cut_texts(app, page);
    let folder = TemporaryFolder::new("view")?;
    let path = folder.path().join("session.html");
    app.output_guard().check(&path, OutputFormat::Html)?.write(|out| page.write(out))?;
    // The folder outlives this process, since the browser reads the page later.
    folder.keep(&app.store, ids);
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
        None if cfg!(windows) => "rundll32 url.dll,FileProtocolHandler".into(),
        None if has_display => "xdg-open".into(),
        None => return Err("there is no display".into()),
    };
    // By convention, BROWSER is a list of commands to try, in which `%s` stands for the page.
    let mut reasons = Vec::new();
    for command in browser.split(if cfg!(windows) { ';' } else { ':' }).filter(|command| !command.trim().is_empty()) {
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

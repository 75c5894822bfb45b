//! Switches the terminal to raw mode and the alternate screen, and restores it however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::sync::{Arc, Mutex};

use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste, Event};
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode};
use crossterm::{cursor, execute};
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

pub(super) struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    /// The messages of panics. If they were printed at once, they would vanish with the alternate screen.
    panics: Arc<Mutex<Vec<String>>>,
}

fn take_over() -> io::Result<()> {
    enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste)
}

fn give_back() -> io::Result<()> {
    let left = execute!(io::stdout(), DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
    disable_raw_mode().and(left)
}

impl Screen {
    pub(super) fn enter() -> io::Result<Self> {
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::new(io::stdout())))?;
        let mut screen = Self { terminal, panics: Arc::default() };
        let panics = screen.panics.clone();
        std::panic::set_hook(Box::new(move |panic| drop(panics.lock().map(|mut all| all.push(panic.to_string())))));
        take_over()?;
        screen.clear()?;
        Ok(screen)
    }

    pub(super) fn draw(&mut self, paint: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.terminal.draw(paint).map(drop)
    }

    /// Forces a full redraw. ratatui's own `clear` waits for a reply that the thread in [`events`] would consume.
    pub(super) fn clear(&mut self) -> io::Result<()> {
        let area = self.terminal.size()?.into();
        self.terminal.resize(area)
    }

    /// Does what Ctrl-Z does outside raw mode, and returns when the shell has continued the job.
    pub(super) fn suspend(&mut self) -> io::Result<()> {
        give_back()?;
        crate::signals::suspend()?;
        take_over()?;
        self.clear()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        use io::Write;
        let _ = give_back();
        // A hook cannot be changed while its panic unwinds.
        if !std::thread::panicking() {
            drop(std::panic::take_hook());
        }
        for panic in self.panics.lock().iter().flat_map(|all| all.iter()) {
            let _ = writeln!(io::stderr(), "{panic}");
        }
    }
}

/// Keys, pastes and resizes, until the terminal closes.
pub(super) fn events() -> UnboundedReceiver<Event> {
    let (sender, events) = unbounded_channel();
    std::thread::spawn(move || while crossterm::event::read().is_ok_and(|event| sender.send(event).is_ok()) {});
    events
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs::File;
    use std::io::Read;
    use std::process::Command;

    use rustix::fs::{Mode, OFlags};
    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
    use rustix::termios::{LocalModes, tcgetattr};

    /// Set in the copy of this test that has the terminal.
    const ON_A_TERMINAL: &str = "ROLLBOOK_TEST_ON_A_TERMINAL";

    #[test]
    fn a_panic_gives_the_terminal_back_and_is_then_printed() {
        if std::env::var_os(ON_A_TERMINAL).is_some() {
            let _screen = super::Screen::enter().unwrap();
            let modes = tcgetattr(std::io::stdin()).unwrap().local_modes;
            panic!("a bug, with echo {}", if modes.contains(LocalModes::ECHO) { "on" } else { "off" });
        }
        let mut terminal = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        grantpt(&terminal).and_then(|()| unlockpt(&terminal)).unwrap();
        let size = rustix::termios::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        rustix::termios::tcsetwinsize(&terminal, size).unwrap();
        let name = ptsname(&terminal, Vec::new()).unwrap();
        let end = || rustix::fs::open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap())
            .arg("a_panic_gives_the_terminal_back")
            .env(ON_A_TERMINAL, "1")
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        let mut shown = Vec::new();
        // Linux ends a terminal's output with an error.
        let _ = terminal.read_to_end(&mut shown);
        assert!(!child.wait().unwrap().success());

        let shown = String::from_utf8_lossy(&shown);
        let (_, after) =
            shown.split_once("\x1b[?1049l").unwrap_or_else(|| panic!("still on the other screen: {shown:?}"));
        assert!(after.contains("a bug, with echo off"), "{shown:?}");
        let modes = tcgetattr(&terminal).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG));
    }
}

//! The line that shows how far long work has come. It is drawn only on a terminal, and only once the work has lasted.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rollbook_core::data::bytes_read;
use rollbook_trace::Source;

/// Shorter work shows nothing.
const DELAY: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);
/// With no more sessions than this, the bar follows the reading of each. With more, it moves as each is finished.
const FEW_SESSIONS: usize = 4;

/// The bar that is on the screen.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Runs `write` with the bar, if one is shown, off the screen. `write` is told whether there is one.
pub(super) fn make_room<T>(write: impl FnOnce(bool) -> T) -> T {
    match &*SHOWN.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(bar) => bar.suspend(|| write(true)),
        None => write(false),
    }
}

/// Shows progress on standard error until it is dropped.
#[must_use]
pub(crate) struct Meter {
    bar: ProgressBar,
    counts_sessions: bool,
    /// The thread that draws the bar, which stops when the sender is dropped.
    ticker: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Meter {
    /// For work of unknown length.
    pub(crate) fn waiting(activity: &str) -> Self {
        Self::start(activity.to_owned(), "{spinner} {msg}, {elapsed}", || 0, false)
    }

    /// For work that reads `sources`. `verb` is as in `Reading`.
    pub(crate) fn reading(verb: &str, sources: &[Source]) -> Self {
        let sessions = rollbook_report::text::count(sources.len(), "session");
        let layout = "{spinner} {msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {elapsed}";
        let total_bytes = || sources.iter().map(Source::bytes).sum();
        Self::start(format!("{verb} {sessions}"), layout, total_bytes, sources.len() > FEW_SESSIONS)
    }

    fn start(message: String, layout: &str, total_bytes: impl Fn() -> u64, counts_sessions: bool) -> Self {
        let bar = ProgressBar::hidden();
        if !std::io::IsTerminal::is_terminal(&std::io::stderr()) {
            return Self { bar, counts_sessions: false, ticker: None };
        }
        bar.set_style(ProgressStyle::with_template(layout).unwrap_or_else(|_| ProgressStyle::default_spinner()));
        bar.set_message(message);
        bar.set_length(total_bytes());
        let (stop, stopped) = mpsc::channel();
        let drawn = bar.clone();
        let read_before = (!counts_sessions).then(bytes_read);
        let ticker = std::thread::spawn(move || draw(&drawn, read_before, &stopped));
        Self { bar, counts_sessions, ticker: Some((stop, ticker)) }
    }

    /// Notes that the work on `source` is over.
    pub(crate) fn finished(&self, source: &Source) {
        if self.counts_sessions {
            self.bar.inc(source.bytes());
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if let Some((stop, ticker)) = self.ticker.take() {
            drop(stop);
            let _ = ticker.join();
        }
    }
}

/// With `read_before`, the bar's position is what the process has read since then.
fn draw(bar: &ProgressBar, read_before: Option<u64>, stopped: &mpsc::Receiver<()>) {
    let lasts = |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    let shown = || SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if !lasts(DELAY) {
        return;
    }
    *shown() = Some(bar.clone());
    bar.set_draw_target(ProgressDrawTarget::stderr());
    loop {
        if let Some(before) = read_before {
            // Parts of a file may be read twice.
            bar.set_position((bytes_read() - before).min(bar.length().unwrap_or(0)));
        }
        bar.tick();
        if !lasts(TICK) {
            break;
        }
    }
    bar.finish_and_clear();
    *shown() = None;
}

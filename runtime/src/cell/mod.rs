//! One cell's QuickJS, on a thread of its own. It has no module loader and no native function, so it reaches nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{Receiver, Sender, channel};

use rollbook_machine::cell::{CellStepInput, End, Pause};
use rquickjs::{Context, Function, Object, Persistent, Runtime};

const MEMORY_BYTES: usize = 64 << 20;
const STACK_BYTES: usize = 1 << 20;
/// QuickJS calls its interrupt handler about once in 10,000 branches and calls. Counting is a deterministic clock.
const MAX_WORK_TICKS: u64 = 5_000;
/// A program that waits in a loop would otherwise fill the log.
const MAX_STEPS: u32 = 5_000;

/// The program of one cell. Dropping it frees the program.
pub struct Engine {
    wakes: Sender<String>,
    pauses: Receiver<Pause>,
    stop_flag: Arc<AtomicBool>,
    steps: u32,
}

impl Default for Engine {
    fn default() -> Self {
        let (wakes, inbox) = channel();
        let (outbox, pauses) = channel();
        let stop_flag = Arc::default();
        let stopped = Arc::clone(&stop_flag);
        // If the thread or the engine cannot start, the channels close, and the first step says so.
        let thread = std::thread::Builder::new().name("rollbook-cell".into()).stack_size(8 * STACK_BYTES);
        let _ = thread.spawn(move || serve(&inbox, &outbox, &stopped));
        Self { wakes, pauses, stop_flag, steps: 0 }
    }
}

impl Engine {
    /// Runs the program until it can only wait. The first wake brings its source.
    pub fn step(&mut self, wake: &CellStepInput) -> Pause {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Pause::limit(&format!("The script waited for tools and timers more than {MAX_STEPS} times."));
        }
        let _ = self.wakes.send(serde_json::to_string(wake).unwrap_or_default());
        self.pauses.recv().unwrap_or_else(|_| Pause::limit("The JavaScript engine could not be started."))
    }

    /// A function for another thread, which makes the step that is running, and any later one, end as stopped.
    pub(crate) fn stopper(&self) -> impl Fn() + use<> {
        let stop_flag = Arc::clone(&self.stop_flag);
        move || stop_flag.store(true, Relaxed)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop_flag.store(true, Relaxed);
    }
}

fn serve(wakes: &Receiver<String>, pauses: &Sender<Pause>, stopped: &Arc<AtomicBool>) -> rquickjs::Result<()> {
    let runtime = Runtime::new()?;
    let ticks = Arc::new(AtomicU64::new(0));
    runtime.set_memory_limit(MEMORY_BYTES);
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_interrupt_handler(Some(Box::new({
        let ticks = ticks.clone();
        let stopped = stopped.clone();
        move || ticks.fetch_add(1, Relaxed) >= MAX_WORK_TICKS || stopped.load(Relaxed)
    })));
    let forced_end = || {
        if stopped.load(Relaxed) {
            return Some(Pause::stopped());
        }
        let is_exhausted = ticks.load(Relaxed) > MAX_WORK_TICKS;
        is_exhausted.then(|| Pause::limit("The script used up its limit on work. It may loop for ever."))
    };
    let context = Context::full(&runtime)?;
    let host =
        context.with(|js| js.eval(include_str!("prelude.js")).map(|host: Object<'_>| Persistent::save(&js, host)))?;
    let call = |name: &str, json: &str| -> rquickjs::Result<String> {
        context.with(|js| host.clone().restore(&js)?.get::<_, Function<'_>>(name)?.call((json,)))
    };
    let step = |json: &str| {
        call("wake", json)?;
        while forced_end().is_none() && context.with(|js| js.drain_jobs().is_err()) {}
        call("pause", "")
    };
    for json in wakes {
        // The prelude catches whatever the program throws, so only a lack of memory can break the prelude itself.
        let outcome = match step(&json).map(|json| serde_json::from_str(&json)) {
            Ok(Ok(pause)) => pause,
            Ok(Err(_)) => {
                Pause { end: Some(End::Failed), ..Pause::limit("The script broke a built-in that its host needs.") }
            }
            Err(_) => Pause::limit("InternalError: out of memory"),
        };
        if pauses.send(forced_end().unwrap_or(outcome)).is_err() {
            break;
        }
    }
    Ok(())
}

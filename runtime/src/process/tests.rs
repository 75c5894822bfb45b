//! Real processes. The helpers serve the sandbox's tests too.

use std::future::pending;
use std::path::Path;
use std::time::Duration;

use rollbook_trace::event::{CallResult, CallStatus};

use super::{Command, Processes};

/// Longer than any test should take: what waits this long has hung.
pub(crate) const LONG: Duration = Duration::from_secs(60);

pub(crate) fn processes() -> Processes {
    Processes::new(vec![("PATH".into(), std::env::var_os("PATH").unwrap())])
}

pub(crate) fn shell(script: &str, cwd: &Path) -> Command {
    let argv = ["sh", "-c", script].map(String::from).to_vec();
    Command { number: 1, argv, cwd: cwd.to_owned(), tty: false, yield_time: LONG, confinement: None }
}

pub(crate) async fn run(processes: &Processes, command: Command) -> CallResult {
    processes.exec(command, |_| {}, pending()).await
}

pub(crate) fn text(result: &CallResult) -> String {
    String::from_utf8(result.output.bytes().unwrap().to_vec()).unwrap()
}

#[tokio::test]
async fn both_streams_arrive_in_order_with_the_exit_code() {
    let result = run(&processes(), shell("echo 1; echo 2 >&2; echo 3; exit 7", Path::new("/"))).await;
    assert_eq!((result.status, result.exit_code, result.process), (CallStatus::Failed, Some(7), None));
    assert_eq!(text(&result), "1\n2\n3\n");
    assert!(result.duration_ms.is_some());
}

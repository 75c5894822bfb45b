//! `rollbook record`

mod agent;
mod upstreams;

use std::ffi::OsString;
use std::path::PathBuf;

use rollbook_replay::http::{Proxy, Recorded, Unrouted};
use rollbook_report::text::count;
use rollbook_trace::event::InferenceStatus;
use rollbook_trace::{Output, OutputFormat, Trace};

use self::agent::Plan;
use super::client;
use super::client::vendors::{ANTHROPIC, OPENAI, VENDORS};
use super::serve::{Listening, announce};
use crate::failure::{Failure, Result};
use crate::sharing::{ExportScope, Redaction};
use crate::signals::Signals;
use crate::view::{invocation, quoted};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The provider's base URL, or one vendor's as openai=URL, anthropic=URL or google=URL. By default, each vendor's
    /// is the one that the agent's settings name, or that its SDK would use
    #[arg(long, value_name = "URL", required_unless_present = "command")]
    upstream: Vec<String>,
    #[command(flatten)]
    listening: Listening,
    /// Also write the session to this file, as a bundle with its secrets replaced
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    redaction: Redaction,
    /// A client to run against the proxy. Without one, the proxy runs until it is signalled
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let guard = app.output_guard().inputs(&arguments.redaction.pattern_files);
    let output = arguments.output.as_ref().map(|path| guard.check(path, OutputFormat::Bundle)).transpose()?;
    if output.is_none() && arguments.redaction.is_asked_for() {
        return Err(Failure::new("only the file that -o names is redacted, and the store keeps the exact session")
            .hint("add -o FILE"));
    }
    // A bad pattern must not cost a run.
    arguments.redaction.finder()?;
    let (ran, recorded) = crate::agent::block_on(async {
        let mut signals = Signals::listen()?;
        let listener = arguments.listening.bind(app).await?;
        let mut launch = client::launch(&arguments.command, &listener.origin());
        let Plan { choice, destinations, warnings, settings: _settings } =
            agent::plan(&arguments.upstream, &mut launch)?;
        warnings.iter().for_each(|warning| sessions::warn(app, warning));
        let doing = format!("Recording the traffic to {destinations}");
        let proxy = Proxy::with_upstreams(choice.upstreams, &app.store)?;
        let ran = if arguments.command.is_empty() {
            announce(app, &listener, &doing, &choice.redirected);
            tokio::spawn(proxy.run(listener));
            signals.next().await;
            Ok(true)
        } else {
            app.err.line(format!("{doing}."));
            tokio::spawn(proxy.run(listener));
            client::run(app, client::command(&launch)).await
        };
        Ok::<_, Failure>((ran, proxy.finish().await?))
    })?;
    let succeeded = ran? && recorded.refused.is_empty();
    warn_of_refusals(app, &recorded);
    let Some(id) = &recorded.session else {
        warn_of_no_request(app, arguments, &recorded);
        return Ok((succeeded && arguments.command.is_empty() && output.is_none()).into());
    };
    let short = app.store.short_ids(&[id])?.concat();
    let others =
        if recorded.others > 0 { format!(", and {} to other routes,", recorded.others) } else { String::new() };
    app.err.line(format!("Recorded {}{others} as session {short}.", count(recorded.requests, "request")));
    let mut is_saved = true;
    if let Some(output) = &output {
        let trace = app.store.find(id)?.read()?;
        is_saved = !output.replaces_file() || (succeeded && was_answered(&trace));
        if is_saved {
            arguments.redaction.with_redacted(app, &trace, ExportScope::Replay, |app, shared| {
                shared.write_bundle(output)?;
                app.err.line(format!("Wrote {}", output.path().display()));
                Ok(())
            })?;
        } else {
            warn_of_kept_file(app, output, &short);
        }
    }
    app.err.line(format!("Next: {} show {short}", invocation()));
    Ok((succeeded && is_saved).into())
}

/// A client can swallow every error of a provider that is down, and still exit 0.
fn was_answered(trace: &Trace) -> bool {
    let requests = &trace.session().inferences;
    requests.is_empty() || requests.values().any(|request| request.status == InferenceStatus::Completed)
}

fn warn_of_refusals(app: &mut App, recorded: &Recorded) {
    for (reason, times) in &recorded.refused {
        let setup = VENDORS.into_iter().find(|setup| *reason == Unrouted::NoUpstream(setup.vendor));
        let remedy = setup.map(|setup| format!(". Add `--upstream {}=URL`", setup.id)).unwrap_or_default();
        sessions::warn(app, &format!("refused {}: {reason}{remedy}", count(*times, "request")));
    }
}

fn warn_of_no_request(app: &mut App, arguments: &Arguments, recorded: &Recorded) {
    if !recorded.refused.is_empty() {
        return sessions::warn(app, "no request was passed on, so there is no session");
    }
    sessions::warn(app, "no request arrived, so there is no session");
    if !arguments.command.is_empty() {
        let openai = OPENAI.url_variables[0];
        let anthropic = ANTHROPIC.url_variables[0];
        app.err.line(format!("If the command reads neither {openai} nor {anthropic}, give it $ROLLBOOK_BASE_URL."));
    }
}

fn warn_of_kept_file(app: &mut App, output: &Output, session: &str) {
    let path = output.path().to_string_lossy();
    let export = format!("{} export {session} -o {}", invocation(), quoted(&path));
    sessions::warn(app, &format!("the run failed, so {path} is left as it was. `{export}` replaces it"));
}

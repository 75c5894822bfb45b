//! `rollbook record`

pub(super) mod agent;
pub(super) mod saving;
pub(super) mod upstreams;

use std::ffi::OsString;
use std::path::PathBuf;

use rollbook_replay::http::{Proxy, Recorded, Unrouted};
use rollbook_report::text::count;

use self::agent::Plan;
use self::saving::Saving;
use super::client;
use super::client::vendors::{ANTHROPIC, OPENAI, VENDORS};
use super::listening::{Listening, announce};
use crate::failure::{Failure, Result};
use crate::sharing::Redaction;
use crate::signals::Signals;
use crate::view::invocation;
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
    let saving = Saving::check(app, arguments.output.as_deref(), &arguments.redaction)?;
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
            client::run(app, &mut client::command(&launch)).await.inspect(|ran| proxy.note_client_stop(*ran))
        };
        Ok::<_, Failure>((ran, proxy.finish().await?))
    })?;
    let succeeded = ran? && recorded.refused.is_empty();
    warn_of_refusals(app, &recorded);
    let Some(id) = &recorded.session else {
        warn_of_no_request(app, arguments, &recorded);
        return Ok((succeeded && arguments.command.is_empty() && arguments.output.is_none()).into());
    };
    let short = app.short_id(id)?;
    let others =
        if recorded.others > 0 { format!(", and {} to other routes,", recorded.others) } else { String::new() };
    app.err.line(format!("Recorded {}{others} as session {short}.", count(recorded.requests, "request")));
    let is_saved = saving.save(app, id, succeeded)?;
    app.err.line(format!("Next: {} show {short}", invocation()));
    Ok((succeeded && is_saved).into())
}

pub(super) fn warn_of_refusals(app: &mut App, recorded: &Recorded) {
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

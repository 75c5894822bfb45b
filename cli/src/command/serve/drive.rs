//! `rollbook replay SESSION -- COMMAND`

use std::ffi::OsString;

use rollbook_replay::diff::Normalisers;
use rollbook_replay::http::{Listener, Server};
use rollbook_trace::Trace;
use rollbook_trace::event::ItemKind;

use super::Judging;
use super::client::{self, ANTHROPIC_URL, CodexProvider, OPENAI_URL};
use super::report::{self, ReportFile};
use crate::failure::Result;
use crate::{App, Status, sessions};

/// What else would take Codex to the network, and changes none of its requests.
const OFFLINE: [&str; 2] = ["check_for_update_on_startup=false", "analytics.enabled=false"];

#[derive(clap::Args)]
#[command(next_help_heading = "With a command")]
#[command(mut_arg("loose", |it| it.requires("command")), mut_arg("report", |it| it.requires("command")))]
pub(in crate::command) struct Driving {
    #[command(flatten)]
    judging: Judging,
    /// A real client to serve the session to. The model's answers are recorded ones; the client's own tools really run
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["until", "overrides", "latest", "live_tools"])]
    command: Vec<OsString>,
}

impl Driving {
    pub(in crate::command) fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub(in crate::command) fn run(
        &self,
        app: &mut App,
        session: &sessions::One,
        trace: Trace,
        normalisers: Normalisers,
        json: bool,
    ) -> Result<Status> {
        let file = ReportFile::check(self.judging.report.as_deref(), &app.output_guard().session(&trace))?;
        let codex = CodexProvider { is_openai: was_openai(&trace), more: "", settings: &OFFLINE };
        let server = Server::session(trace, self.judging.matching(normalisers))?;
        let succeeded = crate::agent::block_on(async {
            let listener = Listener::bind("127.0.0.1:0").await?;
            let mut command = client::command(&self.command, &listener.origin(), &[OPENAI_URL, ANTHROPIC_URL], &codex);
            // The SDKs do not start without a key, and the server reads none.
            let keys = [["OPENAI_API_KEY"].as_slice(), &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]];
            let unset = keys.into_iter().filter(|names| !names.iter().any(|name| client::is_set(name)));
            command.envs(unset.map(|names| (names[0], "rollbook-replay-needs-no-key")));
            if json {
                command.stdout(std::io::stderr());
            }
            tokio::spawn(server.run(listener));
            app.err.line("The model's answers come from the recording. The client's own tools really run.");
            client::run(app, command).await
        })?;
        let report = server.report();
        if json {
            app.out.json(&report)
        } else {
            report::print(&mut app.err, &report, Some(session), false)
        }
        file.write(&report)?;
        Ok((succeeded && report.ok).into())
    }
}

/// Whether Codex took the session's provider for OpenAI.
fn was_openai(trace: &Trace) -> bool {
    trace.session().threads.values().any(|thread| {
        let provider = thread.settings.provider.as_deref().unwrap_or_default().to_lowercase();
        ["openai", "api.openai.com", "chatgpt.com"].contains(&provider.as_str())
            || thread
                .items
                .iter()
                .any(|entry| matches!(&entry.item.kind, ItemKind::Other(kind) if kind == "compaction"))
    })
}

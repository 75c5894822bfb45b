//! `rollbook fork SESSION -- COMMAND`

use std::path::Path;

use rollbook_replay::bisect::provider_failure;
use rollbook_replay::fork::files::{self, StepCopy};
use rollbook_replay::fork::{call_to_answer, result_text};
use rollbook_replay::http::{GoLive, Listener, LiveFrom, Recorded, ReplacedResult, ServeReport};
use rollbook_report::text::{BAD, Line, count, one_line};
use rollbook_runtime::workspace::ProjectCopy;
use rollbook_trace::event::{CallResult, CallStatus};
use rollbook_trace::{Seq, Trace, workspace};

use super::Arguments;
use crate::agent::block_on;
use crate::command::record::saving::Saving;
use crate::command::record::warn_of_refusals;
use crate::command::serve::extend::{Client, LiveServer, served_and_live};
use crate::command::serve::report;
use crate::command::{client, step_copy};
use crate::failure::{Failure, Result};
use crate::sharing::Redaction;
use crate::view::hint_line;
use crate::{App, Status, sessions};

#[derive(serde::Serialize)]
struct Report {
    #[serde(flatten)]
    served: ServeReport,
    /// The fork's id, unless the client never came to the fork point.
    new_session: Option<String>,
    /// Where its files are, unless it worked in place.
    files: Option<String>,
}

pub(super) fn run(app: &mut App, arguments: &Arguments, result: Option<CallResult>) -> Result<Status> {
    let in_place = arguments.options.agent.config.folder.as_deref().filter(|_| arguments.into.is_none());
    let copying = in_place.is_none().then(|| arguments.copying.resolve(app, None)).transpose()?;
    let parent = arguments.session.read_and_warn(app)?;
    let go_live = go_live(arguments, &parent, result)?;
    let redaction = Redaction::default();
    let saving = Saving::check(app, arguments.options.output_last_message.as_deref(), &redaction)?;
    if let Some(folder) = in_place {
        folder.read_dir().map_err(|cause| Failure::io("work in", folder, &cause))?;
    }
    let mut copy = copying.map(|options| make_copy(app, &parent, arguments.into.as_deref(), &options)).transpose()?;
    let (succeeded, mut served, recorded) = run_client(app, arguments, parent, go_live, copy.as_ref())?;

    warn_of_refusals(app, &recorded);
    let id = fork_of(app, &served, &recorded)?;
    if let Some(id) = &id {
        served.ok &= tell_how_it_went(app, &served, id)? && succeeded && recorded.refused.is_empty();
        served.ok &= saving.save(app, id, served.ok)?;
        if let Some(copy) = &mut copy {
            copy.keep(&app.store, id);
            step_copy::tell_of_files(app, copy, arguments.into.is_none().then_some(id));
        }
        app.err.line(format!("Next: {}", arguments.session.command("diff", &app.short_id(id)?)));
    }
    served.ok &= id.is_some();
    let files = copy.filter(|_| id.is_some()).map(|copy| copy.folder().to_string_lossy().into_owned());
    let report = Report { served, new_session: id, files };
    if arguments.options.json {
        app.out.json(&report);
    }
    Ok(report.served.ok.into())
}

fn go_live(arguments: &Arguments, parent: &Trace, result: Option<CallResult>) -> Result<GoLive> {
    let at = arguments.at.as_deref().map(|at| parent.locate(at)).transpose()?;
    let at = at.map_or(Seq(u64::MAX), |record| record.seq);
    let mut go_live = GoLive::new(LiveFrom::Event(at));
    go_live.model.clone_from(&arguments.options.agent.model);
    if let Some(result) = result {
        let call = call_to_answer(parent, at)?.id;
        let is_error = result.status != CallStatus::Succeeded;
        go_live.from = LiveFrom::Event(call.0);
        go_live.result = Some(ReplacedResult::new(call, result_text(parent, result), is_error));
    }
    Ok(go_live)
}

fn make_copy(app: &mut App, parent: &Trace, into: Option<&Path>, options: &files::Options) -> Result<StepCopy> {
    let folder = match into {
        Some(path) if path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) => {
            return Err(workspace::Error::NotEmpty { path: path.into() }.into());
        }
        Some(path) => app.output_guard().check_folder(path).map(|()| ProjectCopy::at(path))??,
        None => ProjectCopy::temporary()?,
    };
    let copy = StepCopy::at_start(folder, parent, options)?;
    step_copy::check_for_client(app, &copy, parent)?;
    Ok(copy)
}

/// Also says whether the command succeeded.
fn run_client(
    app: &mut App,
    arguments: &Arguments,
    parent: Trace,
    go_live: GoLive,
    copy: Option<&StepCopy>,
) -> Result<(bool, ServeReport, Recorded)> {
    let requests = parent.session().inferences.values();
    let inherited = requests.filter(|it| matches!(go_live.from, LiveFrom::Event(at) if it.id.0 < at)).count();
    let played = (parent, arguments.copying.matching(app)?);
    block_on(async {
        let listener = Listener::bind("127.0.0.1:0").await?;
        let client = Client { words: &arguments.command, upstream: &arguments.upstream };
        let mut live = LiveServer::new(app, &client, &listener, played, go_live)?;
        live.plan.warnings.iter().for_each(|warning| sessions::warn(app, warning));
        let served = count(inherited, "recorded request");
        app.err.line(format!("Serving {served}, and then recording {}.", live.plan.destinations));
        if arguments.options.json {
            live.command.stdout(std::io::stderr());
        }
        tokio::spawn(live.server.run(listener));
        let ran = match (copy, &arguments.options.agent.config.folder) {
            (Some(copy), _) => client::run_by(app, &mut live.command, |it| step_copy::spawn(copy, it)).await,
            (None, folder) => {
                client::run(app, live.command.current_dir(folder.as_deref().unwrap_or(".".as_ref()))).await
            }
        };
        ran.iter().for_each(|ran| live.proxy.note_client_stop(*ran));
        let (served, recorded) = live.finish().await?;
        Ok((ran?, served, recorded))
    })
}

/// The id of the fork. A run that never came to the fork point is none, and is removed.
fn fork_of(app: &mut App, served: &ServeReport, recorded: &Recorded) -> Result<Option<String>> {
    let Some(divergence) = &served.divergence else {
        if recorded.session.is_none() {
            sessions::warn(app, "no request arrived, so there is no fork");
        }
        return Ok(recorded.session.clone());
    };
    report::divergence(&mut app.err, divergence);
    if served.live.as_ref().is_some_and(|live| live.requests > 0) {
        return Ok(recorded.session.clone());
    }
    recorded.session.iter().try_for_each(|id| app.store.remove(id).map(drop))?;
    app.err.line("That is before the fork point, so no model was asked, and there is no fork.");
    app.err.line(hint_line(
        "the project must be as it was before the session. --loose serves the recorded answers whatever is asked, and \
         `replay --extend` goes live at the first difference",
    ));
    Ok(None)
}

/// Says whether the fork is the one that was asked for, and came to its end.
fn tell_how_it_went(app: &mut App, served: &ServeReport, id: &str) -> Result<bool> {
    if !served.differences.is_empty() {
        let differences = count(served.differences.len(), "request");
        sessions::warn(app, &format!("{differences} before the fork point differed from the recording"));
    }
    let lacks_result = served.live.as_ref().is_some_and(|live| live.result_replaced == Some(false));
    if lacks_result {
        sessions::warn(app, "no request carried the result of that call, so the model was never told the new one");
    }
    let failure = provider_failure(&app.store.find(id)?.read()?);
    if let Some(failure) = &failure {
        app.err.line(Line::styled(BAD, "The fork did not come to its end").reason(Some(one_line(failure))));
    }
    app.err.line(format!("{}. The fork is session {}.", served_and_live(served), app.short_id(id)?));
    Ok(!lacks_result && failure.is_none())
}

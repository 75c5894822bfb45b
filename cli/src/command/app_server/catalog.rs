//! `thread/list` and `thread/read`, which only read the store.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rollbook_runtime::conversation::{Projection, Update};
use rollbook_trace::event::Outcome;
use rollbook_trace::{Summary, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rpc::{Refusal, Request};
use super::{Server, wire};
use crate::agent::off_thread;
use crate::failure::Result;

const PAGE: usize = 25;
const LARGEST_PAGE: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct List {
    cursor: Option<String>,
    limit: Option<usize>,
    cwd: Option<String>,
    archived: Option<bool>,
    search_term: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Read {
    thread_id: String,
    include_turns: Option<bool>,
}

pub(super) async fn serve(server: Arc<Server>, request: Request) {
    let result =
        if request.method == "thread/list" { list(&server, &request).await } else { read(&server, &request).await };
    server.client.reply(&request.id, result);
}

/// The threads that have had a turn, the newest first. The cursor is the last one's place in that order, so a thread
/// that starts between two pages shifts nothing.
async fn list(server: &Server, request: &Request) -> Result<Value, Refusal> {
    let List { cursor, limit, cwd, archived, search_term } = request.params()?;
    let place = |summary: &Summary| (summary.started.unwrap_or_default(), summary.id.clone());
    let parse =
        |cursor: &str| cursor.split_once(':').and_then(|(ms, id)| Some((Timestamp(ms.parse().ok()?), id.to_owned())));
    let unknown = || Refusal::params("cursor is not one that thread/list gave");
    let after = cursor.map(|cursor| parse(&cursor).ok_or_else(unknown)).transpose()?;
    let cwd = cwd.map(|cwd| Path::new(&cwd).canonicalize().unwrap_or_else(|_| cwd.into()));
    let term = search_term.unwrap_or_default().to_lowercase();
    let wanted = move |summary: &Summary| {
        (summary.resumable && summary.turns > 0 && archived != Some(true))
            && (cwd.is_none() || cwd.as_deref() == summary.cwd.as_deref().map(Path::new))
            && summary.title.to_lowercase().contains(&term)
            && after.as_ref().is_none_or(|after| place(summary) < *after)
    };
    let store = server.store.clone();
    let mut summaries = off_thread(move || Ok(store.list(usize::MAX, wanted)?)).await?;
    summaries.sort_by_cached_key(|summary| Reverse(place(summary)));
    let (page, rest) = summaries.split_at(limit.unwrap_or(PAGE).clamp(1, LARGEST_PAGE).min(summaries.len()));
    let next = page.last().filter(|_| !rest.is_empty()).map(place).map(|(started, id)| format!("{}:{id}", started.0));
    let data: Vec<_> = page.iter().map(|summary| describe(server, summary)).collect();
    Ok(json!({"data": data, "nextCursor": next}))
}

async fn read(server: &Arc<Server>, request: &Request) -> Result<Value, Refusal> {
    let Read { thread_id, include_turns } = request.params()?;
    Ok(json!({"thread": thread(server, &thread_id, include_turns == Some(true)).await?}))
}

/// A thread as its log has it now.
pub(super) async fn thread(server: &Arc<Server>, id: &str, with_turns: bool) -> Result<Value> {
    let source = server.store_of(id).find(id)?;
    let server = server.clone();
    off_thread(move || {
        let trace = source.read()?;
        let summary = Summary::of(&trace);
        let mut thread = describe(&server, &summary);
        thread["forkedFromId"] = json!(trace.session().forked_from);
        if with_turns {
            let (projection, mut past) = Projection::of(&trace)?;
            let mut killed = projection.turn().filter(|_| !trace.is_live()).cloned();
            killed.iter_mut().for_each(|turn| turn.outcome = Some(Outcome::Unfinished));
            past.extend(killed.map(Update::TurnEnded));
            thread["turns"] = wire::turns(past, Path::new(summary.cwd.as_deref().unwrap_or_default())).into();
        }
        Ok(thread)
    })
    .await
}

fn describe(server: &Server, summary: &Summary) -> Value {
    let (status, ephemeral) = match server.loaded().get(&summary.id) {
        Some(loaded) => (loaded.status.clone(), loaded.scratch.is_some()),
        None => (json!({"type": "notLoaded"}), false),
    };
    let modified = Path::new(&summary.path).metadata().and_then(|file| file.modified()).unwrap_or(UNIX_EPOCH);
    json!({
        "id": summary.id, "sessionId": summary.id, "preview": summary.title, "ephemeral": ephemeral, "status": status,
        "model": summary.model, "modelProvider": summary.provider.as_deref().unwrap_or_default(),
        "createdAt": summary.started.unwrap_or_default().0 / 1000,
        "updatedAt": modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        "cwd": summary.cwd.as_deref().unwrap_or_default(), "path": (!ephemeral).then_some(&summary.path),
        "cliVersion": env!("CARGO_PKG_VERSION"), "source": "appServer", "projectId": null, "turns": [],
    })
}

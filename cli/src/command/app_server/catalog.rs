//! `thread/list` and `thread/read`, which only read the store.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rollbook_core::os::RealPath;
use rollbook_runtime::conversation::{Projection, Turn, Update};
use rollbook_trace::event::Outcome;
use rollbook_trace::{Summary, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rpc::{Request, RpcError};
use super::{Server, wire};
use crate::agent::off_thread;
use crate::failure::Result;

const DEFAULT_PAGE_SIZE: usize = 25;
const MAX_PAGE_SIZE: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListParams {
    cursor: Option<String>,
    limit: Option<usize>,
    cwd: Option<String>,
    archived: Option<bool>,
    search_term: Option<String>,
    model_providers: Option<Vec<String>>,
    included_thread_ids: Option<Vec<String>>,
    excluded_thread_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReadParams {
    thread_id: String,
    include_turns: Option<bool>,
}

pub(super) async fn serve(server: Arc<Server>, request: Request) {
    let result =
        if request.method == "thread/list" { list(&server, &request).await } else { read(&server, &request).await };
    server.client.reply(&request.id, result);
}

/// Lists the threads that have had a turn, the newest first. The cursor is the sort key of a page's last thread, so a
/// thread that starts between two pages shifts nothing.
async fn list(server: &Server, request: &Request) -> Result<Value, RpcError> {
    let ListParams {
        cursor,
        limit,
        cwd,
        archived,
        search_term,
        model_providers,
        included_thread_ids,
        excluded_thread_ids,
    } = request.params()?;
    let sort_key = |summary: &Summary| (summary.started.unwrap_or_default(), summary.id.clone());
    let parse =
        |cursor: &str| cursor.split_once(':').and_then(|(ms, id)| Some((Timestamp(ms.parse().ok()?), id.to_owned())));
    let unknown = || RpcError::params("cursor is not one that thread/list gave");
    let after = cursor.map(|cursor| parse(&cursor).ok_or_else(unknown)).transpose()?;
    let cwd = cwd.map(|cwd| Path::new(&cwd).real_path().unwrap_or_else(|_| cwd.into()));
    let term = search_term.unwrap_or_default().to_lowercase();
    let wanted = move |summary: &Summary| {
        (summary.resumable && summary.turns > 0 && archived != Some(true))
            && (cwd.is_none() || cwd.as_deref() == summary.cwd.as_deref().map(Path::new))
            && model_providers
                .as_ref()
                .is_none_or(|all| all.is_empty() || summary.provider.as_ref().is_some_and(|it| all.contains(it)))
            && included_thread_ids.as_ref().is_none_or(|ids| ids.contains(&summary.id))
            && excluded_thread_ids.as_ref().is_none_or(|ids| !ids.contains(&summary.id))
            && summary.title.to_lowercase().contains(&term)
            && after.as_ref().is_none_or(|after| sort_key(summary) < *after)
    };
    let store = server.store.clone();
    let mut summaries = off_thread(move || Ok(store.list(usize::MAX, wanted)?)).await?;
    summaries.sort_by_cached_key(|summary| Reverse(sort_key(summary)));
    let page_size = limit.unwrap_or(DEFAULT_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE);
    let (page, rest) = summaries.split_at(page_size.min(summaries.len()));
    let next = page.last().filter(|_| !rest.is_empty()).map(sort_key).map(|(time, id)| format!("{}:{id}", time.0));
    let data: Vec<_> = page.iter().map(|summary| describe(server, summary)).collect();
    Ok(json!({"data": data, "nextCursor": next}))
}

async fn read(server: &Arc<Server>, request: &Request) -> Result<Value, RpcError> {
    let ReadParams { thread_id, include_turns } = request.params()?;
    Ok(json!({"thread": thread(server, &thread_id, include_turns == Some(true)).await?}))
}

/// Describes a thread as its log now stands.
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
            // The process that ran this turn was killed before it could end it.
            if let Some(turn) = projection.turn().filter(|_| !trace.is_live()) {
                past.push(Update::TurnEnded(Turn { outcome: Some(Outcome::Unfinished), ..turn.clone() }));
            }
            thread["turns"] = wire::turns(past, Path::new(summary.cwd.as_deref().unwrap_or_default())).into();
        }
        Ok(thread)
    })
    .await
}

fn describe(server: &Server, summary: &Summary) -> Value {
    let (status, ephemeral) = match server.loaded().get(&summary.id) {
        Some(loaded) => (loaded.status.clone(), loaded.ephemeral_store.is_some()),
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

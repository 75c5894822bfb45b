//! Deriving the events of a cassette.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use rollbook_core::builder::{EventWriter, SessionStart};
use rollbook_core::error::{Error, Result};
use rollbook_core::event::{Ending, Exchange, Gap, Place};
use rollbook_core::json::Object;
use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::Route;
use rollbook_core::{FlawKind, Payload, build};

use super::cassette;
use super::interaction::Interaction;
use crate::derived::{At, Derived};
use crate::exchanges::{Members, ResponseReader, SentRequest, Threads, is_logged_header, wire_of_path, with_route};
use crate::file::SourceFile;
use crate::{document, lines};

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let Some(file) = files.first() else { return Ok(()) };
    let mut interactions = Vec::new();
    for (line, listed) in cassette::interactions(&document::load(file)?) {
        match listed.and_then(|value| Interaction::of(&value)) {
            Ok(interaction) => interactions.push((Place::new(0, line), interaction)),
            Err(reason) => lose(Place::new(0, line), &reason, out),
        }
    }
    lines::report_unpack_error(file, Place::new(0, 1), out);
    let to_models = interactions.iter().map(|(_, it)| it).filter(|it| wire(it).is_some());
    let all = interactions.iter().map(|(_, it)| it);
    let providers: HashSet<_> = all.filter(|it| wire(it).is_some() || may_ask_a_model(it)).map(|it| &it.host).collect();
    let Some(start) = to_models.into_iter().find_map(|it| session_start(id, it)) else {
        let fault = out.flaws.first().map(|flaw| format!(": {}", flaw.message)).unwrap_or_default();
        let reason = format!("the cassette has no request to a model that can be read{fault}");
        return Err(Error::NotASession { path: file.path.clone(), reason });
    };
    out.write(start.into());
    let mut threads = Threads::default();
    // What a program's tools fetched from other hosts is no part of its traffic with a model.
    for (place, interaction) in interactions.iter().filter(|(_, it)| providers.contains(&it.host)) {
        out.at(At { place: *place, time: None });
        if let Err(reason) = write_exchange(interaction, &mut threads, out) {
            lose(*place, &reason, out);
        } else if let Some(encoding) = &interaction.response.encoding {
            let message = format!(
                "the response is packed with `{encoding}`, which is not read; record with `decode_compressed_response=True`"
            );
            out.flaw(FlawKind::Damage, *place, message);
        }
    }
    threads.close(out);
    out.write(build!(Event::SessionStopped {}));
    Ok(())
}

fn lose(place: Place, reason: &str, out: &mut Derived) {
    out.flaw(FlawKind::Damage, place, format!("the interaction that starts here {reason}, and is lost"));
}

fn wire(interaction: &Interaction) -> Option<Wire> {
    wire_of_path(interaction.target.split('?').next()?).filter(|_| interaction.method == "POST")
}

/// Whether it looks like a request to a model, in an API that is not decoded. The session must then say that it lacks it.
fn may_ask_a_model(interaction: &Interaction) -> bool {
    let body = Object::parse(&interaction.request.body).unwrap_or_default();
    let has_any = |names: &[&str]| names.iter().any(|name| body.get(name).is_some());
    let names_model = has_any(&["model"]) || ["/model/", "/models/"].iter().any(|it| interaction.target.contains(it));
    interaction.method == "POST" && names_model && has_any(&["messages", "contents", "input", "inputs", "prompt"])
}

fn headers(interaction: &Interaction) -> Vec<(&str, &str)> {
    interaction.request.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
}

/// The start of the session whose first request to a model is that of `first`, if that can be read.
fn session_start(id: &str, first: &Interaction) -> Option<SessionStart> {
    let readable = with_route(Route::parse(&first.target).as_ref(), &first.request.body);
    let (agent, version) = Members::parse(wire(first)?, &readable).ok()?.outline(headers(first)).agent_and_version();
    Some(SessionStart { version, ..SessionStart::new(id, agent, vec![Gap::Approvals, Gap::ToolRuns]) })
}

fn write_exchange(interaction: &Interaction, threads: &mut Threads, out: &mut Derived) -> Result<(), String> {
    let Interaction { method, host, target, request, status, response } = interaction;
    let mut exchange = build!(Exchange { status: Some(*status), ..Exchange::new(Ending::Closed) });
    exchange.headers.extend(response.headers.iter().filter(|(name, _)| is_logged_header(name)).cloned());
    // The bytes are kept as they came, so a replay must name their encoding.
    exchange.headers.extend(response.encoding.clone().map(|encoding| ("content-encoding".into(), encoding)));
    let body = Bytes::from(request.body.clone());
    let received = Payload::new(response.body.clone());
    let Some(wire) = wire(interaction) else {
        let method = method.clone();
        let path = target.clone();
        let request = Payload::new(body);
        out.write(build!(Event::HttpExchanged {
            method,
            path,
            request,
            response: received,
            exchange: exchange.into()
        }));
        return Ok(());
    };
    let route = Route::parse(target);
    let readable = with_route(route.as_ref(), &body);
    let members = Members::parse(wire, &readable).map_err(|reason| format!("has a request in which {reason}"))?;
    let outline = members.outline(headers(interaction));
    let provider =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(&**host, |(name, _)| name);
    let sent = SentRequest { members, outline, body: &body, route, provider, stated: None };
    let inference = threads.start_request(sent, out);
    if !received.is_empty() {
        out.write(build!(Event::BytesReceived { inference, bytes: received }));
    }
    let mut reader = ResponseReader::new(wire, inference, Some(*status));
    reader.push(&response.body);
    threads.finish_request(inference, reader.finish(&exchange.ending), exchange, out);
    Ok(())
}

//! `rollbook diff SESSION --requests N M`

use rollbook_replay::diff::{CacheDiff, cache};
use rollbook_report::text::{BOLD, DIM, GOOD, Line, count, number, summary};
use rollbook_trace::event::Owner;
use rollbook_trace::{Cost, Inference, Trace};

use super::Arguments;
use super::change::{MAX_LINES, print_lines};
use crate::failure::{Failure, Result};
use crate::view::Out;
use crate::{App, Status, prices, sessions};

/// How many fields are printed unless all are asked for.
const MAX_FIELDS: usize = 3;

pub(super) fn run(app: &mut App, arguments: &Arguments, trace: &Trace) -> Result<Status> {
    let session = trace.session();
    let request = |number| sessions::request(trace, number);
    let (earlier, later) = match arguments.requests[..] {
        [a, b] => (request(a.min(b))?, request(a.max(b))?),
        [number] => {
            let later = request(number)?;
            let is_step = |it: &&Inference| it.thread == later.thread && !matches!(it.owner, Owner::Approval(_));
            let earlier = session.inferences.range(..later.id).map(|(_, it)| it).rfind(is_step);
            let failure = Failure::new(format!("request {number} is the first of its thread"));
            (earlier.ok_or(failure.hint("give a later request, or two numbers"))?, later)
        }
        _ => return Err(Failure::new("--requests takes one number or two").hint("give it once")),
    };
    let mut found = cache(trace, earlier, later)?;
    let usage = earlier.usage.unwrap_or_default();
    found.lost_cost = Some(prices::load(app)?.of_lost_cache(later, usage, found.lost_tokens));
    if arguments.json {
        app.out.json(&found);
    } else {
        print(&mut app.out, &found, arguments.all);
    }
    Ok(found.same.into())
}

fn print(out: &mut Out, found: &CacheDiff, all: bool) {
    let a = found.a.request;
    let b = found.b.request;
    let (style, headline, detail) = match &found.first {
        None => {
            let added = count(found.b.items - found.shared_items, "item");
            let detail = format!(": nothing in it breaks the prompt cache, and it adds {added}");
            (GOOD, format!("extends request {a}"), detail)
        }
        Some(first) => {
            let headline = format!("breaks the prompt cache of request {a} at {}", first.change.field);
            (BOLD, headline, format!(" ({})", first.cause.describe()))
        }
    };
    out.line(Line::styled(style, format!("Request {b} {headline}")).text(detail));
    let shown = if all { found.changes.len() } else { found.changes.len().min(MAX_FIELDS) };
    for change in found.changes[..shown].iter().map(|it| &it.change) {
        let order = if change.order_only { ", only the order changed" } else { "" };
        out.fitted(Line::styled(DIM, format!("  {}{order}:", change.field)));
        print_lines(out, change, 4, (!all).then_some(MAX_LINES));
    }
    if shown < found.changes.len() {
        out.line(Line::styled(DIM, format!("  … {}", count(found.changes.len() - shown, "more field"))));
    }
    if !found.same {
        let usd = found.lost_cost.as_ref().and_then(Cost::whole_usd);
        let dollars = usd.map(|usd| format!(", which costs {} more", Cost::format_usd(usd))).unwrap_or_default();
        out.line(format!("About {} of request {a} must be read again{dollars}.", count(found.lost_tokens, "token")));
        found.lost_cost.iter().filter_map(summary::unpriced).for_each(|note| out.note(note));
    }
    let mut rows = vec![["", "items", "input tokens", "cached"].map(|name| Line::styled(DIM, name)).to_vec()];
    for it in [&found.a, &found.b] {
        let figures =
            [Some(it.items as u64), it.input_tokens, it.cached_tokens].map(|it| it.map_or("-".into(), number));
        rows.push([format!("  request {}", it.request)].into_iter().chain(figures).map(Line::from).collect());
    }
    out.table(rows, &[1, 2, 3]);
    if !(found.a.exact && found.b.exact) {
        let note = "Rebuilt from the session's items: a change in what it does not record is not seen.";
        out.line(Line::styled(DIM, note));
    }
}

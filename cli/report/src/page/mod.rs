//! The viewer: sessions as one HTML file that needs nothing else.
//!
//! The Rust here projects a trace into the page's data, and `browser/` draws it. The page builds every element itself and
//! sets logged text only as text. Its content policy allows its one script, and no request.

mod changes;
mod compare;
mod conversation;
mod evals;
mod events;
mod items;
mod lines;
mod list;
mod markdown;
mod objects;
mod requests;
mod run;
mod size;
mod texts;

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use rollbook_replay::diff::Diff;
use rollbook_trace::{Prices, Trace};
use serde::Serialize;
use sha2::{Digest, Sha256};

pub use self::changes::{SnapshotDiff, snapshot_diffs};
use self::compare::Comparison;
pub use self::evals::{Evaluation, View};
pub use self::list::Listed;
use self::run::Run;
use self::texts::Texts;
use crate::text::bytes;

/// A browser limits a string to 512 MiB, and the data is a single string.
const MAX_DATA_BYTES: usize = 400 << 20;
/// How much of a title or summary is kept. No row is wider.
const MAX_TITLE_BYTES: usize = 180;

const TEMPLATE: &str = include_str!("browser/page.html");
const NO_SCRIPT: &str = "<noscript>This page shows an agent's session, and needs JavaScript for it.</noscript>";
const STYLE: &str = concat!(
    include_str!("browser/base.css"),
    include_str!("browser/layout.css"),
    include_str!("browser/inspector.css"),
    include_str!("browser/compare.css"),
    include_str!("browser/conversation.css"),
    include_str!("browser/sessions.css"),
    include_str!("browser/report.css")
);
/// In load order: each module comes after those whose values it needs while it loads.
const MODULES: &[&str] = &[
    include_str!("browser/data.js"),
    include_str!("browser/format.js"),
    include_str!("browser/dom.js"),
    include_str!("browser/address.js"),
    include_str!("browser/theme.js"),
    include_str!("browser/run.js"),
    include_str!("browser/list.js"),
    include_str!("browser/diff.js"),
    include_str!("browser/blocks.js"),
    include_str!("browser/request.js"),
    include_str!("browser/overview.js"),
    include_str!("browser/inspector.js"),
    include_str!("browser/axis.js"),
    include_str!("browser/canvas.js"),
    include_str!("browser/lanes.js"),
    include_str!("browser/plot.js"),
    include_str!("browser/timeline.js"),
    include_str!("browser/rows.js"),
    include_str!("browser/compare.js"),
    include_str!("browser/browser.js"),
    include_str!("browser/debugger.js"),
    include_str!("browser/markdown.js"),
    include_str!("browser/passages.js"),
    include_str!("browser/conversation.js"),
    include_str!("browser/keys.js"),
    include_str!("browser/session.js"),
    include_str!("browser/sessions.js"),
    include_str!("browser/main.js"),
];

#[derive(Serialize)]
struct Data {
    version: &'static str,
    runs: Vec<Run>,
    comparison: Option<Comparison>,
    /// The address to open at.
    start: Option<String>,
    cut: usize,
    texts: Texts,
}

/// Why there is no page.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rollbook_trace::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("the page would have about {}, and the limit is 400 MiB, since no browser opens much more", bytes(*size))]
    TooLarge { size: u64 },
}

/// A session that is ready for a page.
pub struct PageSession<'a> {
    /// The session, or its redacted copy.
    pub trace: Cow<'a, Trace>,
    /// One diff for each change to a file.
    pub diffs: Vec<SnapshotDiff>,
}

/// A page that is ready to be written.
pub struct Page {
    json: String,
    /// The data of the sessions that a list holds.
    sessions: Vec<String>,
    /// The markup of a report, which is shown unless one of those sessions is.
    report: Option<String>,
    /// How many of its texts lack their middle.
    pub cut: usize,
}

impl Page {
    /// Refuses sessions that have too many events for one page. Call it first: it takes no time, unlike redacting them.
    pub fn check_size(traces: &[&Trace]) -> Result<(), Error> {
        let size = traces.iter().map(|trace| size::estimate(trace)).sum();
        if size > MAX_DATA_BYTES as u64 { Err(Error::TooLarge { size }) } else { Ok(()) }
    }

    /// The page of one session, or of two side by side with their `diff`.
    pub fn of(
        sessions: &[PageSession<'_>],
        diff: Option<&Diff>,
        start: Option<String>,
        prices: &Prices,
    ) -> Result<Self, Error> {
        let mut texts = Texts::new();
        let runs =
            sessions.iter().map(|it| Run::of(&it.trace, &mut texts, &it.diffs, prices)).collect::<Result<_, _>>()?;
        let comparison = diff.map(|diff| Comparison::of(diff, &mut texts));
        let data = Data { version: env!("CARGO_PKG_VERSION"), runs, comparison, start, cut: texts.cut(), texts };
        Ok(Self { json: embeddable(&data)?, sessions: Vec::new(), report: None, cut: data.cut })
    }

    /// A list of sessions, some of which come with their own pages.
    pub fn list(listed: Vec<(Listed, Option<Self>)>) -> Result<Self, Error> {
        let mut rows = Vec::new();
        let mut sessions = Vec::new();
        let mut cut = 0;
        for (mut row, page) in listed {
            if let Some(page) = page {
                row.page = Some(sessions.len());
                sessions.push(page.json);
                cut += page.cut;
            }
            rows.push(row);
        }
        Ok(Self { json: embeddable(&serde_json::json!({"list": rows}))?, sessions, report: None, cut })
    }

    /// The report on an eval, with the pages of some of its views by their sources. For each of the others it gives
    /// what `command` makes of it. `mask` replaces the secrets in a text.
    pub fn report(
        evaluation: &Evaluation<'_>,
        views: Vec<(Vec<usize>, Self)>,
        command: &dyn Fn(View<'_>) -> String,
        mask: &mut dyn FnMut(&str) -> String,
    ) -> Self {
        let cut = views.iter().map(|(_, page)| page.cut).sum();
        let numbered = views.into_iter().enumerate().map(|(number, (sources, page))| ((sources, number), page.json));
        let (held, sessions) = numbered.unzip();
        Self { json: "{}".into(), sessions, report: Some(evaluation.markup(held, command, mask)), cut }
    }

    /// What it adds to a page that holds it.
    pub fn data_bytes(&self) -> u64 {
        self.json.len() as u64
    }

    pub fn write(&self, out: &mut dyn Write) -> rollbook_trace::Result<()> {
        self.fill_template(out).map_err(|cause| rollbook_trace::Error::Io {
            action: "write",
            path: "the page".into(),
            cause,
        })
    }

    fn fill_template(&self, out: &mut dyn Write) -> io::Result<()> {
        let script = script();
        let hash = BASE64_STANDARD.encode(Sha256::digest(&script));
        let mut out = BufWriter::new(out);
        for part in TEMPLATE.split("@@") {
            let part = match part {
                "HASH" => &hash,
                "STYLE" => STYLE,
                "BODY" => self.report.as_deref().unwrap_or(NO_SCRIPT),
                "DATA" => &self.json,
                "SCRIPT" => &script,
                "SESSIONS" => {
                    for (number, json) in self.sessions.iter().enumerate() {
                        write!(out, "\n<script type=\"application/json\" id=\"data-{number}\">{json}</script>")?;
                    }
                    ""
                }
                markup => markup,
            };
            out.write_all(part.as_bytes())?;
        }
        out.flush()
    }
}

/// `data` as JSON with no `<` in it, so that nothing in it can end its element or open a comment.
fn embeddable(data: &impl Serialize) -> Result<String, Error> {
    let json = serde_json::to_string(data)?.replace('<', "\\u003c");
    if json.len() > MAX_DATA_BYTES { Err(Error::TooLarge { size: json.len() as u64 }) } else { Ok(json) }
}

/// Concatenates the modules. They then share a scope, so their imports are left out.
fn script() -> String {
    let mut in_import = false;
    let is_kept = |line: &&str| {
        let is_import = in_import || line.starts_with("import ");
        in_import = is_import && !line.ends_with(';');
        !is_import
    };
    MODULES.iter().flat_map(|module| module.lines()).filter(is_kept).flat_map(|line| [line, "\n"]).collect()
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_TITLE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TITLE_BYTES));
        text.push('…');
    }
    text
}

//! The visual debugger: sessions as one HTML file that needs nothing else.
//!
//! The Rust here projects a trace into the page's data, and `page/` draws it. The page builds every element itself and
//! sets logged text only as text. Its content policy allows its one script, and no request.

mod changes;
mod compare;
mod events;
mod items;
mod objects;
mod requests;
mod run;
mod shown;
mod texts;

use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use rollbook_replay::diff::Diff;
use rollbook_trace::Seq;
use serde::Serialize;
use sha2::{Digest, Sha256};

use self::compare::Comparison;
use self::run::Run;
pub(crate) use self::shown::Shown;
use self::texts::Texts;
use crate::failure::{Failure, Result};
use crate::view::{bytes, invocation};

/// A browser's strings end at 512 MiB, and the data is one of them.
const MOST_DATA_BYTES: usize = 400 << 20;
/// The most of a title or summary that is kept. No row is wider.
const MOST_TITLE_BYTES: usize = 180;

const TEMPLATE: &str = include_str!("page/page.html");
const STYLE: &str = concat!(
    include_str!("page/base.css"),
    include_str!("page/layout.css"),
    include_str!("page/inspector.css"),
    include_str!("page/compare.css")
);
/// Each comes after those whose values it needs while it loads.
const MODULES: &[&str] = &[
    include_str!("page/data.js"),
    include_str!("page/format.js"),
    include_str!("page/dom.js"),
    include_str!("page/run.js"),
    include_str!("page/list.js"),
    include_str!("page/diff.js"),
    include_str!("page/blocks.js"),
    include_str!("page/request.js"),
    include_str!("page/overview.js"),
    include_str!("page/inspector.js"),
    include_str!("page/axis.js"),
    include_str!("page/canvas.js"),
    include_str!("page/lanes.js"),
    include_str!("page/plot.js"),
    include_str!("page/timeline.js"),
    include_str!("page/rows.js"),
    include_str!("page/compare.js"),
    include_str!("page/browser.js"),
    include_str!("page/main.js"),
];

#[derive(Serialize)]
struct Data {
    version: &'static str,
    runs: Vec<Run>,
    comparison: Option<Comparison>,
    /// The event of the first run to open at.
    start: Option<Seq>,
    cut: usize,
    texts: Texts,
}

/// A page that is ready to be written.
pub(crate) struct Page {
    json: String,
    /// How many of its texts lack their middle.
    pub(crate) cut: usize,
}

impl Page {
    /// The page of one session, or of two side by side that compare as `diff` says.
    pub(crate) fn of(sessions: &[Shown<'_>], diff: Option<&Diff>, start: Option<Seq>) -> Result<Self> {
        let mut texts = Texts::new();
        let runs = sessions.iter().map(|it| Run::of(it.trace(), &mut texts, &it.diffs)).collect::<Result<_, _>>()?;
        let comparison = diff.map(|diff| Comparison::of(diff, &mut texts));
        let data = Data { version: env!("CARGO_PKG_VERSION"), runs, comparison, start, cut: texts.cut(), texts };
        // With no `<` in it, nothing in the data can end its element or open a comment.
        let json = serde_json::to_string(&data).map_err(Failure::new)?.replace('<', "\\u003c");
        if json.len() > MOST_DATA_BYTES {
            let message = format!("the page would have {}, more than a browser opens", bytes(json.len() as u64));
            return Err(Failure::new(message).hint(format!("`{} show --turn N` shows a part", invocation())));
        }
        Ok(Self { json, cut: data.cut })
    }

    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let script = script();
        let hash = BASE64_STANDARD.encode(Sha256::digest(&script));
        let mut out = BufWriter::new(out);
        for part in TEMPLATE.split("@@") {
            let part = match part {
                "HASH" => &hash,
                "STYLE" => STYLE,
                "DATA" => &self.json,
                "SCRIPT" => &script,
                markup => markup,
            };
            out.write_all(part.as_bytes())?;
        }
        out.flush()
    }
}

/// The modules as one. They then share a scope, so their imports are left out.
fn script() -> String {
    let mut in_import = false;
    let is_kept = |line: &&str| {
        let is_import = in_import || line.starts_with("import ");
        in_import = is_import && !line.ends_with(';');
        !is_import
    };
    MODULES.iter().flat_map(|module| module.lines()).filter(is_kept).flat_map(|line| [line, "\n"]).collect()
}

fn brief(mut text: String) -> String {
    if text.len() > MOST_TITLE_BYTES {
        text.truncate(text.floor_char_boundary(MOST_TITLE_BYTES));
        text.push('…');
    }
    text
}

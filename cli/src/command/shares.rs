//! `rollbook shares`, which the Spark data source runs. `docs/reference/shares.md` describes what it reads and prints.

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use rollbook_core::secret::Finder;
use rollbook_report::tables::{RowOptions, Table};
use rollbook_trace::{Error, ListedFile, Prices, RuleSet, SharePlanner, ShareSize};
use serde::Deserialize;
use serde_json::json;

use super::table_export::{self, Batch};
use crate::failure::{Failure, Result};
use crate::{App, Status, prices};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Divide files into shares that keep each session whole, and print them as JSON
    Plan {
        /// Files and folders on this machine; without any, standard input describes files that are elsewhere
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// The most that a share weighs; a file weighs its size and 128 KiB
        #[arg(long, value_name = "BYTES", default_value_t = ShareSize::default().max_bytes)]
        max_bytes: u64,
        /// Make the shares smaller if there would be fewer than this
        #[arg(long, value_name = "N", default_value_t = 1)]
        min_shares: u64,
    },
    /// Write one table of the share that standard input describes
    Export {
        /// The folder to write it into
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
    },
}

/// A file that is elsewhere. The first `prefix_bytes` of it follow this line.
#[derive(Deserialize)]
struct RemoteFile {
    root: PathBuf,
    name: PathBuf,
    size: u64,
    prefix_bytes: u64,
}

/// What to export.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Job {
    table: Table,
    files: Vec<ListedFile>,
    /// The files that could not be copied here, each with the reason.
    #[serde(default)]
    missing: Vec<(ListedFile, String)>,
    copied: Option<(String, String)>,
    /// The name and the text of each file of rules.
    #[serde(default)]
    rules: Vec<(PathBuf, String)>,
    #[serde(default)]
    prices: String,
    #[serde(default)]
    content: bool,
    #[serde(default)]
    keep_secrets: bool,
    #[serde(default)]
    redact_patterns: Vec<String>,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    match &arguments.action {
        Action::Plan { paths, max_bytes, min_shares } => {
            let mut size = ShareSize::default();
            size.max_bytes = *max_bytes;
            size.min_shares = *min_shares;
            plan(app, paths, size)
        }
        Action::Export { output } => export(app, output),
    }
    .map(|()| Status::Holds)
}

fn plan(app: &mut App, paths: &[PathBuf], size: ShareSize) -> Result<()> {
    let prices = prices::own_as_toml(app)?;
    print_line(app, &json!({"protocol": 1, "prefix_bytes": SharePlanner::PREFIX_BYTES, "prices": prices}));
    let mut planner = SharePlanner::new()?;
    if paths.is_empty() {
        add_remote_files(app, &mut planner)?;
    }
    paths.iter().try_for_each(|path| planner.add_path_by_prefixes(path))?;
    for share in planner.into_shares(size)? {
        let lossy =
            |file: &ListedFile| json!({"root": file.root.to_string_lossy(), "name": file.name.to_string_lossy()});
        print_line(app, &json!({"files": Vec::from_iter(share?.iter().map(lossy))}));
    }
    Ok(())
}

fn add_remote_files(app: &mut App, planner: &mut SharePlanner) -> Result<()> {
    let unread = |error: io::Error| Failure::io("read", "standard input".as_ref(), &error);
    let mut input = io::stdin().lock();
    let mut line = String::new();
    while input.read_line(&mut line).map_err(unread)? > 0 {
        let RemoteFile { root, name, size, prefix_bytes } = serde_json::from_str(&line).map_err(bad_input)?;
        let mut start = input.by_ref().take(prefix_bytes);
        let wanted = planner.add_remote(&ListedFile { root, name }, size, &mut start)?;
        if start.limit() > 0 {
            return Err(unread(io::ErrorKind::UnexpectedEof.into()));
        }
        print_line(app, &json!({"prefix_bytes": wanted}));
        line.clear();
    }
    Ok(())
}

fn export(app: &mut App, folder: &Path) -> Result<()> {
    let job: Job = serde_json::from_reader(io::stdin().lock()).map_err(bad_input)?;
    let prices = Prices::from_settings(&job.prices).map_err(|error| Failure::new(error).within("prices"))?;
    let with_rules = |rules: RuleSet, (name, text): &(PathBuf, String)| rules.with_text(name, text);
    let rules = job.rules.iter().try_fold(RuleSet::built_in(), with_rules).map_err(Failure::new)?;
    let finder = job.redact_patterns.iter().try_fold(Finder::default(), |finder, pattern| finder.with_pattern(pattern));
    let finder =
        finder.map_err(|error| Failure::new(format!("a pattern to redact is not a regular expression: {error}")))?;
    let options = RowOptions {
        tables: vec![job.table],
        rules: rules.with_prices(prices.clone()),
        prices,
        has_content: job.content,
        finder: (!job.keep_secrets).then_some(finder),
        copied: job.copied,
        plain_labels: Default::default(),
    };
    let mut batch = Batch::of_share(&job.files);
    for (file, reason) in job.missing {
        batch.unreadable.push(Error::Io { action: "read", path: file.path(), cause: io::Error::other(reason) });
        batch.roots.push(file.root);
    }
    let guard = app.output_guard();
    table_export::write(app, folder, &guard, &options, &mut [Ok(batch)].into_iter(), &|_| Ok(())).map(drop)
}

fn print_line(app: &mut App, value: &serde_json::Value) {
    app.out.exact(format!("{value}\n").as_bytes());
    app.out.flush();
}

fn bad_input(error: serde_json::Error) -> Failure {
    Failure::new(error).within("standard input").hint("docs/reference/shares.md describes what this command reads")
}

//! What a plugin asks of the test server, and how a request fails.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::PathBuf;

use rollbook_replay::http::Upstreams;
use rollbook_report::text::masked;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::command::record::upstreams::Environment;
use crate::failure::{Failure, Result};

/// The version of the protocol. A plugin refuses a server that speaks another.
pub(super) const PROTOCOL: u32 = 1;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    /// Pass requests on to where they would have gone, and record none.
    Forward {
        variables: Variables,
    },
    Start(Start),
    /// The test has set other variables. They count if it has sent no request yet.
    Retarget {
        variables: Variables,
    },
    /// Say whether the client has kept to the recording. If `complete`, it must have sent all of it.
    Verdict {
        complete: bool,
    },
    /// The agent has returned to the test, or has `raised` an exception that the test expects.
    Stopped {
        raised: bool,
    },
    /// A function of the user's, which may be a tool, has raised an exception.
    RaisedIn {
        function: String,
    },
    /// Refuse child processes these ports of this machine too.
    ClosePorts {
        ports: BTreeSet<u16>,
    },
    /// Say what the test's child processes were refused.
    Refused,
    Summary,
    Check(Rules),
    Finish {
        passed: bool,
    },
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    pub(super) path: PathBuf,
    pub(super) record: RecordMode,
    #[serde(default)]
    pub(super) variables: Variables,
    /// The fault for each request's number.
    #[serde(default)]
    pub(super) faults: Vec<(NonZeroU32, String)>,
    /// Patterns whose matches a replay ignores, and patterns whose matches a recording replaces.
    #[serde(default)]
    pub(super) ignore: Vec<String>,
    #[serde(default)]
    pub(super) redact: Vec<String>,
    /// The recording that the test after this one is likely to replay.
    pub(super) next: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RecordMode {
    None,
    Missing,
    Extend,
    All,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rules {
    pub(super) files: Vec<PathBuf>,
    pub(super) text: Option<String>,
    pub(super) allow: Vec<String>,
    pub(super) deny: Vec<String>,
}

/// The vendors' variables as the test's user set them.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub(super) struct Variables(BTreeMap<String, String>);

impl Variables {
    pub(super) fn upstreams(&self) -> Result<Upstreams> {
        let variable = |name: &str| self.0.get(name).filter(|value| !value.trim().is_empty()).cloned();
        Ok(Environment { variable: &variable }.choose(&[], None)?.upstreams)
    }
}

/// Why a test fails.
#[derive(Serialize)]
pub(super) struct Problem {
    message: String,
    /// The mode that would make a recording for the test as it is now.
    record: Option<RecordMode>,
}

pub(super) type Reply = Result<Value, Problem>;

impl Problem {
    pub(super) fn new(message: String, record: Option<RecordMode>) -> Self {
        // It may quote a request, and it ends up in the logs of CI.
        Self { message: masked(message).trim_end().into(), record }
    }
}

impl<E: Into<Failure>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::new(error.into().to_string(), None)
    }
}

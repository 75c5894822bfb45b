//! Tools that the embedding program supplies.

use std::sync::Arc;

use rollbook_core::wire::ToolSpec;
use rollbook_machine::tool::ToolEntry;
use serde_json::Value;

use crate::{BoxFuture, Error, Result};

type Handler = dyn Fn(Value) -> BoxFuture<'static, Result<String, String>> + Send + Sync;

/// A tool of one's own. Its calls and results are logged and replayed like any other's.
///
/// It runs in the embedding program, outside the sandbox and with no approval. An interrupt drops its future.
#[derive(Clone)]
pub struct Tool {
    pub(crate) entry: ToolEntry,
    pub(crate) handler: Arc<Handler>,
}

impl Tool {
    /// A tool whose arguments have the JSON Schema `parameters`. The model is told what `handler` returns, also an
    /// error.
    ///
    /// Before `handler` runs, the arguments are known to be an object that has the required members, of the right
    /// types.
    pub fn new<F, R>(name: &str, description: &str, parameters: &str, handler: F) -> Self
    where
        F: Fn(Value) -> R + Send + Sync + 'static,
        R: Future<Output = Result<String, String>> + Send + 'static,
    {
        let spec = ToolSpec { name: name.into(), description: description.into(), parameters: Some(parameters.into()) };
        Self {
            entry: ToolEntry { spec, parallel: false, custom: true, mcp: None },
            handler: Arc::new(move |arguments| Box::pin(handler(arguments))),
        }
    }

    /// Lets its calls run at the same time as other calls of the same response.
    #[must_use]
    pub fn parallel(mut self) -> Self {
        self.entry.parallel = true;
        self
    }

    /// Its entry in a registry that has `others`.
    pub(crate) fn register(&self, others: &[ToolEntry]) -> Result<ToolEntry> {
        let ToolSpec { name, parameters, .. } = &self.entry.spec;
        let legal = (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
        let reason = match serde_json::from_str::<Value>(parameters.as_deref().unwrap_or_default()) {
            _ if !legal => "a name is 1 to 64 letters, digits, `_` and `-`".into(),
            _ if others.iter().any(|other| other.spec.name == *name) => "another tool has that name".into(),
            Ok(Value::Object(_)) => return Ok(self.entry.clone()),
            Ok(_) => "its schema is not a JSON object".into(),
            Err(error) => format!("its schema is not JSON: {error}"),
        };
        Err(Error::Tool { name: name.clone(), reason })
    }
}

impl std::fmt::Debug for Tool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tool({})", self.entry.spec.name)
    }
}

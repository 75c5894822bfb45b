//! One server that is running: the handshake, its list of tools, calls, and why any of those failed.

use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientCapabilities, ClientConfig, Implementation, ProtocolVersion, Tool,
};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::{RoleClient, ServiceError};
use rollbook_trace::event::CallResult;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::stdio::Process;
use super::{Host, McpServer, http, result};

/// A list that goes on past this is taken to be a loop.
const MAX_PAGES: usize = 1000;
/// How long closing the connection may take.
const CLOSE_WAIT: Duration = Duration::from_secs(1);
/// How much of a server's output an error quotes.
const QUOTED_BYTES: usize = 600;
const CLOSED: &str = "it closed the connection";

type Service = RunningService<RoleClient, ClientConfig>;

pub(super) struct Connection {
    server: McpServer,
    peer: rmcp::Peer<RoleClient>,
    service: Mutex<Service>,
    process: Mutex<Option<Process>>,
}

impl Connection {
    /// Starts or reaches the server and lists its tools, or says why that failed.
    pub(super) async fn open(server: McpServer, host: &Host) -> Result<(Self, Vec<Tool>), String> {
        let mut process = None;
        let opening = async {
            let service = connect(&server, host, &mut process).await?;
            let tools =
                list(&service).await.map_err(|error| format!("its tools cannot be listed: {}", explain(&error)))?;
            Ok((service, tools))
        };
        let problem = match timeout(server.startup_timeout, opening).await {
            Ok(Ok((service, tools))) => {
                let peer = service.peer().clone();
                return Ok((Self { server, peer, service: service.into(), process: process.into() }, tools));
            }
            Ok(Err(problem)) => problem,
            Err(_) => format!(
                "it was not ready within {} s; raise `startup_timeout_sec` if it needs longer",
                server.startup_timeout.as_secs_f64()
            ),
        };
        let problem = diagnose(&server, process.as_mut(), &problem).await;
        if let Some(process) = &mut process {
            process.stop().await;
        }
        Err(problem)
    }

    /// Dropping the future tells the server that the call is cancelled.
    pub(super) async fn call(&self, tool: &str, arguments: &str) -> CallResult {
        let request = CallToolRequestParams::new(tool.to_owned())
            .with_arguments(serde_json::from_str(arguments).unwrap_or_default());
        let reason = match timeout(self.server.tool_timeout, self.peer.call_tool_once(request)).await {
            Ok(Ok(CallToolResponse::Complete(answer))) => return result::to_call_result(&answer),
            Ok(Ok(_)) => "the MCP server asked for more input or began a task, and Rollbook supports neither".into(),
            Ok(Err(error @ (ServiceError::TransportClosed | ServiceError::TransportSend(_)))) => {
                let problem = diagnose(&self.server, self.process.lock().await.as_mut(), &explain(&error)).await;
                format!("the MCP server gave no answer: {problem}")
            }
            Ok(Err(error)) => self.server.redact(&explain(&error)),
            Err(_) => format!(
                "the MCP server gave no answer within {} s (`tool_timeout_sec`). The call may still \
                    have had its effect.",
                self.server.tool_timeout.as_secs_f64()
            ),
        };
        rollbook_machine::mcp::result::failed(&reason)
    }

    pub(super) async fn close(&self) {
        _ = self.service.lock().await.close_with_timeout(CLOSE_WAIT).await;
        // A call that was abandoned on a runtime which is now blocked may hold the lock. The keeper still ends it then.
        if let Ok(Some(process)) = self.process.try_lock().as_deref_mut() {
            process.stop().await;
        }
    }
}

/// Opens with `initialize`, which nearly every server knows. One that refuses it may know only `server/discover`.
async fn connect(server: &McpServer, host: &Host, process: &mut Option<Process>) -> Result<Service, String> {
    let mut attempt = async |lifecycle| {
        let identity = Implementation::new("rollbook", env!("CARGO_PKG_VERSION"));
        let client = ClientConfig::new(ClientCapabilities::default(), identity)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        Ok::<_, String>(match &server.url {
            Some(url) => serve_client_with_lifecycle(client, http::transport(url, server, host)?, lifecycle).await,
            None => {
                let (started, transport) = Process::start(server, host)?;
                *process = Some(started);
                serve_client_with_lifecycle(client, transport, lifecycle).await
            }
        })
    };
    match attempt(ClientLifecycleMode::Initialize).await? {
        Ok(service) => Ok(service),
        Err(ClientInitializeError::JsonRpcError(refusal)) => {
            let discover = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
            attempt(discover).await?.map_err(|_| format!("it refused the handshake: {}", refusal.message))
        }
        Err(ClientInitializeError::TransportError { error, .. }) => Err(http::explain(&error)),
        Err(ClientInitializeError::ConnectionClosed(_)) => Err(CLOSED.into()),
        Err(error) => Err(format!("it does not speak the protocol: {error}")),
    }
}

async fn list(service: &Service) -> Result<Vec<Tool>, ServiceError> {
    if service.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
        return Ok(Vec::new());
    }
    Ok(service.list_all_tools_with_max_pages(MAX_PAGES).await?.items)
}

fn explain(error: &ServiceError) -> String {
    match error {
        ServiceError::McpError(error) => format!("{} (MCP error {})", error.message, error.code.0),
        ServiceError::TransportSend(error) => http::explain(error),
        ServiceError::TransportClosed => CLOSED.into(),
        ServiceError::ResponseTooLarge { max_line_length } => {
            format!("the answer is larger than {} MiB", max_line_length >> 20)
        }
        ServiceError::UnexpectedResponse => "the answer does not have the form that the protocol gives it".into(),
        other => other.to_string(),
    }
}

/// Describes `problem`, or the server's exit if that caused it, with the end of its standard error. The text is safe to
/// log and to print.
async fn diagnose(server: &McpServer, process: Option<&mut Process>, problem: &str) -> String {
    let mut description = quote(server.redact(problem).split_whitespace()).join(" ");
    let Some(process) = process else { return description };
    // A server that is refused or given up on exits too, but only because its input was closed.
    let hung_up = problem.ends_with(CLOSED) || problem.contains("Broken pipe");
    if let Some(code) = process.exit_code().await.filter(|_| hung_up) {
        description = format!("it exited with code {code}");
    }
    let mut stderr_tail = quote(server.redact(&process.stderr()).split_whitespace().rev());
    stderr_tail.reverse();
    if stderr_tail.is_empty() {
        description
    } else {
        format!("{description}; its standard error ends: {}", stderr_tail.join(" "))
    }
}

/// As many whole words as may be quoted, with control characters spelt out. A secret is never cut, so it can be masked.
fn quote<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    let escaped = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    let mut bytes = 0;
    let fits = |word: &&str| {
        bytes += word.len() + 1;
        bytes <= QUOTED_BYTES
    };
    words.take_while(fits).map(|word| word.chars().map(escaped).collect()).collect()
}

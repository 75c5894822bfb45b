//! Keeping a replayed command off the network.

use std::collections::BTreeMap;

use rollbook_replay::http::{Listener, RefusingProxy};
use rollbook_sources::launch::Launch;
use serde::Serialize;

use crate::failure::Result;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "npm_config_https_proxy"];

/// The variables that lead a program to `proxy` for everything but Rollbook, which is at `origin`.
pub(in crate::command) fn proxy_variables(proxy: &RefusingProxy, origin: &str) -> BTreeMap<String, String> {
    // A gateway on another port of this machine must not be exempt.
    let direct = ("no_proxy", origin.trim_start_matches("http://").to_owned());
    let named = PROXY_VARIABLES.map(|name| (name, proxy.url())).into_iter().chain([direct]);
    let in_both_cases =
        named.flat_map(|(name, value)| [(name.to_ascii_uppercase(), value.clone()), (name.into(), value)]);
    // Without this, Node's own `fetch` ignores the variables.
    in_both_cases.chain([("NODE_USE_ENV_PROXY".into(), "1".into())]).collect()
}

/// What a replayed command can reach.
pub(in crate::command) enum Network {
    /// Only Rollbook, and the servers that it starts itself.
    #[cfg(target_os = "linux")]
    Isolated(super::namespace::Namespace),
    /// The same, as far as it obeys the proxy variables. `cause` says why there is no namespace.
    Proxied { proxy: RefusingProxy, cause: String },
    /// Everything.
    Allowed,
}

/// The part of the report that tells of the network.
#[derive(Serialize)]
pub(in crate::command) struct NetworkReport {
    network: &'static str,
    /// Each `HOST:PORT` that the proxy refused.
    pub(in crate::command) refused: Vec<String>,
}

impl Network {
    /// The network for a command, and the listener at which the command finds Rollbook in it.
    pub(in crate::command) async fn create(is_allowed: bool) -> Result<(Self, Listener)> {
        if is_allowed {
            return Ok((Self::Allowed, Listener::bind("127.0.0.1:0").await?));
        }
        #[cfg(target_os = "linux")]
        let cause = match super::namespace::Namespace::create() {
            Ok((namespace, socket)) => return Ok((Self::Isolated(namespace), Listener::from_std(socket)?)),
            // The kernel's word for a limit on namespaces would send the reader to look at the disk.
            Err(error) if error.kind() == std::io::ErrorKind::StorageFull => "their limit is reached".into(),
            Err(error) => error.kind().to_string(),
        };
        #[cfg(not(target_os = "linux"))]
        let cause = "only Linux has them".into();
        // The proxy comes first, since it refuses every port that is open by then.
        let proxy = RefusingProxy::start().await?;
        Ok((Self::Proxied { proxy, cause }, Listener::bind("127.0.0.1:0").await?))
    }

    /// What the user should know before the command starts.
    pub(in crate::command) fn warning(&self) -> Option<String> {
        let Self::Proxied { cause, .. } = self else { return None };
        Some(format!(
            "this system gives no network namespace ({cause}), so the proxy variables lead to Rollbook, which refuses \
             what comes. A program that ignores them can still reach the network"
        ))
    }

    /// The command of `launch` inside this network, and a function that gives the report once it has ended.
    pub(in crate::command) fn command(
        self,
        mut launch: Launch,
    ) -> (tokio::process::Command, impl FnOnce() -> NetworkReport + use<>) {
        let (command, network, proxy) = match self {
            #[cfg(target_os = "linux")]
            Self::Isolated(namespace) => {
                // The user's own proxy is out of reach, so the command's own servers must not be sought through it.
                super::add_to_no_proxy(&mut launch, "localhost");
                let mut command = super::command(&launch);
                namespace.confine(&mut command);
                (command, "isolated", None)
            }
            Self::Proxied { proxy, .. } => {
                for (name, value) in proxy_variables(&proxy, &launch.origin) {
                    launch.set(&name, value);
                }
                (super::command(&launch), "proxied", Some(proxy))
            }
            Self::Allowed => (super::command(&launch), "allowed", None),
        };
        (command, move || NetworkReport { network, refused: proxy.map(|proxy| proxy.refused()).unwrap_or_default() })
    }
}

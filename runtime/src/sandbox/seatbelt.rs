//! The Seatbelt backend: a profile and a command line for the `sandbox-exec` of macOS.
//!
//! Paths travel as parameters, never in the profile's text, so no file name can change the rules.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Rules;

const PROGRAM: &str = "/usr/bin/sandbox-exec";

const BASE: &str = r#"(version 1)
(deny default)
(allow file-read*)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(allow ipc-posix-sem)
(allow pseudo-tty)
(allow user-preference-read)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (literal "/dev/ptmx")
  (subpath "/dev/fd") (regex #"^/dev/ttys[0-9]+$"))
"#;

/// Internet sockets, and the services that resolve names and check certificates.
const NETWORK: &str = r#"(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.trustd.agent"))
"#;

/// Starts one trial sandbox, because Seatbelt does not work inside another Seatbelt sandbox.
pub(crate) fn works() -> bool {
    if !cfg!(target_os = "macos") {
        return false;
    }
    let mut trial = Command::new(PROGRAM);
    trial.args(["-p", BASE, "/usr/bin/true"]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    trial.status().is_ok_and(|status| status.success())
}

/// `sandbox-exec` with its options, to which the caller adds the program to run.
pub(super) fn command_line(rules: &Rules) -> Vec<OsString> {
    // The last rule that matches decides: so shallow paths come first, and at one path the denial comes last.
    let writable = rules.writable.iter().map(|path| (path.as_path(), "allow"));
    let protected = rules.protected.iter().map(|path| (path.as_path(), "deny"));
    let hidden = || rules.hidden().map(|path| (path, "deny"));
    let subtrees: BTreeSet<_> = writable.chain(protected).chain(hidden()).collect();
    let opened = rules.readable.iter().chain(&rules.writable).map(|path| (path.as_path(), "allow"));
    let reads: BTreeSet<_> = opened.chain(hidden()).collect();
    // Renaming a folder would carry what it holds out from under its rule.
    let pinned: BTreeSet<_> =
        subtrees.iter().flat_map(|(path, _)| path.ancestors()).filter(|path| rules.check(path).is_ok()).collect();

    let mut profile = String::from(BASE);
    let mut parameters = Vec::new();
    let mut add = |verdict: &str, operation: &str, filter: &str, path: &Path| {
        let name = format!("PATH_{}", parameters.len());
        profile.push_str(&format!("({verdict} {operation} ({filter} (param \"{name}\")))\n"));
        let mut parameter = OsString::from(format!("-D{name}="));
        parameter.push(path);
        parameters.push(parameter);
    };
    for (path, verdict) in reads {
        add(verdict, "file-read-data", "subpath", path);
    }
    for path in rules.readable.iter().filter(|path| super::is_socket(path)) {
        add("allow", "network-outbound", "literal", path);
    }
    for (path, verdict) in subtrees {
        add(verdict, "file-write*", "subpath", path);
    }
    for path in pinned {
        add("deny", "file-write-unlink", "literal", path);
    }
    if rules.network {
        profile.push_str(NETWORK);
    }

    let mut line = vec![PROGRAM.into(), "-p".into(), profile.into()];
    line.extend(parameters);
    line.push("--".into());
    line
}

//! Which files are secrets as a whole, and so stay out of snapshots.
//!
//! Source code that merely mentions a token is not among them: a fork could not be built without it.

use std::ffi::OsStr;
use std::path::Path;

use memchr::memmem;
use rollbook_core::secret::Finder;

const NAMES: [&str; 10] = [
    ".env",
    ".netrc",
    "_netrc",
    ".pgpass",
    ".htpasswd",
    ".git-credentials",
    ".vault-token",
    ".vault_pass",
    ".dev.vars",
    "master.key",
];
const EXTENSIONS: [&str; 9] = ["env", "p12", "pfx", "p8", "ppk", "jks", "keystore", "kdbx", "keytab"];
/// `.env.example` shows which variables there are, and holds none of their values.
const TEMPLATES: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];

/// A data file with one of these in its name is a secret if it also holds what looks like one.
const HINTS: [&str; 16] = [
    "secret",
    "credential",
    "token",
    "passw",
    "key",
    "auth.",
    "env",
    "npmrc",
    "yarnrc",
    "pypirc",
    "dockercfg",
    "kubeconfig",
    "tfvars",
    "tfstate",
    "s3cfg",
    "boto",
];
const DATA_EXTENSIONS: [&str; 13] =
    ["", "json", "yaml", "yml", "toml", "ini", "cfg", "conf", "properties", "xml", "txt", "tfvars", "tfstate"];

/// Whether the file at `path`, which has this content, is a secret.
pub(crate) fn is_secret_file(path: &Path, content: &[u8]) -> bool {
    let (name, extension) = name_and_extension(path);
    // A `.key` file may also be a presentation, which is never as small as a key.
    let is_bare_key = matches!(&*extension, "key" | "secret" | "token") && content.len() < 16 << 10;
    let is_hinted = DATA_EXTENSIONS.contains(&&*extension) && HINTS.iter().any(|hint| name.contains(hint));
    !content.is_empty()
        && (has_secret_name(path)
            || (is_bare_key && !is_template(&name))
            || has_private_key(content)
            || (is_hinted && !Finder::default().find(content).is_empty()))
}

/// Whether the name of the file at `path` is enough to say that it is a secret.
pub(crate) fn has_secret_name(path: &Path) -> bool {
    let (name, extension) = name_and_extension(path);
    let is_environment = name.starts_with(".env.") || name.starts_with(".env-") || name.starts_with(".env_");
    (NAMES.contains(&&*name) || EXTENSIONS.contains(&&*extension) || is_environment) && !is_template(&name)
}

/// Both in lower case.
fn name_and_extension(path: &Path) -> (String, String) {
    let lower = |part: Option<&OsStr>| part.unwrap_or_default().to_string_lossy().to_lowercase();
    (lower(path.file_name()), lower(path.extension()))
}

fn is_template(name: &str) -> bool {
    name.split(['.', '-', '_']).any(|part| TEMPLATES.contains(&part))
}

/// Whether `content` has the PEM header of a private key and a body. Code that parses keys has only the header.
fn has_private_key(content: &[u8]) -> bool {
    const LABEL: &[u8] = b"PRIVATE KEY";
    const HEADERS_BYTES: usize = 256;
    const MIN_BODY_BYTES: usize = 32;
    memmem::find_iter(content, LABEL).any(|at| {
        let rest = &content[at + LABEL.len()..];
        let is_start = memmem::find(&content[at.saturating_sub(32)..at], b"-----BEGIN ").is_some();
        let mut runs = rest[..rest.len().min(HEADERS_BYTES)].split(|byte| !is_base64(*byte));
        is_start && runs.any(|run| run.len() >= MIN_BODY_BYTES && run.iter().any(u8::is_ascii_uppercase))
    })
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

#[cfg(test)]
mod tests {
    use super::is_secret_file;

    #[test]
    fn a_secret_file_is_known_by_its_name_or_its_content() {
        let key = format!("-----BEGIN RSA PRIVATE KEY-----\n{}\n", "MadeUp00".repeat(8));
        let token = format!("token: ghp_{}", "MadeUp123".repeat(4));
        let secret = [
            (".env", "A=1"),
            ("app/.ENV.production", "A=1"),
            ("prod.env", "A=1"),
            ("release.jks", "binary"),
            ("tls.key", "binary"),
            ("notes", &key),
            ("account.json", &key.replace('\n', "\\n")),
            (".npmrc", &token),
            (".envrc", &token),
            ("config/secrets.yml", &token),
        ];
        let plain = [
            (".env", ""),
            (".env.example", "A=1"),
            ("env.rs", "fn main() {}"),
            ("pem.rs", "const START: &str = \"-----BEGIN RSA PRIVATE KEY-----\";"),
            ("ca.pem", &key.replace("RSA PRIVATE KEY", "CERTIFICATE")),
            (".npmrc", "save-exact=true"),
            ("tokens.json", r#"{"colour": "red"}"#),
            ("token_test.py", &token),
        ];
        for (expected, files) in [(true, &secret[..]), (false, &plain[..])] {
            for (path, content) in files {
                assert_eq!(is_secret_file(path.as_ref(), content.as_bytes()), expected, "{path}");
            }
        }
    }
}

//! Secrets that are recognised by the text around them: a key's header, a command's option, a file's layout.
//!
//! A pattern is compiled only once a text has one of its cues, so most of them never are.

use std::sync::OnceLock;

use regex::bytes::Regex;

use super::{Found, value};

pub(super) struct Pattern {
    kind: &'static str,
    /// Every match holds one of these, in some case.
    pub(super) cues: &'static [&'static str],
    /// Each group that takes part is a secret. The names of [`FRAGMENTS`] stand for their patterns.
    pattern: &'static str,
    compiled: OnceLock<Regex>,
}

const FRAGMENTS: [(&str, &str); 3] = [
    // One word of a shell command.
    ("{word}", r#"(?:"([^"\r\n]+)"|'([^'\r\n]+)'|([^\s"'`;|<>-][^\s"'`;|]*))"#),
    // The arguments of a command before the one that matters. A backslash continues its line.
    ("{arguments}", r"(?:(?:[^\r\n|;&]|\\\r?\n)*?)[ \t]"),
    // Lines of base64, between which a listing may have put line numbers or the marks of a patch.
    ("{base64}", r"[[:alnum:]+/=]{16,}(?:(?s:.){1,24}?[[:alnum:]+/=]{40,})*"),
];

const COMMAND: &str = "password in a command";

const fn pattern(kind: &'static str, cues: &'static [&'static str], pattern: &'static str) -> Pattern {
    Pattern { kind, cues, pattern, compiled: OnceLock::new() }
}

pub(super) static PATTERNS: [Pattern; 34] = [
    // A key that was cut off has no end, or no beginning.
    pattern(
        "private key",
        &["private key"],
        r"---- ?BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)? ?----(?s:.){0,160}?(?:({base64}(?s:.){0,120}?)\s*-----END|({base64}))",
    ),
    // In a diff or a listing, each line starts with a sign or a number.
    pattern(
        "private key",
        &["private key"],
        r"((?:[[:alnum:]+/]{60,}\r?\n[^[:alpha:]\n]{0,12})+[[:alnum:]+/=]*)\s*[^[:alpha:]\n]{0,12}?-----END [A-Z0-9 ]*PRIVATE KEY",
    ),
    pattern("private key", &["private-lines:"], r"Private-Lines: \d+\s+((?:[[:alnum:]+/=]{4,}\s+)+)Private-MAC"),
    pattern("private key", &["\"kty\""], r#""(?:d|p|q|dp|dq|qi|k)"\s*:\s*"([\w-]{22,})""#),
    pattern(
        "authorization header",
        &["authorization", "bearer "],
        r#"(?i:authorization["']?\]?\s*[:=,]?\s*["']?(?:basic|bearer|token|apikey|api-key|key|bot|ssws|splunk|negotiate|ntlm)) +([\w.~+/=:-]{8,})|\b[Bb]earer ([\w.~+/=-]{24,})"#,
    ),
    pattern("cookie", &["\ttrue\t", "\tfalse\t"], r"\t(?:TRUE|FALSE)\t\d+\t\S+\t(\S{8,})"),
    pattern("Slack webhook", &["hooks.slack.com"], r"hooks\.slack\.com/\w+/((?:\w+/){2,3}[[:alnum:]]{16,})"),
    pattern(
        "webhook",
        &["/api/webhooks/", "/incomingwebhook/"],
        r"/api/webhooks/\d+/([\w-]{24,})|/IncomingWebhook/([\w/-]{32,})",
    ),
    pattern("Telegram token", &[":aa"], r"\d{8,10}:(AA[\w-]{30,})"),
    pattern("Azure secret", &["7q~", "8q~"], r"([\w~.-]{3}[78]Q~[\w~.-]{31,34})"),
    pattern("Terraform token", &[".atlasv1."], r"[[:alnum:]]{14}\.atlasv1\.([\w=-]{40,})"),
    pattern(
        "password in a netrc file",
        &["machine ", "default login"],
        r"(?m)(?:\bmachine[ \t]+\S+|^default)\s+(?:(?:\d+[\t:]\s*|[+-]\s*)?(?:login|account|port)[ \t]+\S+\s+)*(?:\d+[\t:]\s*|[+-]\s*)?password[ \t]+{word}",
    ),
    pattern(
        "registry login",
        &["bundle_"],
        r#"BUNDLE_(?:HTTPS?://)?[A-Z0-9_-]*__[A-Z0-9_/-]+[:=] *["']?(?:(\w[^\s"':]*):x-oauth-basic|\w[^\s"':]*:([^\s"'/][^\s"']*)|(\w[\w-]{19,})(?:["'\s]|$))"#,
    ),
    pattern("registry login", &["npmauthident"], r#"npmAuthIdent["']?: *["']?([^\s"'$]{4,})"#),
    pattern("password in a URL", &["@tcp(", "@unix("], r#"\w:([^\s:"'/]+)@(?:tcp|unix)\("#),
    pattern(
        "password in a URL",
        &["jdbc:oracle", "sqlplus "],
        r#"(?:jdbc:oracle:\w+:|sqlplus (?:-\w+ )*)\w+/([^\s@"']+)"#,
    ),
    pattern(
        "password in SQL",
        &["identified "],
        r#"(?i:identified (?:with \w+ )?by) +(?:'([^'\r\n]+)'|"([^"\r\n]+)" *;)"#,
    ),
    pattern(
        "password in a call",
        &["auth=(", "auth = (", "basicauth(", "digestauth(", ".login(", "basic_auth(", "credential(", "credentials("],
        r#"(?:auth ?= ?|Auth|\.login|basic_auth|Credentials?)\(["'][^"'\r\n]+["'], *(?:Some\()?["']([^"'\s]{4,})["']"#,
    ),
    pattern(
        COMMAND,
        &["curl ", "http ", "https "],
        r#"\b(?:curl{arguments}(?:-[a-zA-Z]*[uU] ?|--(?:proxy-)?user[ =])|https?{arguments}(?:-a|--auth)[ =])["']?[^\s:"']*:([^\s"']+)"#,
    ),
    pattern(COMMAND, &["mysql", "mariadb", "7z"], r"\b(?:mysql\w*|mariadb[\w-]*|7za?){arguments}-p{word}"),
    pattern(COMMAND, &["sshpass "], r"\bsshpass +(?:-[^p\s]\S* +)*-p ?{word}"),
    pattern(
        COMMAND,
        &[" login ", "mongo", "twine "],
        r"(?m)(?:\b(?:docker|podman|buildah|skopeo|oras|crane|registry|az|acr|oc|cf|fly) login|(?:^|[$;&|] *|sudo |exec (?:-\w+ )*\S+ )mongo(?:sh|dump|restore|export|import)?|\btwine upload){arguments}-p[ =]?{word}",
    ),
    pattern(COMMAND, &["redis-cli", "valkey-cli"], r"\b(?:redis|valkey)-cli{arguments}(?:-a|(?i:auth)) {word}"),
    pattern(
        COMMAND,
        &["sqlcmd", "bcp ", "zip ", "mosquitto_", "ipmitool"],
        r"\b(?:sqlcmd|bcp|zip|unzip|mosquitto_[ps]ub|ipmitool){arguments}-P ?{word}",
    ),
    pattern(COMMAND, &["ldap"], r"\bldap(?:search|add|modify|delete|passwd|whoami){arguments}-w ?{word}"),
    pattern(COMMAND, &["smbclient", "rpcclient"], r#"client{arguments}-U ?["']?[^\s%]+%([^\s"']+)"#),
    pattern(COMMAND, &["openssl "], r#"-pass(?:in|out|word)? ["']?pass:([^\s"']+)|\bopenssl{arguments}-k {word}"#),
    pattern(
        COMMAND,
        &["htpasswd "],
        r"\bhtpasswd +-[a-zA-Z]*(?:n[a-zA-Z]*b|b[a-zA-Z]*n)[a-zA-Z]* \S+ {word}|\bhtpasswd +-[a-zA-Z]*b[a-zA-Z]* \S+ \S+ {word}",
    ),
    pattern(
        COMMAND,
        &["-stdin", "--with-token", "sudo -s"],
        r"\b(?:echo|printf)(?: -n| '%s')? {word} *\|[^\r\n|;&]*(?:--pass(?:word)?-stdin|--with-token|sudo -S)",
    ),
    pattern(
        COMMAND,
        &["chpasswd", "cargo login", "secret set "],
        r#"\w:([^\s"']+)["']? *\| *(?:sudo )?chpasswd|\bcargo login (\w{20,})|\bgh secret set{arguments}(?:-b|--body)[ =]?{word}"#,
    ),
    pattern("cookie", &["curl "], r#"\bcurl{arguments}-b ["']?[\w-]+=([^\s;"']{8,})"#),
    pattern(
        COMMAND,
        &["lftp ", "vault login "],
        r#"\blftp{arguments}-u ["']?[^\s,]+,([^\s"']+)|\bvault login ([\w.-]{16,})"#,
    ),
    pattern(
        COMMAND,
        &["convertto-securestring", "net user "],
        r#"(?i:ConvertTo-SecureString(?: -String)?) (?:"([^"$\r\n]+)"|'([^'\r\n]+)')|\bnet user \S+ (\S+) /(?i:add)"#,
    ),
    pattern("password in SQL", &["set password"], r"(?i:set password(?: for \S+)? *= *(?:password\()?)'([^'\r\n]+)'"),
];

impl Pattern {
    pub(super) fn find(&self, text: &[u8], found: &mut Vec<Found>) {
        let pattern = self.compiled.get_or_init(|| {
            let whole = format!("(?-u){}", self.pattern);
            let whole = FRAGMENTS.iter().fold(whole, |whole, (name, fragment)| whole.replace(name, fragment));
            Regex::new(&whole).expect("the built-in patterns are valid")
        });
        for captures in pattern.captures_iter(text) {
            let values = captures.iter().skip(1).flatten().filter(|it| !value::is_placeholder(it.as_bytes()));
            found.extend(values.map(|value| Found { kind: self.kind, range: value.range() }));
        }
    }
}

/// Finds the passwords in lines of the form `host:port:database:user:password`. These have no cue to search for.
pub(super) fn pgpass_passwords(text: &[u8], found: &mut Vec<Found>) {
    let is_name = |name: &[u8]| {
        let is_word = name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.@".contains(byte));
        name == b"*" || (is_word && name.first().is_some_and(u8::is_ascii_alphabetic))
    };
    for colon in memchr::memchr_iter(b':', text) {
        let rest = &text[colon + 1..];
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let is_port = (4..=5).contains(&digits) && rest.get(digits) == Some(&b':');
        if !is_port && !rest.starts_with(b"*:") {
            continue;
        }
        let len = rest.iter().take(256).take_while(|byte| byte.is_ascii_graphic() && !b"\"'".contains(byte)).count();
        let fields: Vec<_> = rest[..len].splitn(4, |byte| *byte == b':').collect();
        let [_, database, user, password] = fields[..] else { continue };
        let has_host = text[..colon].last().is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'*');
        let is_ipv6 = [database, user].iter().all(|it| it.len() <= 4 && it.iter().all(u8::is_ascii_hexdigit));
        let ends_line = !matches!(rest[len..], [b' ', b'A'..=b'Z' | b'a'..=b'z', ..]);
        if has_host && is_name(database) && is_name(user) && !is_ipv6 && ends_line && !value::is_placeholder(password) {
            let end = colon + 1 + len;
            found.push(Found { kind: "password in a pgpass file", range: end - password.len()..end });
        }
    }
}

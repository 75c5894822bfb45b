//! Keys and tokens that are recognised by their prefix.

use std::ops::Range;

use super::{Found, value};

/// What follows a prefix: letters, digits, and these.
const PLAIN: &str = "";
const URL_SAFE: &str = "_-";
const DOTTED: &str = "_-.";
const BASE64: &str = "+/=_-";
const CRYPT: &str = "./$=,+";

pub(super) struct Shape {
    kind: &'static str,
    /// Separated by spaces.
    pub(super) prefixes: &'static str,
    /// The characters that may follow a prefix, besides letters and digits.
    symbols: &'static str,
    /// How many bytes must follow a prefix.
    min_len: usize,
}

const fn shape(kind: &'static str, prefixes: &'static str, symbols: &'static str, min_len: usize) -> Shape {
    Shape { kind, prefixes, symbols, min_len }
}

/// Where several fit, the first is the one that counts.
pub(super) const SHAPES: [Shape; 41] = [
    shape("Anthropic key", "sk-ant-api03- sk-ant-admin01- sk-ant-oat01- sk-ant-ort01- sk-ant-", URL_SAFE, 16),
    shape("API key", "sk-proj- sk-svcacct- sk-admin- sk-or-v1- sk-", URL_SAFE, 16),
    shape("API key", "gsk_ xai- pplx- r8_ fw_ csk- pcsk_ lsv2_pt_ lsv2_sk_ nvapi- tvly- tgp_v1_", URL_SAFE, 30),
    shape("GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", PLAIN, 20),
    shape("GitHub token", "github_pat_", "_", 22),
    shape("GitLab token", "glpat- glrt- gldt- glptt- glcbt- glft- gloas- glsoat- glagent- GR1348941", URL_SAFE, 20),
    shape("AWS access key", "AKIA ASIA ABIA ACCA", PLAIN, 16),
    shape("AWS token", "IQoJb3JpZ2lu FwoGZXIvYXdz ABSKQmVkcm9ja0 bedrock-api-key-", BASE64, 40),
    shape("Google key", "AIza", URL_SAFE, 30),
    shape("Google key", "ya29.c. ya29. GOCSPX- 1//0", URL_SAFE, 20),
    shape("Slack token", "xoxa- xoxb- xoxc- xoxd- xoxe- xoxp- xoxr- xoxs- xapp-", "-", 10),
    shape("Stripe key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", PLAIN, 16),
    shape("package registry token", "npm_ rubygems_ AKCp cmVmdGtu CLOJARS_ oy2", PLAIN, 36),
    shape("package registry token", "pypi-AgEIcHlwaS5vcmc pypi-AgE dckr_pat_ dckr_oat_", URL_SAFE, 20),
    shape("Hugging Face token", "hf_ api_org_", PLAIN, 30),
    shape("SendGrid key", "SG.", DOTTED, 41),
    shape("mail service key", "xkeysib- xsmtpsib-", "-", 40),
    shape("Vault token", "hvs. hvb. hvr.", URL_SAFE, 24),
    shape("JSON web token", "eyJ", DOTTED, 22),
    shape("private key", "AGE-SECRET-KEY-1", PLAIN, 50),
    // These are the first lines of PEM files in base64, as Kubernetes stores them.
    shape("private key", "LS0tLS1CRUdJTiBQUklWQVRF LS0tLS1CRUdJTiBSU0EgUFJJVkFURS", BASE64, 40),
    shape("private key", "LS0tLS1CRUdJTiBFQyBQUklWQVRF LS0tLS1CRUdJTiBPUEVOU1NIIFBSSVZBVE", BASE64, 40),
    shape("Docker login", "eyJhdXRocyI6 ewoJImF1dGhzIjog ewogICJhdXRocyI6", BASE64, 20),
    shape("password hash", "$2a$ $2b$ $2y$ $5$ $6$ $y$ $apr1$ $argon2id$ $argon2i$ pbkdf2_sha256$", CRYPT, 28),
    shape("DigitalOcean token", "dop_v1_ doo_v1_ dor_v1_", PLAIN, 40),
    shape("Databricks token", "dapi", PLAIN, 32),
    shape("Shopify token", "shpat_ shpca_ shppa_ shpss_", PLAIN, 30),
    shape("Square token", "sq0atp- sq0csp-", URL_SAFE, 22),
    shape("Atlassian token", "ATATT3 ATCTT3 ATBB", BASE64, 30),
    shape("Grafana token", "glsa_ glc_", BASE64, 30),
    shape("Sentry token", "sntrys_ sntryu_", BASE64, 40),
    shape("New Relic key", "NRAK- NRII-", "-", 25),
    shape("Doppler token", "dp.pt. dp.st. dp.ct. dp.sa.", DOTTED, 40),
    shape("1Password token", "ops_eyJ", BASE64, 40),
    shape("Tailscale key", "tskey-", "-", 24),
    shape("database token", "pscale_tkn_ pscale_pw_ pscale_oauth_ sbp_ sb_secret_", DOTTED, 28),
    shape("hosting token", "fo1_ fm2_ nfp_ rnd_ vcp_ HRKU- pul- sha256~", BASE64, 28),
    shape("CI token", "CCIPAT_ bkua_ squ_ sqp_ sqa_", "_", 36),
    shape("service token", "lin_api_ ntn_ figd_ PMAK- phx_ dt0c01. sk.eyJ", DOTTED, 36),
    shape("Alibaba access key", "LTAI", PLAIN, 16),
    shape("Twilio key", "SK", PLAIN, 32),
];

impl Shape {
    /// The word of `text` that starts with the `prefix` of this shape, unless the prefix is in the middle of a word.
    pub(super) fn word(&self, text: &[u8], prefix: Range<usize>) -> Option<Range<usize>> {
        let len = || text[prefix.end..].iter().take_while(|byte| is_in(self.symbols, **byte)).count();
        starts_a_word(&text[..prefix.start]).then(|| prefix.start..prefix.end + len())
    }

    /// The token that such a `word` is, if it is one.
    pub(super) fn token(&self, text: &[u8], word: Range<usize>, prefix_len: usize) -> Option<Found> {
        let Self { kind, min_len, .. } = *self;
        let start = word.start;
        let body = &text[start + prefix_len..word.end];
        // A full stop or a comma after it belongs to the sentence.
        let body = &body[..body.iter().rposition(|byte| !b".,".contains(byte))? + 1];
        let fits = match kind {
            _ if body.len() < min_len => false,
            "AWS access key" => body.len() == min_len && !body.iter().any(u8::is_ascii_lowercase),
            "Twilio key" => body.len() == min_len && body.iter().all(u8::is_ascii_hexdigit),
            "JSON web token" => body.split(|byte| *byte == b'.').nth(1).is_some_and(|it| it.starts_with(b"eyJ")),
            // Names such as `sk-learn-pipeline-example` and `hf_hub_download` start like tokens too.
            _ => prefix_len > 4 || !value::is_made_of_words(body),
        };
        fits.then_some(Found { kind, range: start..start + prefix_len + body.len() })
    }

    /// The line after `token`, if the token ends its own line and the next line looks like its continuation.
    pub(super) fn wrapped_rest(&self, text: &[u8], token: &Found) -> Option<Found> {
        let after = &text[token.range.end..];
        let rest = after.strip_prefix(b"\r\n").or(after.strip_prefix(b"\n"))?;
        let len = rest.iter().take_while(|byte| is_in(self.symbols, **byte)).count();
        let is_whole_line = matches!(rest.get(len), None | Some(b'\r' | b'\n'));
        let is_hash = rest[..len].iter().all(u8::is_ascii_hexdigit);
        let start = text.len() - rest.len();
        let fits = is_whole_line && !is_hash && value::looks_generated(&rest[..len]);
        fits.then_some(Found { kind: self.kind, range: start..start + len })
    }
}

fn is_in(others: &str, byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || others.as_bytes().contains(&byte)
}

/// A token starts a word, or follows a terminal's colour code or a URL's escape.
fn starts_a_word(before: &[u8]) -> bool {
    match before {
        [.., b'%', high, low] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => true,
        [code @ .., b'm' | b'K'] => code.iter().rfind(|byte| !byte.is_ascii_digit() && **byte != b';') == Some(&b'['),
        // In the middle of a long run of base64, any short prefix turns up by chance.
        [run @ .., b'-' | b'_' | b'+' | b'/'] if run.len() >= 40 => {
            let run = &run[run.len() - 40..];
            let is_base64 = run.iter().all(|byte| is_in("+/_-", *byte)) && run.iter().any(u8::is_ascii_uppercase);
            !(is_base64 && run.chunks(20).all(value::looks_generated))
        }
        _ => !before.last().is_some_and(u8::is_ascii_alphanumeric),
    }
}

/// The length of the prefix that `secret` shares with all tokens of its kind.
pub(super) fn shared_prefix_len(secret: &[u8]) -> usize {
    let header = secret.iter().position(|byte| *byte == b'.').filter(|_| secret.starts_with(b"eyJ"));
    let prefixes = SHAPES.iter().flat_map(|shape| shape.prefixes.split(' '));
    header.or_else(|| prefixes.filter(|prefix| secret.starts_with(prefix.as_bytes())).map(str::len).max()).unwrap_or(0)
}

//! What all of Rollbook's HTTP clients share: how they connect, and which parts of a request are credentials.

use std::error::Error;
use std::time::Duration;

use reqwest::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A header or a query parameter is a credential if its name has one of these in it.
const CREDENTIAL_WORDS: [&str; 8] =
    ["key", "token", "secret", "password", "cookie", "authorization", "authentication", "signature"];
/// A name that ends in one of these is a credential too. Elsewhere in a name they mostly start another word (`author`).
const CREDENTIAL_ENDINGS: [&str; 2] = ["auth", "sig"];

/// `text` as a URL, if it is one of HTTP or HTTPS.
pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
}

/// A client for requests to `base`'s host.
///
/// # Errors
/// If TLS cannot be set up.
pub fn client(base: &Url) -> reqwest::Result<reqwest::Client> {
    // The program may have chosen another implementation already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and builds in a fraction of aws-lc's time")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A redirect would carry the request, and perhaps the key, to a host that the user never named.
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("rollbook/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if base.scheme() == "http" {
        // Reading the system's certificates is most of the start-up time.
        builder = builder.tls_certs_only([]);
    }
    let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    builder.build()
}

/// What went wrong with a request, without the URL, which can hold credentials.
pub fn cause(error: reqwest::Error) -> String {
    innermost(&error.without_url())
}

/// The innermost cause, which is the one that says what happened.
pub(crate) fn innermost(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

/// Whether a header or a query parameter of this name holds a credential.
pub fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word)) || CREDENTIAL_ENDINGS.iter().any(|end| name.ends_with(end))
}

/// The secret parts of a header that holds a credential. They are listed apart, since a server may quote one alone.
pub fn credentials_in_header(name: &str, value: &str) -> Vec<String> {
    if name.eq_ignore_ascii_case("cookie") {
        return value.split(';').filter_map(|cookie| Some(cookie.split_once('=')?.1.to_owned())).collect();
    }
    // What comes before a space may be a scheme, such as `Bearer`. In `Authorization` it always is.
    let after_scheme = value.split_once(' ').map(|(_, rest)| rest.trim());
    let whole = (after_scheme.is_none() || !name.eq_ignore_ascii_case("authorization")).then_some(value);
    whole.into_iter().chain(after_scheme).map(str::to_owned).collect()
}

/// A URL's password, and its parameters that are credentials, both as they are written there and decoded.
pub fn credentials_in_url(url: &Url) -> Vec<String> {
    let written = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let parameters = url.query_pairs().chain(written.map(|(name, value)| (name.into(), value.into())));
    let secret = parameters.filter(|(name, _)| is_credential(name)).map(|(_, value)| value.into_owned());
    url.password().map(str::to_owned).into_iter().chain(secret).collect()
}

#[cfg(test)]
mod tests {
    use crate::{HttpProvider, Provider};

    #[test]
    fn a_provider_knows_each_credential_that_it_sends_and_takes_nothing_else_for_one() {
        let provider =
            HttpProvider::new("http://me:in-the-url@localhost/v1?sig=a%2Fb&token=t0&api-version=v0").unwrap();
        let headers = [
            ("Authorization", "Token in-a-header"),
            ("Cookie", "a=first; b=second"),
            ("X-Auth", "short-name"),
            ("X-Author", "somebody"),
            ("X-Design", "plain"),
        ];
        let provider = headers.iter().fold(provider, |all, (name, value)| all.header(name, value).unwrap());
        let provider = provider.query("password", "p0").query("auth_type", "managed").secret_query("code", "c0");
        let mut secrets = provider.secrets();
        secrets.sort();
        secrets.dedup();
        let expected = ["a%2Fb", "a/b", "c0", "first", "in-a-header", "in-the-url", "p0", "second", "short-name", "t0"];
        assert_eq!(secrets, expected);
    }
}

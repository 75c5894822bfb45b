//! What the name of a variable, field, header or option says about its value.

/// The sort of credential that a name stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Credential {
    /// The name is also used for ordinary things, as `CACHE_KEY` and `auth` are. The value must look generated.
    Ambiguous,
    /// A value that a program generated, such as a token or an API key.
    Token,
    /// A value that a person chose, which may be any text.
    Password,
}

/// These may end a longer word, as in `PGPASSWORD` and `authtoken`.
const PASSWORD_ENDINGS: &str =
    "password passwd passphrase passcode sshpass dbpass storepass keypass requirepass masterauth";
const TOKEN_ENDINGS: &str = "token secret credential credentials apikey accesskey secretkey privatekey authkey";
const PASSWORD_WORDS: &str = "pass pwd pw psw pswd psk";
const TOKEN_WORDS: &str = "creds authorization bearer";
const AMBIGUOUS_WORDS: &str = "key keys auth pat jwt cookie salt pepper secrets tokens sessionid webhook hmac seed";

/// After one of these, `key` is a credential.
const SECRET_KEYS: &str = "api access account admin app application auth client consumer deploy encryption hmac \
    jwt licence license master preshared priv private secret service shared sign signing ssh storage subscription";
/// After one of these, `key` is no credential.
const ORDINARY_KEYS: &str = "cache foreign gpg host hot idempotency lookup object partition primary pub public \
    publishable routing row sort";
/// After one of these, `token` or `pass` is no credential.
const ORDINARY_QUALIFIERS: &str = "bos cancel cancellation cls continuation eos first last mask max min next num pad \
    page pagination per prev progress render second sep start stop unk";
/// If one of these follows the credential word, the name describes a credential and does not hold one.
const DESCRIPTORS: &str = "address age alg algo algorithm alias arn askpass audience backend bits budget cache cmd \
    column command count days dir directory disabled domain enabled endpoint env error expiration expires expiry \
    field file filename files fingerprint folder format hash header helper hint home host id ids index input issuer \
    kind label len length lifetime limit limits location manager max message method min minutes mode ms name names \
    path paths pattern policy port prefix program prompt provider providers ref regex region required scheme scope \
    scopes seconds server size sock socket source storage store threshold timeout ttl type uri url usage user \
    username var variable version";

/// No list has a longer word.
const MAX_WORD_BYTES: usize = 20;

/// What `name` holds, if it is the name of a credential. Case and separators do not matter.
pub(super) fn credential(name: &[u8]) -> Option<Credential> {
    let words = words(name);
    let mut strongest = None;
    for (at, word) in words.iter().enumerate().rev() {
        if is_among(word, DESCRIPTORS) {
            break;
        }
        let before = at.checked_sub(1).map_or(&[][..], |at| words[at]);
        strongest = strongest.max(word_credential(before, word, at + 1 == words.len()));
    }
    strongest
}

fn word_credential(before: &[u8], word: &[u8], is_last: bool) -> Option<Credential> {
    let ends_with = |endings: &str| {
        endings.split(' ').any(|ending| {
            word.len().checked_sub(ending.len()).is_some_and(|at| word[at..].eq_ignore_ascii_case(ending.as_bytes()))
        })
    };
    let is_key = word.eq_ignore_ascii_case(b"key") || word.eq_ignore_ascii_case(b"keys");
    let credential = if ends_with(PASSWORD_ENDINGS) {
        return Some(Credential::Password);
    } else if is_among(word, PASSWORD_WORDS) {
        // Alone, `PWD` is the working folder, and `PASS` begins many names, as in `PASS_RATE`.
        if is_last && !before.is_empty() { Credential::Password } else { Credential::Ambiguous }
    } else if ends_with(TOKEN_ENDINGS) || is_among(word, TOKEN_WORDS) || (is_key && is_among(before, SECRET_KEYS)) {
        Credential::Token
    } else if is_among(word, AMBIGUOUS_WORDS) {
        Credential::Ambiguous
    } else {
        return None;
    };
    (!is_among(before, if is_key { ORDINARY_KEYS } else { ORDINARY_QUALIFIERS })).then_some(credential)
}

/// Whether `name` is that of a webhook, whose address is its secret.
pub(super) fn is_webhook(name: &[u8]) -> bool {
    name.windows("webhook".len()).any(|part| part.eq_ignore_ascii_case(b"webhook"))
}

/// Whether `word` is one of the words of `list`, in any case.
pub(super) fn is_among(word: &[u8], list: &str) -> bool {
    word.len() <= MAX_WORD_BYTES
        && list.as_bytes().split(|byte| *byte == b' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

/// The runs of letters in a name. A capital after a small letter starts a new word.
pub(super) fn words(name: &[u8]) -> Vec<&[u8]> {
    let runs = name.split(|byte| !byte.is_ascii_alphabetic());
    runs.flat_map(|run| run.chunk_by(|one, next| !(one.is_ascii_lowercase() && next.is_ascii_uppercase()))).collect()
}

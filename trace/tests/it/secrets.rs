//! What counts as a likely secret, and what it is replaced by.

use proptest::prelude::*;
use rollbook_trace::secret::{Finder, Masker};

/// Keys are put together here, so that no scanner takes this file for a leak.
fn key(prefix: &str, len: usize) -> String {
    prefix.chars().chain("Q7WM2KD9ZP4HX8RB".chars().cycle().take(len)).collect()
}

fn found(text: &str) -> Vec<(&'static str, &str)> {
    Finder::default().find(text.as_bytes()).into_iter().map(|found| (found.kind, &text[found.range])).collect()
}

fn masked(masker: &mut Masker, text: &str) -> String {
    let mut bytes = text.as_bytes().to_vec();
    masker.mask(&mut bytes);
    String::from_utf8(bytes).unwrap()
}

#[test]
fn secrets_are_found_by_their_shape_or_their_setting_and_not_again_once_masked() {
    let lines = format!("{}\n{}\nAb==", key("MII", 61), key("", 64));
    let cases = [
        ("Anthropic key", "use {}.", key("sk-ant-api03-", 40)),
        ("API key", r#"{"out": "one\n{}\n"}"#, key("sk-proj-", 40)),
        ("GitHub token", "\u{1b}[31m{}\u{1b}[0m", key("ghp_", 36)),
        ("AWS access key", "id = {}\r\n", key("AKIA", 16)),
        ("JSON web token", "cookie={};", format!("{0}.{0}.abc", key("eyJ", 20))),
        ("private key", "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", lines.clone()),
        ("private key", r"-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", lines.replace('\n', r"\n")),
        ("private key", "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\nand that is all", key("b3Bl", 66)),
        ("password in a URL", "postgres://app:{}@db/shop", "p@ss".into()),
        ("password in a command", "curl -s -u me:{} localhost", "opensesame".into()),
        ("authorization header", "-H 'Authorization: Bearer {}'", "abc.def-123".into()),
        ("assigned secret", "export DB_PASSWORD={}\r\n", "correcthorse".into()),
        ("assigned secret", r#"{\"client_secret\": \"{}\"}"#, "wJalr7/K7MDENG".into()),
        ("assigned secret", "password: {} # staging", "pässw0rt99".into()),
        ("assigned secret", "login --token {} now", "f00dfeed1234".into()),
    ];
    for (kind, frame, value) in cases {
        let text = frame.replace("{}", &value);
        assert_eq!(found(&text), [(kind, value.as_str())], "{text}");
        let after = masked(&mut Masker::new(Finder::default()), &text);
        assert!(after.len() == text.len() && !after.contains(&value), "{after}");
        assert_eq!(found(&after), [], "{after}");
    }
}

#[test]
fn code_and_placeholders_are_no_secrets() {
    for text in [
        "let token = lexer.next_token2();",
        "password = request.form[\"password\"]",
        "max_tokens: 100000000",
        "API_KEY=$OPENAI_API_KEY TOKEN=${TOKEN_2} PASSWORD=<your-password-1>",
        r#"env_key = "OPENAI_API_KEY", "token": "identifier", "password": "Enter 8 characters""#,
        "PRIVATE_KEY=/home/me/.ssh/id_ed25519 postgres://app:${PASSWORD}@db http://localhost:8080/a@b",
        "the task-runner-configuration-file, Token::Utf8Character",
        "if line == \"-----BEGIN PRIVATE KEY-----\" { parse(rest) }",
    ] {
        assert_eq!(found(text), [], "{text}");
    }
}

#[test]
fn a_value_that_was_found_is_replaced_alike_wherever_it_or_a_long_part_of_it_turns_up() {
    let mut masker = Masker::new(Finder::default());
    let value = "9f8e7d6c5b4a3f2e1d0c-aa+bb";
    assert_eq!(masked(&mut masker, &format!("TOKEN={value}")), "TOKEN=REDACTED1xxxxxxxxxxxxxxxxx");
    assert_eq!(masked(&mut masker, "PASSWORD=another-1"), "PASSWORD=REDACTED2");
    assert_eq!(masked(&mut masker, &format!("it is {value}!")), "it is REDACTED1xxxxxxxxxxxxxxxxx!");
    assert_eq!(masked(&mut masker, &value.replace('+', r"\\u002b")), r"REDACTED1xxxxxxxxxxxxxx\\u0078xx");
    assert_eq!(masked(&mut masker, &format!("{}…cut", &value[..18])), "REDACTED1xxxxxxxxx…cut");
    assert_eq!(masked(&mut masker, "postgres://postgres:postgres@db"), "postgres://postgres:xxxxxxx3@db");
    assert_eq!(masker.remnant(value.as_bytes()), Some("assigned secret"));
}

#[test]
fn a_pattern_of_ones_own_may_name_its_secret_part() {
    let finder = Finder::default().with_pattern("nancy").unwrap().with_pattern(r"^pin (?<secret>\d+)$").unwrap();
    assert_eq!(masked(&mut Masker::new(finder), "pin 4711\r\nCORP\\nancy"), "pin 9001\r\nCORP\\xxxx2");
    assert_eq!(Finder::default().with_pattern("(").unwrap_err().to_string(), "unclosed group");
}

proptest! {
    #[test]
    fn masked_json_is_json_of_the_same_length(before in "\\PC{0,8}", value in "[a-zé€😀\"/ \n]{1,20}") {
        let text = serde_json::to_string(&format!("{before}<<{value}>>")).unwrap().replace('😀', r"\ud83d\ude00");
        let finder = Finder::default().with_pattern("(?s)<<.*>>").unwrap();
        let after = masked(&mut Masker::new(finder), &text);
        let decoded: String = serde_json::from_str(&after).unwrap();
        prop_assert_eq!((after.len(), decoded.len()), (text.len(), before.len() + value.len() + 4));
        prop_assert!(!decoded.contains(">>") && !decoded[before.len()..].contains(['é', '€', '😀']));
    }
}

//! What counts as a likely secret, and what it is replaced by.

use proptest::prelude::*;
use rollbook_core::secret::{Finder, Known, Masker, in_variable};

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
fn a_credential_is_found_whole_in_each_of_its_usual_settings() {
    let passwords = [
        "machine example.org login ann password {}",
        "machine example.org\n  login ann\n  password {}\n",
        "db.example.org:6543:shop:ann:{}\n",
        "*:*:*:ann:{}",
        "mysqldump -h db -u ann -p{} shop",
        "mariadb --password={} shop",
        "sshpass -p '{}' scp a b:",
        "docker login -u ann -p {} registry.example.org",
        "echo {} | docker login -u ann --password-stdin",
        "redis-cli -h cache -a {} ping",
        "mongosh -u ann -p {}",
        "sqlcmd -S db -U sa -P {}",
        "ldapsearch -x -D cn=admin -w {}",
        "curl -s \\\n  -u ann:{} localhost",
        "openssl rsa -passin pass:{} -in key.pem",
        "htpasswd -bc users ann {}",
        "keytool -list -storepass {}",
        "java -Dspring.datasource.password={} -jar app.jar",
        "password: {}\n",
        "  - db_pass: {} # staging",
        "[client]\r\npassword = {}\r\n",
        "password: |\n  {}\n",
        "<server><password>{}</password></server>",
        "<add key=\"ClearTextPassword\" value=\"{}\" />",
        "<key>Password</key>\n<string>{}</string>",
        "- name: DB_PASSWORD\n  value: {}\n",
        "Server=db;Uid=ann;Pwd={};Encrypt=yes",
        "jdbc:mysql://db/shop?user=ann&password={}&ssl=true",
        "ann:{}@tcp(db:3306)/shop",
        "redis://:{}@cache:6379",
        "MYSQL_PWD={} mysql",
        "ADMIN_PASSWORD_2={}",
        "define( \"DB_PASSWORD\", \"{}\" );",
        "$config['password'] = '{}';",
        "const PASSWORD: &str = \"{}\";",
        "source.setPassword(\"{}\");",
        "requests.get(url, auth=('ann', '{}'))",
        "CREATE USER ann IDENTIFIED BY '{}';",
        "host=db user=ann password={} dbname=shop",
        "kubectl create secret generic db --from-literal=password={}",
        "<Password type=\"plain\">{}</Password>",
        "Pwd={};Server=db",
        "requirepass {}\n",
        "lftp -u ann,{} example.org",
        "ALTER ROLE ann WITH PASSWORD '{}';",
    ];
    let tokens = [
        "SECRET_KEY_BASE={}",
        "AZURE_DEVOPS_PAT={}",
        "//registry.example.org/:_authToken={}",
        "X-Auth-Token: {}\r\n",
        "Cookie: theme=dark; sid={}",
        "Set-Cookie: session={}; Path=/account/settings; HttpOnly",
        "example.org\tFALSE\t/\tTRUE\t0\tsid\t{}\n",
        "{\"auth\": \"{}\"}",
        "    client-key-data: {}",
        "https://example.org/blob?sv=2024&sig={}&se=2030",
        "https://{}@example.org/repo.git",
        "AccountName=shop;AccountKey={};EndpointSuffix=example.org",
        "aws configure set aws_secret_access_key {}",
        "ENV NPM_TOKEN {}",
        "ALERT_WEBHOOK_URL=https://example.org/hooks/{}",
        "define('NONCE_SALT', '{}');",
        "curl -b sid={} localhost",
        "The password is {}.",
        "[\"--api-key\", \"{}\"]",
        "https://discord.com/api/webhooks/1234/{}",
    ];
    let generated = "q7Wm2Kd9Zp4Hx8Rb5Yn3Gf6Lc1Us";
    let cases = passwords.iter().flat_map(|frame| [(frame, "opensesame"), (frame, "Tr0ub4dor!3"), (frame, generated)]);
    let cases = cases.chain(tokens.iter().map(|frame| (frame, generated)));
    let odd = [
        (&"password: {}\n", "OpenSesame"),
        (&"  db_password: {}\n", "open_sesame"),
        (&"DB_PASSWORD={}\n", "a1&b(c;d"),
        (&"passphrase: {}\n", "correct horse battery staple"),
    ];
    let is_missed = |(frame, value): &(&&str, &str)| {
        let text = frame.replace("{}", value);
        let after = masked(&mut Masker::new(Finder::default()), &text);
        !found(&text).iter().map(|(_, found)| found).eq([value]) || !found(&after).is_empty()
    };
    assert_eq!(Vec::from_iter(cases.chain(odd).filter(is_missed)), []);
}

#[test]
fn a_wrapped_copy_is_replaced_like_the_secret_itself() {
    let token = key("ghp_", 36);
    let wrapped = format!("     1\t{}\r\n     2\t{}\r\n     3\t{}\r\n", &token[..26], &token[26..38], &token[38..]);
    let mut masker = Masker::new(Finder::default());
    masked(&mut masker, &token);
    let expected = "     1\tREDACTED1xxxxxxxxxxxxxxxxx\r\n     2\txxxxxxxxxxxx\r\n     3\txx\r\n";
    assert_eq!((masked(&mut masker, &wrapped).as_str(), masker.kinds().len()), (expected, 1));
    let never_whole = format!("{}\n{}\n", &token[..26], &token[26..]);
    assert_eq!(found(&never_whole), [("GitHub token", &token[..26]), ("GitHub token", &token[26..])]);
}

#[test]
fn a_variable_is_a_credential_by_its_name_or_its_value() {
    let names = "GITHUB_TOKEN DB_PASSWORD PGPASSWORD AWS_SECRET_ACCESS_KEY npm_config__authToken MYSQL_PWD OPENAI_KEY \
        CARGO_REGISTRIES_PRIMARY_TOKEN TF_TOKEN_app_terraform_io SECRET_KEY_BASE SSHPASS";
    for name in names.split(' ') {
        assert_eq!(in_variable(name, "opensesame"), Some(vec!["opensesame".into()]), "{name}");
    }
    let token = key("ghp_", 36);
    let credentials: [(_, _, &[&str]); 6] = [
        ("ANYTHING", token.as_str(), &[&token]),
        ("DATABASE_URL", "postgres://app:open%20sesame@db/shop", &["open%20sesame", "open sesame"]),
        ("JAVA_OPTS", "-Xmx1g -Ddb.password=opensesame", &["opensesame"]),
        ("GIT_CONFIG_VALUE_0", "Authorization: Basic YW5uOm9wZW4=", &["YW5uOm9wZW4="]),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/ann/account.json", &[]),
        ("POSTGRES_PASSWORD", "postgres", &[]),
    ];
    for (name, value, secrets) in credentials {
        assert_eq!(in_variable(name, value).unwrap(), secrets, "{name}");
    }
    let ordinary = "PWD=/srv/app OLDPWD=/srv PATH=/usr/bin:/bin TOKENIZERS_PARALLELISM=false MAX_TOKENS=4096 \
        GIT_AUTHOR_NAME=Ann KEYBOARD=de-latin1 SSH_AUTH_SOCK=/run/agent.1 XAUTHORITY=/run/Xauthority GITHUB_TOKEN= \
        DB_PASSWORD_FILE=secrets/db.txt GIT_COMMIT=9f8e7d6c5b4a3f2e1d0c9f8e7d6c5b4a3f2e1d0c GIT_ASKPASS=ask \
        PIP_INDEX_URL=https://example.org:8443/simple TOKEN_URL=https://example.org/token USE_TOKEN=true";
    for (name, value) in ordinary.split(' ').filter_map(|pair| pair.split_once('=')) {
        assert_eq!(in_variable(name, value), None, "{name}");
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
        "password: string\npassword: Option<String>,\nself.password = password\npassword = hashedPassword\n",
        "connect(user=user, password=db_password)\ntoken = self.tokens[0]\ntoken: TokenKind\nsecret = load_secret()",
        "    def __init__(self, password: bytes):\n        self.credentials = authorizer\n    secret = other_value\n",
        "--- PASS: TestLogin_HTTPBackend2 (0.31s)\n    password: SecretStr\n    password: hashedPassword\n",
        "Password: must be eight characters. The password is required. input(\"Password: \") + \"x\"",
        "mysql -u root -p shop; mkdir -p build; ssh -p 2222 host; docker run -p 8080:80 mongo; psql --password -h db",
        "src/main.rs:1204:17: error, fe80:1234:ab:cd:ef01, 12:30:45, sk-learn-pipeline-example-2",
        r#"{"key": "9f8e7d6c5b4a3f2e1d0c", "cache_key": "Q7wM2kD9zP4hX8rB", "next_page_token": "Q7wM2kD9zP4hX8rB"}"#,
        "OPENAI_API_KEY=your-api-key-here TOKEN=xxxxxxxxxxxx password: ${{ secrets.PASSWORD }}",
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
    #![proptest_config(crate::support::seeded(256))]

    #[test]
    fn a_known_secret_that_stands_whole_is_always_found(secret in "[ab1n \\\\-]{8,40}", around in "[ab1n\n\\\\-]{0,30}") {
        let mut known = Known::default();
        known.add(secret.as_bytes());
        let sightings = known.find(format!("{around}{secret}{around}").as_bytes());
        let whole = around.len()..around.len() + secret.len();
        prop_assert!(whole.into_iter().all(|at| sightings.iter().any(|sighting| sighting.range.contains(&at))));
    }

    #[test]
    fn no_text_breaks_the_search(text in "(password|token|key|Cookie|://|ghp_|[-=:;,@'\"<>/\\\\( \n]|value|é|a1B2){0,24}") {
        prop_assert_eq!(masked(&mut Masker::new(Finder::default()), &text).len(), text.len());
    }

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

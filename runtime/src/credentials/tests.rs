//! Which files and variables count, and what the model is told. The sandbox's tests show that they cannot be read.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rollbook_core::build;
use rollbook_core::os::RealPath;
use rollbook_machine::Confinement;
use tempfile::TempDir;

use super::{CredentialFiles, Variables, advice};
use crate::Credentials;
use crate::process::Environment;
use crate::sandbox::Rules;

struct Home {
    path: PathBuf,
    _folder: TempDir,
}

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().real_path().unwrap();
        for (name, content) in files {
            fs::create_dir_all(path.join(name).parent().unwrap()).unwrap();
            fs::write(path.join(name), content).unwrap();
        }
        Self { path, _folder: folder }
    }

    /// A value that starts with `/` is taken to be in the home.
    fn files(&self, settings: &Credentials, variables: &[(&str, &str)], cwd: &str) -> CredentialFiles {
        let in_home = |value: &str| {
            value.split(':').map(|it| format!("{}{it}", self.path.display())).collect::<Vec<_>>().join(":")
        };
        let env = [("HOME", "")].iter().chain(variables).map(|(name, value)| (name.into(), in_home(value).into()));
        CredentialFiles::new(settings, &env.collect(), &self.path.join(cwd), &[self.path.join("store")])
    }

    fn hides(&self, files: &CredentialFiles, path: &str) -> bool {
        let rules = Rules::of(&Confinement { unreadable: files.now(), ..Confinement::default() });
        rules.hidden_by(&self.path.join(path)).is_some()
    }
}

fn environment(variables: &[(&str, &str)]) -> Environment {
    variables.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn variables_that_move_credentials_are_followed() {
    let moved = ["codex/auth.json", "xdg/gh/hosts.yml", "one.yaml", "two.yaml", "rust/credentials.toml"];
    let home = Home::with(&[&moved.map(|path| (path, ""))[..], &[("rust/bin/cargo", "")]].concat());
    let variables = [
        ("CODEX_HOME", "/codex"),
        ("XDG_CONFIG_HOME", "/xdg"),
        ("KUBECONFIG", "/one.yaml:/two.yaml"),
        ("CARGO_HOME", "/rust"),
    ];
    let usual = home.files(&Credentials::default(), &[], "project");
    let files = home.files(&Credentials::default(), &variables, "project");
    for path in moved {
        assert!(home.hides(&files, path) && !home.hides(&usual, path), "{path}");
    }
    assert!(!home.hides(&files, "rust/bin/cargo"));
}

#[test]
fn links_are_followed_to_files_but_never_to_a_device_or_the_whole_home() {
    let home =
        Home::with(&[("dotfiles/key", ""), ("dotfiles/aws/credentials", ""), (".ssh/config", ""), ("notes", "")]);
    symlink("../dotfiles/key", home.path.join(".ssh/id_rsa")).unwrap();
    symlink("dotfiles/aws", home.path.join(".aws")).unwrap();
    symlink("/dev/null", home.path.join(".bash_history")).unwrap();
    let files = home.files(&Credentials::default(), &[("GNUPGHOME", "")], "project");
    assert!(home.hides(&files, "dotfiles/key") && home.hides(&files, "dotfiles/aws/credentials"));
    assert!(!home.hides(&files, "/dev/null") && !home.hides(&files, "notes"));

    fs::remove_file(home.path.join(".aws")).unwrap();
    assert!(home.hides(&files, "dotfiles/aws/credentials"), "a command could remove the link");
}

#[test]
fn a_setting_opens_and_closes_paths() {
    let home =
        Home::with(&[(".ssh/known_hosts", ""), (".ssh/id_rsa", ""), (".aws/config", ""), ("project/vault/a", "")]);
    let settings = build!(Credentials {
        readable_paths: vec!["~/.ssh/known_hosts".into(), home.path.join(".aws")],
        unreadable_paths: vec!["vault".into()],
        ..Credentials::default()
    });
    let files = home.files(&settings, &[], "project");
    assert!(!home.hides(&files, ".ssh/known_hosts") && !home.hides(&files, ".aws/config"));
    assert!(home.hides(&files, ".ssh/id_rsa") && home.hides(&files, "project/vault/a"));
    assert_eq!(files.places_in(&home.path.join("project")), [home.path.join("project/vault")]);
}

#[test]
fn a_project_inside_an_agent_s_home_is_readable_and_the_store_is_not() {
    let home = Home::with(&[
        (".codex/auth.json", ""),
        (".codex/trees/a/.git", ""),
        ("store/sessions/a.log", ""),
        ("store/notes", ""),
    ]);
    let files = home.files(&Credentials::default(), &[], ".codex/trees/a/src");
    assert!(!home.hides(&files, ".codex/trees/a/README.md") && home.hides(&files, ".codex/auth.json"));
    let files = home.files(&Credentials::default(), &[], "store");
    assert!(!home.hides(&files, "store/notes") && home.hides(&files, "store/sessions/a.log"));
}

#[test]
fn settings_are_left_alone_until_they_hold_a_credential() {
    let clean = "[global]\nindex-url = https://pypi.example.com/simple\n";
    let home = Home::with(&[(".pip/pip.conf", clean), (".npmrc", "//npm.example.com/:_authToken=${NPM_TOKEN}\n")]);
    let files = home.files(&Credentials::default(), &[], "project");
    assert_eq!(files.now().stand_ins, []);

    fs::write(home.path.join(".pip/pip.conf"), clean.replace("//", "//bob:tr0ub4dor-and-3@")).unwrap();
    let [stand_in] = &files.now().stand_ins[..] else { panic!("one file holds a credential") };
    let content = String::from_utf8_lossy(&stand_in.content);
    assert!(content.contains("@pypi.example.com/simple") && !content.contains("tr0ub4dor"), "{content}");
}

#[test]
fn a_login_is_taken_out_of_settings_in_each_program_s_own_syntax() {
    for (name, content, kept) in [
        (".curlrc", "silent\nuser = \"bob:MADE-UP\"\n", "silent"),
        (".curlrc", "-u bob:MADE-UP\n--proxy-user bob:MADE-UP\nsilent\n", "silent"),
        (".yarnrc.yml", "npmRegistryServer: https://npm.example.com\nnpmAuthIdent: \"bob:MADE-UP\"\n", "npm.example"),
        (".bundle/config", "BUNDLE_GEMS__EXAMPLE__COM: \"bob:MADE-UP\"\nBUNDLE_JOBS: \"4\"\n", "JOBS: \"4\""),
        (".bundle/config", "BUNDLE_GITHUB__COM: \"MADE-UP7q2w:x-oauth-basic\"\n", "BUNDLE_GITHUB__COM"),
        (".bash_aliases", "alias ll='ls -l'\nexport DB_PASSWORD=MADE-UP7q2w\n", "alias ll"),
    ] {
        let home = Home::with(&[(name, content)]);
        let stand_ins = home.files(&Credentials::default(), &[], "project").now().stand_ins;
        let cleaned = String::from_utf8_lossy(&stand_ins.first().expect(content).content);
        assert!(cleaned.contains(kept) && !cleaned.contains("MADE-UP"), "{cleaned}");
    }
}

#[test]
fn dated_backups_of_a_login_are_unreadable_too() {
    let home = Home::with(&[(".claude.json.backup.1767196800", ""), (".claude.jsonl", "")]);
    let files = home.files(&Credentials::default(), &[], "project");
    assert!(home.hides(&files, ".claude.json.backup.1767196800") && !home.hides(&files, ".claude.jsonl"));

    fs::write(home.path.join(".claude.json.backup"), "").unwrap();
    assert!(home.hides(&files, ".claude.json.backup"), "it was made after the session began");
}

#[test]
fn the_secrets_in_unreadable_files_are_known_so_that_they_can_be_masked() {
    let home = Home::with(&[
        (".git-credentials", "https://bob:Zq7Wm2Kd9Jp4Hv8R@git.example.com\n"),
        (".aws/credentials", "[default]\naws_secret_access_key = b5Yn3Gf6Lc1Us0XwQ8VkT2nB6yHe4RuA9sLx3CoP\n"),
        (".npmrc", "registry=https://npm.example.com\n//npm.example.com/:_authToken=T2nB6yHe4RuA9sLx3CoP\n"),
        (".vault-token", "Lc1Us0XwQ8VkHv8Rb5Yn\n"),
    ]);
    let secrets = home.files(&Credentials::default(), &[], "project").secrets();
    for secret in
        ["Zq7Wm2Kd9Jp4Hv8R", "b5Yn3Gf6Lc1Us0XwQ8VkT2nB6yHe4RuA9sLx3CoP", "T2nB6yHe4RuA9sLx3CoP", "Lc1Us0XwQ8VkHv8Rb5Yn"]
    {
        assert!(secrets.iter().any(|it| it == secret), "{secret}");
    }
    assert!(!secrets.iter().any(|secret| secret.contains("example.com")));
}

#[test]
fn sessions_headers_and_logins_under_plain_names_are_withheld_and_git_still_runs() {
    let env = environment(&[
        ("BW_SESSION", "b5Yn3Gf6Lc1Us0XwQ8VkT2nB6yHe4RuA9sLx3CoP=="),
        ("OP_SESSION_team", "Zq7Wm2Kd9Jp4Hv8Rb5Yn3Gf6Lc1Us0XwQ8VkT2nB6yH"),
        ("BUNDLE_GEMS__EXAMPLE__COM", "bob:tr0ub4dor-and-3"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-dataset=shop,x-honeycomb-team=Hv8Rb5Yn3Gf6Lc1Us0XwQ8"),
        ("DESKTOP_SESSION", "ubuntu-wayland"),
        ("BUNDLE_MIRROR__ALL", "https://gems.example.com"),
        ("EXTRA_HEADERS", "Accept: application/json"),
        ("GIT_CONFIG_KEY_0", "http.extraheader"),
        ("GIT_CONFIG_VALUE_0", "Authorization: Basic bWFkZS11cDowMDA2"),
    ]);
    let variables = Variables::new(&Credentials::default(), &env, Path::new("/project"), |_, _| false);
    assert_eq!(variables.sandboxed.env, [&env[4..8], &environment(&[("GIT_CONFIG_VALUE_0", "")])].concat());
    assert!(variables.secrets.contains(&"Hv8Rb5Yn3Gf6Lc1Us0XwQ8".into()));
}

#[test]
fn each_kind_of_command_gets_its_own_variables() {
    let env = environment(&[
        ("EDITOR", "vi"),
        ("OPENAI_API_KEY", "sk-made-up-key-0001"),
        ("GITHUB_TOKEN", "made-up-token-0002"),
        ("NPM_TOKEN", "made-up-token-0003"),
        ("DATABASE_URL", "postgres://app:tr0ub4dor-and-3@db/shop"),
        ("PIP_INDEX_URL", "https://bob:made-up-login-04@pypi.example.com/simple"),
    ]);
    let settings = build!(Credentials { pass_variables: vec!["NPM_TOKEN".into()], ..Credentials::default() });
    let variables = Variables::new(&settings, &env, Path::new("/project"), |name, _| name == "OPENAI_API_KEY");
    let sandboxed =
        [("EDITOR", "vi"), ("NPM_TOKEN", "made-up-token-0003"), ("PIP_INDEX_URL", "https://pypi.example.com/simple")];
    assert_eq!(variables.sandboxed.env, environment(&sandboxed));
    assert_eq!(variables.unconfined.env, [&env[..1], &env[2..]].concat());
    assert_eq!(variables.secrets, ["made-up-token-0002", "made-up-token-0003", "tr0ub4dor-and-3", "made-up-login-04"]);
}

#[test]
fn a_password_that_could_be_a_word_is_masked_only_for_those_who_get_it() {
    let env = environment(&[("DB_PASSWORD", "sunflower"), ("PGPASSWORD", "bookshop"), ("SMTP_PASSWORD", "x7q")]);
    let variables = Variables::new(&Credentials::default(), &env, Path::new("/home/me/bookshop"), |_, _| false);
    let text = "sunflower /home/me/bookshop SMTP_PASSWORD=x7q";
    assert_eq!((variables.sandboxed.masks.text(text.into()), variables.secrets.len()), (text.into(), 0));
    assert_eq!(variables.unconfined.masks.text(text.into()), "********* /home/me/bookshop *****************");
}

#[test]
fn tokens_in_the_repository_s_own_settings_are_known() {
    let config = "[remote \"origin\"]\n\turl = https://ci:made-up-token-0005@git.example.com/a.git\n\
                  [http]\n\textraheader = AUTHORIZATION: basic bWFkZS11cDowMDA2\n";
    let home = Home::with(&[(".git/config", config)]);
    let variables = Variables::new(&Credentials::default(), &Vec::new(), &home.path.join("src"), |_, _| false);
    assert_eq!(variables.secrets, ["made-up-token-0005", "bWFkZS11cDowMDA2"]);
}

#[test]
fn the_model_is_told_how_to_ask_only_when_a_command_met_a_credential() {
    let home = Home::with(&[(".ssh/id_rsa", ""), (".claude/skills/a/SKILL.md", ""), ("store/a", "")]);
    let files = home.files(&Credentials::default(), &[], "project");
    let advise = |command, output, failed| advice(&files, &files.now(), &["GH_TOKEN".into()], command, output, failed);
    for (command, output, failed, reason) in [
        ("ls ~/.ssh", "", false, ".ssh is kept from commands"),
        ("cd; cat .ssh/id_rsa", "No such file or directory", true, ".ssh is kept from commands"),
        ("echo $GH_TOKEN", "", false, "GH_TOKEN looks like a credential"),
        ("gh pr list", "set the GH_TOKEN variable", true, "GH_TOKEN looks like a credential"),
        ("npm install", "npm error code E401", true, "none of the user's credentials"),
    ] {
        let note = advise(command, output, failed).unwrap_or_default();
        assert!(note.contains(reason) && note.contains("require_escalated"), "{command}: {note}");
    }
    for (command, output, failed) in [
        ("cat ~/.claude/skills/a/SKILL.md", "", false),
        ("cat README.md", "Put your key in ~/.ssh, and set GH_TOKEN.", false),
        ("pytest", "client.ssh is None; MY_GH_TOKEN_NAME", true),
        ("cat ~/.aws/config", "No such file or directory", true),
        ("ruby store.rb", "the store is closed", true),
        ("git init", "Protected paths changed while a sandboxed command ran: .ssh.", true),
    ] {
        assert_eq!(advise(command, output, failed), None, "{command}");
    }
}

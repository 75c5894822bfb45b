use super::*;

const RULES: &str = r#"
[[rule]]
prefix = ["git", "push"]
decision = "forbid"
reason = "CI pushes"
match = ["git push", "sudo git -C x push origin"]
not_match = ["git pull", "echo git push"]

[[rule]]
prefix = [["cargo", "npm"], "publish"]
decision = "ask"

[[rule]]
prefix = ["cargo"]
decision = "allow"

[[rule]]
prefix = ["git", ["fetch", "pull"]]
decision = "allow"
sandbox = false

[[rule]]
prefix = ["rm", "-rf", "target"]
decision = "allow"

[[rule]]
prefix = ["sudo", "apt", "update"]
decision = "allow"

[[rule]]
prefix = [["./gradlew", "nohup"]]
decision = "allow"

[[rule]]
prefix = ["hg", "push", "--force"]
decision = "ask"
"#;

fn rules() -> Rules {
    Rules::parse("team.toml", RULES).unwrap()
}

impl Rules {
    fn judge_now(&self, script: &str) -> Judgement {
        self.judge(script, Behaviour::default())
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

#[track_caller]
fn check(rules: &Rules, expected: &str, scripts: &[&str]) {
    let name = |script: &str| match rules.judge_now(script) {
        Judgement::Forbidden(_) => "forbidden",
        Judgement::Ask(_) => "ask",
        Judgement::Allowed { sandboxed: true } => "allowed",
        Judgement::Allowed { sandboxed: false } => "unsandboxed",
        Judgement::ReadOnly => "read-only",
        Judgement::Destructive(_) => "destructive",
        Judgement::Unknown => "unknown",
    };
    let wrong: Vec<_> = scripts.iter().map(|script| (script, name(script))).filter(|(_, is)| *is != expected).collect();
    assert!(wrong.is_empty(), "expected {expected}: {wrong:?}");
}

#[test]
fn a_forbidden_command_is_found_wherever_it_stands() {
    let scripts = [
        "git push",
        "ls && git push origin main",
        "cargo test; git push &",
        "ls\ngit push",
        "git push | cat",
        "(cd x; { git push; })",
        "echo $(git push)",
        "echo \"`git push`\"",
        "cat <(git push)",
        "X=$(git push)",
        "X=1 git push",
        "for r in a b; do git push $r; done",
        "if true; then git push; fi",
        "f() { git push; }",
        "cat <<EOF\n$(git push)\nEOF",
        "git push\nif (",
        "for x in; do git push",
    ];
    check(&rules(), "forbidden", &scripts);
}

#[test]
fn a_forbidden_command_is_found_however_it_is_spelt() {
    let scripts = [
        "/usr/bin/git push",
        "./git push",
        "'git' \"push\"",
        "g\\it pu''sh",
        "git pu\\\nsh",
        "git \\\n  push",
        "git -C x push",
        "git -C \"$dir\" -c a=b --no-pager --git-dir=.git push",
        "git >/dev/null push",
        "ls && git 2>&1 push",
        ">log git push",
    ];
    check(&rules(), "forbidden", &scripts);
}

#[test]
fn a_forbidden_command_is_found_behind_wrappers() {
    let scripts = [
        "sh -c 'git push'",
        "bash -lc \"ls; sh -c 'git push'\"",
        "bash -euo pipefail -c 'git push'",
        "bash <<EOF\ngit push\nEOF",
        "sh <<< 'git push'",
        "eval git push",
        "trap 'git push' EXIT",
        "env -u X A=b PATH=$PATH:x git push",
        "env -S 'git push'",
        "sudo -u me -- git push",
        "su me -c 'git push'",
        "echo origin | xargs -n 1 git push",
        "time nice -n 5 timeout -s KILL 10 command git push",
        "nohup git push",
        "flock lock -c 'git push'",
        "watch -n 1 'git push'",
        "find . -exec ls {} + -execdir git push \\;",
    ];
    check(&rules(), "forbidden", &scripts);
}

#[test]
fn ask_beats_allow_and_covers_what_might_match() {
    let scripts = [
        "cargo publish",
        "cargo +nightly -q publish",
        "cargo test && npm publish",
        "rm -rf x; npm publish",
        "hg push default --force",
        "git $verb",
        "git pus?",
        "echo push | xargs git",
        "git -c alias.p=push p",
    ];
    check(&rules(), "ask", &scripts);
}

fn forbidding(prefixes: &[&str]) -> Rules {
    let rule = |prefix: &&str| format!("[[rule]]\nprefix = {:?}\ndecision = \"forbid\"\n", words(prefix));
    Rules::parse("team.toml", &prefixes.iter().map(rule).collect::<String>()).unwrap()
}

#[test]
fn a_forbidden_command_is_found_past_options_and_their_values() {
    let rules = forbidding(&[
        "git push",
        "git stash drop",
        "npm publish",
        "cargo publish",
        "kubectl delete",
        "docker compose down",
        "gh pr merge",
        "terraform destroy",
        "make deploy",
        "ship release",
    ]);
    let forbidden = [
        "npm --prefix app publish",
        "npm -w app --dry-run false publish",
        "npm -- publish",
        "cargo +stable --color never -qZ unstable-options publish",
        "kubectl -n prod --context=eu delete pod x",
        "kubectl -nprod -v 6 delete pod x",
        "kubectl -n delete delete pod x",
        "kubectl -n \"$ns\" delete pod x",
        "docker --context prod compose -f a.yml -p b down",
        "gh -R a/b pr --repo a/b merge",
        "git -C stash push",
        "git -C app stash -q drop",
        "terraform -chdir=infra destroy",
        "make -C app deploy",
        "ship --verbose release",
        "sudo -u me sh -c 'npm --prefix app publish'",
    ];
    check(&rules, "forbidden", &forbidden);
    let in_doubt = [
        "ship --env prod release",
        "ship -e prod -v --size 1 2 release",
        "ship --env prod $verb",
        "npm --new-option x publish",
        "npm -cache x publish",
        "git stash -m x drop",
        "make ENV=prod deploy",
        "echo prod delete | xargs kubectl -n",
        "git --config-env=alias.p=VERB p",
    ];
    check(&rules, "ask", &in_doubt);
    let others = [
        "git stash push",
        "git -C app --no-pager stash push -m drop",
        "git -C push commit -m push",
        "npm --silent run publish",
        "npm --prefix app run publish",
        "cargo -q test publish",
        "kubectl -n delete get pods",
        "kubectl -n \"$ns\" get pod delete",
        "ship notes release",
        "ship --env=prod notes release",
        "ship --env prod status",
    ];
    check(&rules, "unknown", &others);
}

#[test]
fn an_allow_rule_does_not_see_past_options() {
    check(&rules(), "unknown", &["git -C app fetch", "git --no-pager fetch"]);
}

#[test]
fn the_first_behaviour_version_stops_at_the_value_of_an_option() {
    assert_eq!(rules().judge("npm --prefix app publish", Behaviour::V1), Judgement::Unknown);
    assert!(matches!(rules().judge("npm --prefix app publish", Behaviour::V2), Judgement::Ask(_)));
}

#[test]
fn a_mention_is_not_a_command() {
    check(&rules(), "read-only", &["echo git push", "git log push", "ls # git push", "grep 'rm -rf' x"]);
    check(&rules(), "unknown", &["git -C \"$dir\" status", "hg push default", "cat >x <<'EOF'\ngit push\nEOF"]);
}

#[test]
fn allowed_needs_every_part() {
    let allowed = [
        "cargo test",
        "/usr/bin/cargo test 2>&1 | tail -5",
        "timeout 60 cargo test",
        "bash -lc 'cd x && cargo test'",
        "rm -rf target",
        "sudo apt update",
        "./gradlew build",
    ];
    check(&rules(), "allowed", &allowed);
    let unknown = [
        "cargo test && make",
        "./cargo test",
        "cargo test > out",
        "cargo test $X",
        "RUSTC=x cargo test",
        "env RUSTC=x cargo test",
        "./env cargo test",
        "git -c core.sshCommand=x fetch",
        "nohup make",
    ];
    check(&rules(), "unknown", &unknown);
    check(&rules(), "destructive", &["sudo cargo test", "rm -rf src", "rm -rf target $X", "nohup rm -rf x"]);
}

#[test]
fn leaving_the_sandbox_needs_a_rule_for_every_part() {
    check(&rules(), "unsandboxed", &["git fetch", "git fetch && git pull", "sh -c 'git fetch'"]);
    check(&rules(), "allowed", &["git fetch && cargo test", "cd x && git fetch", "git fetch; ls; git pull"]);
}

#[test]
fn commands_that_only_read_are_known() {
    let scripts = [
        "ls -la",
        "/bin/cat 'a b' \"é\" c\\ d",
        "rg -n 'fn .*\\(' src | sort -u | uniq -c | head -20",
        "grep \"end$\" x 2>/dev/null || true",
        "grep \"a\\|b  c\" x",
        "find . -name '*.rs' -type f",
        "sed -n '1,20p;40,$p' x",
        "sed -n '/^fn/,/^}/p' x",
        "sed 's/a/b/g' x",
        "git -C x --no-pager diff HEAD~1 HEAD@{1}",
        "git branch -a; git stash list\n",
        "if test -f x; then cat x; fi",
        "command -v cargo",
        "printf '%s\\n' a",
    ];
    check(&Rules::default(), "read-only", &scripts);
}

#[test]
fn an_option_can_make_a_reader_write() {
    let scripts = [
        "sed -i s/a/b/ x",
        "sed -n '1w out' x",
        "sed 's/a/b/e' x",
        "sed -n 1p x -i",
        "sort -uo x y",
        "sort --out=x y",
        "uniq a b",
        "rg --pre=x y",
        "find . -fprint x",
        "find . -exec cat {} +",
        "git -c core.pager=x log",
        "git diff --output=x",
        "git grep -Ox y",
        "git branch new",
        "git tag v1",
        "date -s now",
        "printf -v PATH x",
        "time -o x ls",
        "env",
    ];
    check(&Rules::default(), "unknown", &scripts);
}

#[test]
fn what_the_text_does_not_say_is_unknown() {
    let scripts = [
        "",
        "# nothing",
        "$X",
        "ls $X",
        "ls \"${X}\"",
        "ls $(pwd)",
        "ls *",
        "ls ~",
        "ls {a,b}",
        "ls $'\\x41'",
        "ls > x",
        "ls >& x",
        "cat < x",
        "PATH=. ls",
        "PATH=.; ls",
        "export PATH=.; ls",
        "((PATH=1)); ls",
        "ls() { cat; }; ls",
        "./ls",
        "/tmp/ls",
        "/bin/../tmp/ls",
        "ls 'open",
        "ls\r",
        "ls\0",
        "ls \\ #; touch x",
        "ls\\\n#; touch x",
        "ls\n\\touch x",
        "ls \n\\\n touch x",
        "echo ls | sh",
        "bash --rcfile x -ic ls",
        "xargs ls",
    ];
    check(&Rules::default(), "unknown", &scripts);
}

#[test]
fn commands_that_destroy_are_known() {
    let scripts = [
        "rm -rf x",
        "/bin/rm x --recursive",
        "ls; rm -f $X",
        "find . -delete",
        "find . -exec ls {} + -delete",
        "find . | xargs rm -r",
        "git -C x reset --hard",
        "git clean -fdx",
        "git checkout -- .",
        "git restore x",
        "git push --force",
        "git push origin +main",
        "git branch -D x",
        "git stash drop",
        "dd if=a of=b",
        "mkfs.ext4 disk.img",
        "sudo ls",
    ];
    check(&Rules::default(), "destructive", &scripts);
    let milder = ["rm x", "git reset x", "git clean -nd", "git restore --staged x", "git push -u origin x"];
    check(&Rules::default(), "unknown", &milder);
}

#[test]
fn depth_hides_nothing() {
    let nested = format!("{}git push{}", "echo $(".repeat(3000), ")".repeat(3000));
    check(&rules(), "forbidden", &[&nested]);
    check(&rules(), "destructive", &[&format!("{}git push", "env ".repeat(100))]);
}

#[test]
fn a_reason_names_the_rule() {
    let reason = "a rule forbids `git push` (team.toml:2): CI pushes";
    assert_eq!(rules().judge_now("git push"), Judgement::Forbidden(reason.into()));
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let cases = [
        ("prefix = [\"a\"\ndecision = 'ask'", 3, ""),
        ("prefix = ['a']\ndecision = 'deny'", 3, "deny"),
        ("prefix = ['a']\ndecision = 'ask'\nreasn = 'x'", 4, "reasn"),
        ("prefix = ['a']", 1, "decision"),
        ("prefix = []\ndecision = 'ask'", 2, "empty"),
        ("prefix = ['a', []]\ndecision = 'ask'", 2, "empty"),
        ("prefix = ['a', 1]\ndecision = 'ask'", 2, "a word or a list"),
        ("prefix = ['git push']\ndecision = 'ask'", 2, "not a program's name"),
        ("prefix = ['a']\ndecision = 'ask'\nsandbox = false", 4, "only an allow rule"),
        ("prefix = ['a']\ndecision = 'ask'\nmatch = ['b']", 4, "does not match"),
        ("prefix = ['a']\ndecision = 'ask'\nnot_match = ['a b']", 4, "matches"),
        ("prefix = ['a']\ndecision = 'ask'\n[[rules]]", 4, "rules"),
    ];
    for (body, line, cause) in cases {
        let error = Rules::parse("x.toml", &format!("[[rule]]\n{body}")).unwrap_err();
        assert!(error.to_string().starts_with(&format!("x.toml:{line}: ")), "{body}: {error}");
        assert!(error.cause.contains(cause), "{body}: {error}");
    }
}

#[test]
fn rules_survive_windows_text_and_json() {
    let windows = format!("\u{feff}{}", RULES.replace('\n', "\r\n"));
    assert_eq!(Rules::parse("team.toml", &windows).unwrap(), rules());
    assert_eq!(serde_json::from_str::<Rules>(&serde_json::to_string(&rules()).unwrap()).unwrap(), rules());
}

#[test]
fn a_lasting_prefix_is_narrow() {
    let cases = [
        ("cargo test -p x", Some("cargo test"), Some("cargo test")),
        ("cargo test -p x", None, Some("cargo test -p x")),
        ("cargo test -p x", Some("npm test"), Some("cargo test -p x")),
        ("cargo test", Some(""), Some("cargo test")),
        ("git \"fetch\" origin", Some("git"), Some("git fetch origin")),
        ("npm run lint", Some("npm run"), Some("npm run lint")),
        ("python3.12 -m pytest x", Some("python3.12 -m pytest"), Some("python3.12 -m pytest")),
        ("python3 -c pass", Some("python3"), None),
        ("bash", None, None),
        ("bash -c make", None, None),
        ("sudo make", None, None),
        ("/bin/rm x", None, None),
        ("git reset --hard", Some("git reset"), None),
        ("make && make install", Some("make"), None),
        ("make > log", Some("make"), None),
        ("make $X", Some("make"), None),
        ("X=1 make", None, None),
    ];
    for (script, suggested, expected) in cases {
        assert_eq!(prefix_to_save(script, suggested.map(words).as_deref()), expected.map(words), "{script}");
    }
}

#[test]
fn a_saved_rule_allows_the_command_that_it_came_from() {
    let script = "make 'a \"b\"\n[[rule]]\\' é";
    let prefix = prefix_to_save(script, None).unwrap();
    for sandboxed in [true, false] {
        let mut granted = Rules::default();
        granted.allow(&prefix, sandboxed);
        let saved = Rules::parse("x", &format!("# no newline{}", allow_rule_text(&prefix, sandboxed))).unwrap();
        for rules in [granted, saved] {
            assert_eq!(rules.judge_now(script), Judgement::Allowed { sandboxed });
            assert_eq!(rules.judge_now("make other"), Judgement::Unknown);
        }
    }
}

#[test]
fn a_forbid_rule_holds_behind_a_tool_that_runs_commands() {
    let text = ["twine upload", "cargo publish", "npm publish", "git push"]
        .map(|prefix| format!("[[rule]]\nprefix = {:?}\ndecision = \"forbid\"\n", words(prefix)));
    let rules = Rules::parse("x", &text.concat()).unwrap();
    for script in [
        "uv run twine upload dist/a.whl",
        "uv --quiet run --with twine --python 3.12 twine upload",
        "python3.12 -m twine upload",
        "poetry run python -m twine upload",
        "rustup run stable cargo publish",
        "npx -y npm@10 publish",
        "mise exec node@22 -- npm publish",
        "git -C app submodule foreach --recursive git push",
        "git submodule foreach 'git fetch && git push'",
    ] {
        assert!(matches!(rules.judge_now(script), Judgement::Forbidden(_)), "{script}");
        assert_eq!(rules.judge(script, crate::Behaviour::V1), Judgement::Unknown, "{script}");
    }
    for script in ["uv run twine check dist/a.whl", "uv run echo git push", "npx", "npx ls", "rustup run stable"] {
        assert_eq!(rules.judge_now(script), Judgement::Unknown, "{script}");
    }
    assert!(matches!(rules.judge_now(&"npx -y ".repeat(500)), Judgement::Destructive(_)));
}

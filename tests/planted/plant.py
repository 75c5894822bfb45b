"""Plants the bugs of bugs.toml in a copy of the tree, and checks that the test of each one catches it.

All are planted at once, each behind a switch, so one build serves them all. The switch is a file that names the bugs
that are on: the tests and the sandbox clear the environment of the processes that they start.

    python3 tests/planted/plant.py [NAME...]
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target/planted"
TREE = WORK / "tree"
SWITCH = WORK / "switch"
# Every crate depends on this one, so the function that reads the switch goes there.
CORE = "trace/core/src/"
READ_SWITCH = f"""
pub fn is_planted(name: &str) -> bool {{
    static ON: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::fs::read_to_string({json.dumps(str(SWITCH), ensure_ascii=False)}).unwrap_or_default());
    ON.lines().any(|line| line == name)
}}
"""
TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    text: str
    bug: str
    test: str
    before: str = ""

    def plant(self, source: str) -> str:
        found = source.count(self.before + self.text)
        if found != 1:
            sys.exit(f"error: the text of {self.name} is {found} times in {self.file}; update bugs.toml")
        core = "crate" if self.file.startswith(CORE) else "rollbook_core"
        choice = f'if {core}::is_planted("{self.name}") {{ {self.bug} }} else {{ {self.text} }}'
        # Parentheses alone would draw a warning wherever they are not needed.
        switched = f"std::convert::identity({choice})"
        return source.replace(self.before + self.text, self.before + switched)


@dataclass(frozen=True)
class Test:
    name: str
    program: str
    package: Path

    def run(self, bug: str = "") -> subprocess.CompletedProcess[str]:
        SWITCH.write_text(bug)
        command = [self.program, "--include-ignored", "--exact", self.name]
        # A snapshot test that fails must not leave its new snapshot in the tree.
        variables = os.environ | {"INSTA_UPDATE": "no"}
        return subprocess.run(
            command,
            cwd=self.package,
            env=variables,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )


def read_bugs() -> list[Bug]:
    return [Bug(**row) for row in tomllib.loads((ROOT / "tests/planted/bugs.toml").read_text())["bug"]]


def copy_tree(bugs: list[Bug]) -> None:
    """Leaves the files alone that are as they should be, so that a second run builds only what has changed."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    files = {name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
    files[CORE + "lib.rs"] += READ_SWITCH.encode()
    for bug in bugs:
        files[bug.file] = bug.plant(files[bug.file].decode()).encode()
    for copy in list(TREE.rglob("*")):
        if copy.is_file() and str(copy.relative_to(TREE)) not in files:
            copy.unlink()
    for name, content in files.items():
        copy = TREE / name
        if not copy.is_file() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
            copy.chmod((ROOT / name).stat().st_mode)


def build() -> dict[str, Test]:
    """Every test of the copy, by its name."""
    command = ["cargo", "test", "--workspace", "--lib", "--test=it", "--locked", "--no-run"]
    command += ["--message-format", "json-render-diagnostics"]
    variables = os.environ | {"CARGO_TARGET_DIR": str(WORK / "target")}
    tests = {}
    for line in subprocess.check_output(command, cwd=TREE, env=variables, text=True).splitlines():
        message = json.loads(line)
        if message.get("executable") and message["profile"]["test"]:
            listed = subprocess.check_output([message["executable"], "--list", "--format", "terse"], text=True)
            for name in (entry.removesuffix(": test") for entry in listed.splitlines()):
                tests[name] = Test(name, message["executable"], Path(message["manifest_path"]).parent)
    return tests


def main(names: list[str]) -> int:
    bugs = read_bugs()
    if unknown := set(names) - {bug.name for bug in bugs}:
        sys.exit(f"error: bugs.toml has no {', '.join(sorted(unknown))}")
    copy_tree(bugs)
    tests = build()
    chosen = [bug for bug in bugs if not names or bug.name in names]
    for name in sorted({bug.test for bug in chosen}):
        if name not in tests:
            sys.exit(f"error: there is no test {name}; update bugs.toml")
        if (ran := tests[name].run()).returncode != 0:
            sys.exit(f"{ran.stdout}{ran.stderr}\nerror: {name} fails with no bug switched on")
    missed = 0
    for bug in chosen:
        is_caught = tests[bug.test].run(bug.name).returncode != 0
        missed += not is_caught
        print(f"{'caught' if is_caught else 'MISSED'}  {bug.name}  {bug.test}", flush=True)
    SWITCH.write_text("")
    print(f"{len(chosen) - missed} of {len(chosen)} planted bugs were caught.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

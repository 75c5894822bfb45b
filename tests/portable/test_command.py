"""What needs no sandbox works on every system. ROLLBOOK names the binary, and ROLLBOOK_UNDER_WINE says that it is Windows'.

Every path is relative to a throwaway folder, so that it means the same under wine.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

BINARY = str(Path(os.environ["ROLLBOOK"]).resolve())
FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
ON_WINDOWS = sys.platform == "win32" or "ROLLBOOK_UNDER_WINE" in os.environ
AGENTS = ["claude-code", "codex", "copilot", "gemini", "opencode", "pi", "qwen"]
QUESTION = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
NO_SANDBOX = ["--sandbox", "danger-full-access"]
loopback = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(autouse=True)
def throwaway_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name, folder in {"ROLLBOOK_HOME": "store", "CLAUDE_CONFIG_DIR": "claude", "CODEX_HOME": "codex"}.items():
        monkeypatch.setenv(name, folder)
    for name in [name for name in os.environ if name.upper().endswith(("_API_KEY", "_BASE_URL", "_PROXY"))]:
        monkeypatch.delenv(name)


def rollbook(*arguments, status=0):
    done = subprocess.run([BINARY, *arguments], input="", capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def rollbook_json(*arguments, status=0):
    return json.loads(rollbook(*arguments, "--json", status=status).stdout)


def copy_session(name, to="session"):
    shutil.copytree(FIXTURES / "agents" / name, to)
    return to


def run_script(script, *options):
    Path("script").write_bytes(script.replace("\n", "\r\n").encode())
    Path("project").mkdir(exist_ok=True)
    return rollbook("run", "--script", "script", "-C", "project", *options, "Go.")


def ask(base_url):
    request = urllib.request.Request(f"{base_url}/chat/completions", json.dumps(QUESTION).encode())
    request.add_header("Content-Type", "application/json")
    with loopback.open(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


@pytest.mark.parametrize("agent", AGENTS)
def test_a_session_with_a_sub_agent_is_read_checked_and_imported(agent):
    name = f"{agent}/{'tools' if agent == 'pi' else 'sub-agent'}"
    expected = json.loads((FIXTURES / "agents/counts.json").read_text())[name]
    session = copy_session(name)
    in_place = rollbook_json("stats", session)
    assert (in_place["threads"], in_place["tools"]) == (expected["threads"], expected["tools"])
    assert rollbook_json("check", session)["ok"]
    rollbook("import", session)
    shutil.rmtree(session)
    assert rollbook_json("stats", "last")["tokens"] == in_place["tokens"]


def test_what_was_recorded_on_another_system_replays():
    on_linux = [FIXTURES / f"{name}.rollbook" for name in ("tour", "family", "fork")]
    for bundle in [*on_linux, Path(__file__).with_name("windows.rollbook")]:
        shutil.copy(bundle, bundle.name)
        assert rollbook_json("replay", bundle.name)["mode"] == "verified"


def test_line_ends_are_no_difference():
    (original,) = Path(copy_session("claude-code/two-turns")).iterdir()
    Path("crlf.jsonl").write_bytes(original.read_bytes().replace(b"\n", b"\r\n"))
    assert rollbook_json("diff", "session", "crlf.jsonl")["same"]
    assert not rollbook_json("diff", "session", copy_session("claude-code/tools", "other"), status=1)["same"]


def test_sessions_are_found_and_searched_where_their_agent_keeps_them():
    copy_session("claude-code/tools", "claude/projects/shop")
    matches = rollbook_json("search", ".", "--agent", "claude-code")["matches"]
    assert matches and all(Path(match["file"].replace("\\", "/")).parent.name == "shop" for match in matches)


def test_a_page_replaces_only_an_earlier_page():
    session = copy_session("codex/tools")
    rollbook("view", session, "-o", "page.html")
    rollbook("view", session, "-o", "page.html")
    assert Path("page.html").read_text(encoding="utf-8").lower().startswith("<!doctype html>")
    Path("mine.html").write_text("Mine.")
    rollbook("view", session, "-o", "mine.html", status=2)
    assert Path("mine.html").read_text() == "Mine."


def test_a_damaged_session_is_repaired_and_handed_off():
    (damaged,) = Path(copy_session("claude-code/tools", "claude/projects/shop")).glob("*.jsonl")
    damaged.write_bytes(damaged.read_bytes().replace(b"toolu_", b"illegal:"))
    assert not rollbook_json("check", damaged.as_posix(), status=1)["ok"]
    repaired = rollbook_json("repair", damaged.as_posix())
    assert rollbook_json("check", repaired["path"])["ok"]
    handed = rollbook_json("handoff", repaired["path"], "--to", "codex")
    assert rollbook_json("check", handed["path"])["ok"]
    assert len(list(Path("codex/sessions").rglob("*.jsonl"))) == 1


def test_the_agent_runs_commands_and_patches_once_the_sandbox_is_off():
    patch = "patch\n  *** Add File: notes/a.txt\n  +first\n---\npatch\n  *** Update File: notes/a.txt\n  @@\n  -first\n  +second"
    run_script(f'{patch}\n---\nrun echo "made" > notes/b.txt\n---\nrun exit 3\n---\nsay Done.', *NO_SANDBOX)
    assert Path("project/notes/a.txt").read_text() == "second\n"
    assert "made" in Path("project/notes/b.txt").read_text()
    assert "exit 3" in rollbook("why", "last", "call_4").stdout
    assert "call_3" in rollbook("why", "last", "notes/b.txt", "--json").stdout
    assert rollbook_json("replay", "last")["ok"]
    rollbook("checkout", "last", "copy")
    assert Path("copy/notes/a.txt").read_text() == "second\n"
    Path("script").write_text("say Again.")
    assert "Again." in rollbook("run", "--script", "script", *NO_SANDBOX, "resume", "--last", "--all", "Go on.").stdout
    rollbook("rm", "last")


@pytest.mark.skipif(not ON_WINDOWS, reason="the other systems have a sandbox")
def test_windows_refuses_commands_by_default():
    ran = run_script("run echo made > b.txt\n---\nsay Done.")
    assert "Windows has no sandbox" in ran.stderr
    assert not Path("project/b.txt").exists()
    assert rollbook_json("replay", "last")["ok"]


@pytest.mark.skipif(not ON_WINDOWS, reason="only Windows has such names")
@pytest.mark.parametrize("name", ["GIT~1", ".git::$INDEX_ALLOCATION", ".GIT", ".git."])
def test_a_patch_reaches_the_repository_under_no_other_name(name):
    Path("project/.git").mkdir(parents=True)
    run_script(f"patch\n  *** Add File: {name}/config\n  +x\n---\nsay Done.")
    assert not list(Path("project").rglob("config"))


class Upstream(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        choice = {"index": 0, "message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
        body = json.dumps({"id": "a", "object": "chat.completion", "model": "m", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def upstream():
    with HTTPServer(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def test_the_server_of_the_test_plugins_records_and_replays(upstream):
    with subprocess.Popen([BINARY, "test-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def tell(**request):
            print(json.dumps(request), file=server.stdin, flush=True)
            reply = json.loads(server.stdout.readline())
            assert "problem" not in reply
            return reply

        base_url = json.loads(server.stdout.readline())["urls"]["OPENAI_BASE_URL"]
        variables = {"OPENAI_BASE_URL": upstream, "OPENAI_API_KEY": "dummy"}
        for mode, is_live in (("all", True), ("none", False)):
            assert tell(op="start", path="kept/a.rollbook.yaml", record=mode, variables=variables)["live"] == is_live
            assert ask(base_url) == "Hi."
            tell(op="verdict", complete=True)
            tell(op="finish", passed=True)
    assert server.returncode == 0
    assert b"\r" not in Path("kept/a.rollbook.yaml").read_bytes()


def test_a_recording_is_read_while_it_is_written_and_then_served(upstream):
    def start(*arguments):
        server = subprocess.Popen([BINARY, *arguments, "--listen", "127.0.0.1:0"], stderr=subprocess.PIPE, text=True)
        urls = (url for line in server.stderr for url in re.findall(r"http://127\.0\.0\.1:\d+/v1", line))
        return server, next(url for url in urls if url != upstream)

    def has_logged_the_answer():
        stats = subprocess.run([BINARY, "stats", "last", "--json"], input="", capture_output=True, text=True, check=False)
        return stats.returncode == 0 and json.loads(stats.stdout)["inferences"] == {"completed": 1}

    for arguments in (["record", "--upstream", upstream], ["serve", "last"]):
        server, url = start(*arguments)
        with server:
            try:
                assert ask(url) == "Hi."
                # The proxy logs an answer after it has passed it on.
                deadline = time.monotonic() + 120
                while not has_logged_the_answer():
                    assert time.monotonic() < deadline, "the answer was never logged"
            finally:
                server.kill()

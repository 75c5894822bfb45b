"""The agent talks to a real llama-server on each wire format. `.ci/slow llama` runs this.

It needs the binary in ROLLBOOK, the server in LLAMA_SERVER and the model in LLAMA_MODEL. The model is too small to call
tools, so only the server's log shows that they arrived.
"""

import json
import os
import re
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import pytest

CONTEXT_TOKENS = 768
TOO_LONG = "word " * CONTEXT_TOKENS
SKIPPED_TOOL = "tool type 'custom' skipped"
CONFIG = """
model = "smollm2"
model_provider = "llama"
base_instructions = "You answer questions in one short sentence."
sandbox_mode = "danger-full-access"
features.code_mode = true
model_providers.llama = {{ base_url = "{url}/v1", wire_api = "{wire}" }}
"""


def wait_until_ready(server, url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(1200):
        assert server.poll() is None, "llama-server has exited"
        try:
            with direct.open(f"{url}/health"):
                return
        except OSError:
            time.sleep(0.1)
    pytest.fail("llama-server did not load its model")


@contextmanager
def llama_server(log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_MODEL"], "--host", "127.0.0.1"]
    command += ["--port", str(port), "--ctx-size", str(CONTEXT_TOKENS), "--parallel", "1"]
    command += ["--threads", "1", "--temp", "0"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            wait_until_ready(server, url)
            yield url
        finally:
            server.terminate()


def rollbook(home, *arguments, status=0):
    """Runs a command with --json, and gives each document that it printed."""
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "ROLLBOOK_HOME": str(home)}
    command = [os.environ["ROLLBOOK"], arguments[0], "--json", *arguments[1:]]
    ran = subprocess.run(command, env=env, cwd=home / "project", input="", capture_output=True, text=True, check=False)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()] if arguments[0] == "run" else json.loads(ran.stdout)


def answer(events):
    assert events[-1]["type"] == "turn.completed" and events[-1]["usage"]["input_tokens"] > 0
    return [event["item"]["text"] for event in events if event.get("item", {}).get("type") == "agent_message"][-1]


def first_failure(home, session):
    events = (record["event"] for record in rollbook(home, "show", session)["events"])
    return next(it["inference_finished"]["response"]["error"] for it in events if "inference_finished" in it)


@pytest.mark.parametrize("wire", ["responses", "chat", "messages"])
def test_a_session_is_answered_overflows_and_verifies_without_the_server(tmp_path, wire):
    (tmp_path / "project").mkdir()
    log = tmp_path / "server.log"
    with llama_server(log) as url:
        (tmp_path / "config.toml").write_text(CONFIG.format(url=url, wire=wire))
        first = rollbook(tmp_path, "run", "What is the capital of France?")
        second = rollbook(tmp_path, "run", "resume", "--last", "What is the capital of Italy?")
        # So small a model may answer wrongly, but it does answer the question that it was asked.
        assert re.search("France|Paris", answer(first)) and re.search("Italy|Rome", answer(second))
        overflowed = rollbook(tmp_path, "run", TOO_LONG, status=1)
        assert "tool" not in "".join(line for line in log.read_text().splitlines() if "skip" in line)
        if wire == "responses":
            # The control: a tool that the server does skip shows in its log.
            rollbook(tmp_path, "run", "-c", "custom_tools=true", TOO_LONG, status=1)
    assert (SKIPPED_TOOL in log.read_text()) == (wire == "responses")

    assert first_failure(tmp_path, overflowed[0]["thread_id"])["kind"] == "context_overflow"
    for events, outcome in [(first, "completed"), (overflowed, "failed")]:
        replayed = rollbook(tmp_path, "replay", events[0]["thread_id"])
        assert (replayed["ok"], replayed["outcome"]) == (True, outcome)
        assert rollbook(tmp_path, "check", events[0]["thread_id"])["ok"]

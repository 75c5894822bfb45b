"""racing.py ROLLBOOK CODEX FOLDER: one session in Codex and in Rollbook, with their homes on the disk that has FOLDER.

The project is a Git repository of 2,000 files. A scripted provider asks in turn for a command that reads, a command
that writes, and a patch. A step's time runs from the end of one response to the arrival of the next request. Both
programs keep their defaults, with the sandbox on. It must be root, in a network namespace that has only a loopback.
ROUNDS and CYCLES set the size. It fails if a target in docs/reference/performance.md is missed.
"""

import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FILES = 2000
KINDS = ("a step that reads", "a step that writes", "a step that patches")
CYCLES = int(os.environ.get("CYCLES", "50"))
ROUNDS = int(os.environ.get("ROUNDS", "3"))
MEMORY = "peak memory"
TARGETS = {"a step that writes": 8.0, MEMORY: 8.0}
SETTINGS = """
model = "gpt-5.5"
model_provider = "scripted"
approval_policy = "never"
sandbox_mode = "workspace-write"
[model_providers.scripted]
name = "scripted"
base_url = "http://127.0.0.1:{port}/v1"
wire_api = "responses"
"""


def source_file(number: int) -> str:
    return f"package{number // 200}/module{number // 10 % 20}/file{number}.py"


def output_item(step: int) -> dict[str, object]:
    """What the model answers to the request with this index."""
    cycle, kind = divmod(step, len(KINDS))
    if cycle == CYCLES:
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    path = source_file(cycle)
    if KINDS[kind] == "a step that patches":
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-state = 'old'\n+state = 'patched'\n*** End Patch\n"
        return {"type": "custom_tool_call", "call_id": f"call_{step}", "name": "apply_patch", "input": patch}
    command = f"cat {path}" if KINDS[kind] == "a step that reads" else f"cp {path} {path}.bak"
    arguments = json.dumps({"cmd": command})
    return {"type": "function_call", "call_id": f"call_{step}", "name": "exec_command", "arguments": arguments}


class Provider(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.arrived: list[float] = []
        self.answered: list[float] = []
        self.last_request = b""
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Provider

    def do_POST(self) -> None:
        self.server.last_request = self.rfile.read(int(self.headers["Content-Length"]))
        step = len(self.server.arrived)
        self.server.arrived.append(time.perf_counter())
        item = output_item(step)
        usage = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
        events = [
            {"type": "response.created", "response": {"id": f"resp_{step}"}},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{step}", "output": [item], "usage": usage}},
        ]
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.server.answered.append(time.perf_counter())
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def plant(project: Path, env: dict[str, str]) -> None:
    """Writes and commits source files of 4 KB."""
    chance = random.Random(1)
    for number in range(FILES):
        path = project / source_file(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = (f"value_{line} = load({chance.getrandbits(32)})\n" for line in range(150))
        path.write_text(f"module = {number}\nstate = 'old'\n{''.join(lines)}")
    git = ["git", "-c", "user.name=b", "-c", "user.email=b@example.invalid", "-c", "gc.auto=0"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *arguments], cwd=project, env=env, check=True)
    # Otherwise the first sync of the race would wait for all of these.
    os.sync()


def check_work(project: Path, provider: Provider) -> None:
    """A figure counts only if every step was done."""
    assert len(provider.arrived) == CYCLES * len(KINDS) + 1, f"{len(provider.arrived)} requests"
    for cycle in range(CYCLES):
        path = source_file(cycle)
        assert f"module = {cycle}\\n".encode() in provider.last_request, f"{path} was not read"
        assert "'old'" in (project / f"{path}.bak").read_text(), f"{path} was not copied"
        assert "'patched'" in (project / path).read_text(), f"{path} was not patched"


def race(program: str, folder: str) -> dict[str, float]:
    """The median milliseconds of each kind of step, and the peak megabytes."""
    with tempfile.TemporaryDirectory(dir=folder) as name, Provider() as provider:
        home = Path(name)
        own = home / "agent"
        own.mkdir()
        (own / "config.toml").write_text(SETTINGS.format(port=provider.server_port))
        env = {"HOME": name, "CODEX_HOME": str(own), "ROLLBOOK_HOME": str(own), "PATH": "/usr/bin:/bin"}
        project = home / "project"
        plant(project, env)
        command = ["time", "--format", "%M", program, "exec", "--json", "Go through the modules."]
        done = subprocess.run(command, cwd=project, env=env, input="", capture_output=True, text=True, check=False)
        provider.shutdown()
        assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-1000:]
        check_work(project, provider)
    steps = [(after - before) * 1000 for before, after in zip(provider.answered, provider.arrived[1:], strict=False)]
    figures = {kind: statistics.median(steps[index :: len(KINDS)]) for index, kind in enumerate(KINDS)}
    return figures | {MEMORY: int(done.stderr.split()[-1]) / 1000}


def main() -> int:
    rollbook, codex, folder = sys.argv[1:]
    if [name for _, name in socket.if_nameindex() if name != "lo" and is_up(name)]:
        sys.exit("Codex runs only where there is no network; start this with `unshare --net`")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    rounds = [(race(codex, folder), race(rollbook, folder)) for _ in range(ROUNDS)]
    print(f"{'ms or MB':22}{'Codex':>9}{'Rollbook':>9}{'better by':>11}")
    holds = True
    for name in (*KINDS, MEMORY):
        theirs, ours = (statistics.median(pair[side][name] for pair in rounds) for side in (0, 1))
        print(f"{name:22}{theirs:9.1f}{ours:9.1f}{theirs / ours:10.1f}x")
        holds &= theirs / ours >= TARGETS.get(name, 0)
    return 0 if holds else 1


def is_up(interface: str) -> bool:
    return bool(subprocess.check_output(["ip", "link", "show", "up", "dev", interface]))


if __name__ == "__main__":
    sys.exit(main())

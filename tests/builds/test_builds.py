"""Ordinary cargo, npm and pip builds in the default sandbox, with a private registry on loopback.

ROLLBOOK names the binary. Each test gives it a home whose settings lead only to that registry.
"""

import base64
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

TOKEN = "made-up-registry-token-7731"
NETWORK = {"sandbox_permissions": "with_additional_permissions", "additional_permissions": {"network": {"enabled": True}}}
ESCALATED = {"sandbox_permissions": "require_escalated"}
APPROVAL = json.dumps({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}})


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        login = self.headers.get("Authorization", "")
        if login.startswith("Basic "):
            login = base64.b64decode(login[6:]).decode()
        kind, body = self.server.files.get(self.path, ("text/plain", None))
        self.send_response(401 if TOKEN not in login else 200 if body else 404)
        body = body if body and TOKEN in login else b""
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.files = {}
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    return packed.getvalue()


def session(place, calls, *options):
    """Runs one command a request, approving whatever is asked, and gives each one's output as the model saw it."""
    toolchain = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    path = os.pathsep.join([f"{toolchain}/bin", str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {"HOME": str(place / "home"), "PATH": path}
    hook = json.dumps(f"echo '{APPROVAL}'")
    write(place, {"home/.local/share/rollbook/config.toml": f"[[hooks.PermissionRequest]]\ncommand = {hook}\n"})
    steps = [json.dumps({"cmd": command, "yield_time_ms": 30000, **more}) for command, more in calls]
    write(place, {"script": "".join(f"call exec_command {step}\n---\n" for step in steps) + "say Done.\n"})

    def rollbook(*arguments):
        command = [os.environ["ROLLBOOK"], *arguments]
        return subprocess.check_output(command, env=env, cwd=place / "project", stdin=subprocess.DEVNULL, text=True)

    rollbook("run", "--script", "../script", *options, "Build it.")
    sent = rollbook("context", "last", "--json")
    assert TOKEN not in sent
    return [item["output"] for item in json.loads(sent)["input"] if item.get("type") == "function_call_output"]


def check(place, fetch, build, login_file):
    """Fetching needs the login, which an approval or a setting gives. Building needs neither."""
    denied, approved, built, read = session(
        place, [(fetch, NETWORK), (fetch, ESCALATED), (build, {}), (f"cat ~/{login_file}", {})]
    )
    assert "exited with code 0" not in denied and "require_escalated" in denied, denied
    assert "exited with code 0" in approved, approved
    assert "exited with code 0" in built and "forty-two" in built, built
    assert "credentials" in read, read


def opened(login_file):
    return ["-c", f'credentials.readable_paths=["~/{login_file}"]', "-c", "sandbox_workspace_write.network_access=true"]


@pytest.mark.parametrize("by_setting", [False, True])
def test_npm(tmp_path, registry, by_setting):
    manifest = {"name": "answer", "version": "1.0.0"}
    package = tarball({"package/package.json": json.dumps(manifest), "package/index.js": "exports.it = 'forty-two'"})
    release = {**manifest, "dist": {"tarball": f"http://{registry.host}/answer.tgz"}}
    listing = {"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    registry.files["/answer"] = ("application/json", json.dumps(listing).encode())
    registry.files["/answer.tgz"] = ("application/octet-stream", package)
    settings = f"registry=http://{registry.host}/\n//{registry.host}/:_authToken={TOKEN}\naudit=false\nupdate-notifier=false\n"
    project = {"dependencies": {"answer": "1"}, "scripts": {"test": "node -p \"require('answer').it\""}}
    write(tmp_path, {"home/.npmrc": settings, "project/package.json": json.dumps(project)})
    if by_setting:
        [output] = session(tmp_path, [("npm install --cache .cache && npm test", {})], *opened(".npmrc"))
        assert "forty-two" in output, output
    else:
        check(tmp_path, "npm install --cache .cache", "npm test", ".npmrc")


@pytest.mark.parametrize("by_setting", [False, True])
def test_pip(tmp_path, registry, by_setting):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("answer.py", "it = 'forty-two'")
        archive.writestr("answer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1\n")
        archive.writestr("answer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("answer-1.dist-info/RECORD", "")
    name = "answer-1-py3-none-any.whl"
    registry.files["/simple/answer/"] = ("text/html", f'<!DOCTYPE html><a href="/{name}">{name}</a>'.encode())
    registry.files[f"/{name}"] = ("application/octet-stream", wheel.getvalue())
    settings = f"[global]\nindex-url = http://bob:{TOKEN}@{registry.host}/simple\ndisable-pip-version-check = true\n"
    write(tmp_path, {"home/.config/pip/pip.conf": settings, "project/main.py": "import answer; print(answer.it)"})
    fetch = "python -m pip install --target . answer"
    if by_setting:
        [output] = session(tmp_path, [(f"{fetch} && python main.py", {})], *opened(".config/pip"))
        assert "forty-two" in output, output
    else:
        check(tmp_path, fetch, "python main.py", ".config/pip/pip.conf")


@pytest.mark.parametrize("by_setting", [False, True])
def test_cargo(tmp_path, registry, by_setting):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    source = 'pub const IT: &str = "forty-two";'
    crate = tarball({"answer-1.0.0/Cargo.toml": manifest.format("answer"), "answer-1.0.0/src/lib.rs": source})
    entry = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    index = {"dl": f"http://{registry.host}/crates", "auth-required": True}
    registry.files["/config.json"] = ("application/json", json.dumps(index).encode())
    registry.files["/an/sw/answer"] = ("application/json", json.dumps(entry).encode())
    registry.files["/crates/answer/1.0.0/download"] = ("application/octet-stream", crate)
    settings = f'[registries.own]\nindex = "sparse+http://{registry.host}/"\ncredential-provider = "cargo:token"\n'
    dependency = '[dependencies]\nanswer = { version = "1", registry = "own" }\n'
    files = {
        "home/.cargo/config.toml": settings,
        "home/.cargo/credentials.toml": f'[registries.own]\ntoken = "{TOKEN}"\n',
        "project/Cargo.toml": manifest.format("app") + dependency,
        "project/src/main.rs": 'fn main() { println!("{}", answer::IT) }',
    }
    write(tmp_path, files)
    if by_setting:
        [output] = session(tmp_path, [("cargo run", {})], *opened(".cargo/credentials.toml"))
        assert "forty-two" in output, output
    else:
        check(tmp_path, "cargo fetch", "cargo run", ".cargo/credentials.toml")


def test_a_project_s_tests_start_a_server_and_reach_it(tmp_path):
    test = """import asyncio, http.server, socket, threading, urllib.request

def test_http():
    with http.server.HTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request).start()
        assert urllib.request.urlopen(f"http://localhost:{server.server_port}/").status == 200

def test_asyncio():
    async def main():
        server = await asyncio.start_server(lambda _, writer: writer.write(b"x"), "127.0.0.1")
        reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname())
        return await reader.read(1)
    assert asyncio.run(main()) == b"x"

def test_udp():
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.bind(("127.0.0.1", 0))
        own.sendto(b"x", own.getsockname())
        assert own.recv(1) == b"x"
"""
    write(tmp_path, {"project/test_servers.py": test})
    [output] = session(tmp_path, [("python -m pytest -q", {})])
    assert "3 passed" in output, output

"""Each test writes a small project, and runs pytest or vitest on it in a process of its own."""

import os
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from provider import Provider

HERE = Path(__file__).parent
KEY = "a-made-up-key-0123456789"


@dataclass
class Project:
    folder: Path
    provider: Provider

    def write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def recording(self, test: str, module: str = "test_shop") -> Path:
        return self.folder / "recordings" / module / f"{test}.rollbook.yaml"

    def run(self, command: list[str], status: int, is_set_up: bool, variables: dict[str, str]) -> str:
        """What `command` prints. If `is_set_up`, it has a key and the provider's URL, and otherwise neither."""
        env = {name: os.environ[name] for name in ("PATH", "ROLLBOOK_BINARY")}
        env |= {"HOME": str(self.folder), "NO_COLOR": "1", "COLUMNS": "200", "PYTHONPATH": str(HERE.parent)}
        env |= {"PYTHONPYCACHEPREFIX": os.environ["PYTHONPYCACHEPREFIX"]} if "PYTHONPYCACHEPREFIX" in os.environ else {}
        if is_set_up:
            env |= {"OPENAI_BASE_URL": f"{self.provider.url}/v1", "ANTHROPIC_BASE_URL": self.provider.url}
            env |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
        ran = subprocess.run(command, cwd=self.folder, env=env | variables, capture_output=True, text=True, check=False)
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    def pytest(self, *arguments: str, status: int = 0, is_set_up: bool = True, **variables: str) -> str:
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "rollbook.pytest_plugin", *arguments]
        return self.run(command, status, is_set_up, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables})


@pytest.fixture
def project(tmp_path: Path) -> Iterator[Project]:
    for agent in ("sdk_agent.py", "plain_agent.py"):
        shutil.copy(HERE / agent, tmp_path)
    with Provider() as provider:
        yield Project(tmp_path, provider)
        provider.shutdown()

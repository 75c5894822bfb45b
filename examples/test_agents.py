"""Each agent is recorded once, and then tested with no provider at all."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROLLBOOK = os.environ.get("ROLLBOOK", "rollbook")
QUESTION = "How many bolts and nuts are left?"
ANSWER = "There are 120 bolts and only 7 nuts.\n"
CONVERSATIONS = {"openai_agent.py": "input", "anthropic_agent.py": "messages"}


@dataclass
class Recording:
    agent: Path
    bundle: Path

    def rollbook(self, *arguments: str | Path, question: str | None = None) -> subprocess.CompletedProcess[str]:
        home = str(self.bundle.parent)
        env = {"PATH": os.environ["PATH"], "HOME": home, "ROLLBOOK_HOME": home}
        env |= {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy"}
        client = ["--", sys.executable, str(self.agent), question] if question else []
        command = [ROLLBOOK, *arguments, *client]
        return subprocess.run(command, env=env, check=False, capture_output=True, encoding="utf-8")


@pytest.fixture(scope="module", params=CONVERSATIONS)
def recording(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Recording:
    """A run of the agent against a scripted provider, which is gone before any test starts."""
    recording = Recording(HERE / request.param, tmp_path_factory.mktemp("store") / "stock.rollbook")
    serve = [ROLLBOOK, "serve", "--script", str(HERE / "stock.script")]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, encoding="utf-8") as provider:
        assert provider.stdout
        url = provider.stdout.readline().strip()
        ran = recording.rollbook("record", "--upstream", url, "-o", recording.bundle, question=QUESTION)
        provider.terminate()
    assert (ran.returncode, ran.stdout) == (0, ANSWER), ran.stderr
    return recording


def test_the_agent_still_sends_the_same_requests(recording: Recording) -> None:
    ran = recording.rollbook("replay", recording.bundle, question=QUESTION)
    assert (ran.returncode, ran.stdout) == (0, ANSWER), ran.stderr


def test_one_changed_word_fails_at_its_field(recording: Recording) -> None:
    ran = recording.rollbook("replay", recording.bundle, "--json", question=QUESTION.replace("left", "sold"))
    divergence = json.loads(ran.stdout)["divergence"]
    assert ran.returncode == 1
    assert (divergence["cause"], divergence["request"]) == ("user_input", 1)
    assert divergence["field"] == f"{CONVERSATIONS[recording.agent.name]}[0].content"
    assert "left" in divergence["recorded"] and "sold" in divergence["now"]


def test_the_recording_is_a_session_like_any_other(recording: Recording) -> None:
    stats = json.loads(recording.rollbook("stats", recording.bundle, "--json").stdout)
    assert (stats["turns"]["completed"], stats["tools"]) == (1, {"count_stock": 2})
    assert recording.rollbook("check", recording.bundle).returncode == 0

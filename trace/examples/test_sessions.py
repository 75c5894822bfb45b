import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROLLBOOK = os.environ.get("ROLLBOOK", "rollbook")
SESSIONS = sorted(HERE.glob("sessions/*"))
assert SESSIONS, "there is nothing in sessions/"


@pytest.mark.parametrize("session", SESSIONS, ids=lambda path: path.name)
def test_session_keeps_the_rules(session):
    command = [ROLLBOOK, "check", session, "--rules", HERE / "rules.toml"]
    ran = subprocess.run(command, check=False, capture_output=True, encoding="utf-8")
    assert ran.returncode == 0, ran.stdout + ran.stderr

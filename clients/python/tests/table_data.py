"""Sessions for the tests of the tables, and the totals that `stats` gives for them."""

import json
import os
import shutil
import subprocess
import uuid
from collections import Counter
from pathlib import Path

import pyarrow as pa

ROOT = Path(__file__).parents[3]
RULES = "[rules.no-shell]\neach = 'call'\nforbid = \"call.name == 'Bash'\"\n"


def write_runs(folder: Path) -> Path:
    """Real sessions of seven agents with their sub-agents, a resumed copy far from its original, and a bad file."""
    for scenario in (ROOT / "fixtures/agents").glob("*/sub-agent"):
        shutil.copytree(scenario, folder / scenario.parent.name)
    shutil.copytree(ROOT / "fixtures/agents/pi/tools", folder / "pi")
    shutil.copytree(ROOT / "fixtures/store", folder / "store")
    for name in ("tour.rollbook", "family.rollbook", "yaml/chat.rollbook.yaml"):
        shutil.copy(ROOT / "fixtures" / name, folder)
    [original] = (ROOT / "fixtures/agents/claude-code/two-turns").glob("*.jsonl")
    shutil.copy(original, folder)
    (folder / "z later").mkdir()
    shutil.copy(original, folder / "z later" / f"{uuid.UUID(int=1)}.jsonl")
    (folder / "broken.jsonl").write_text("This is not JSON.\n")
    return folder


def rollbook_json(*arguments: object) -> dict:
    command = [os.environ["ROLLBOOK_BINARY"], *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


def assert_totals(tables: dict[str, pa.Table], stats: dict) -> None:
    rows = {name: table.to_pylist() for name, table in tables.items()}
    assert len(rows["sessions"]) == stats["sessions"]
    assert Counter(turn["outcome"] for turn in rows["turns"]) == stats["turns"]
    counted = [it for it in rows["inferences"] if it["purpose"] in ("turn", "approval")]
    assert Counter(it["status"] for it in counted) == stats["inferences"]
    assert Counter(call["name"] for call in rows["calls"] if call["kind"] == "tool") == stats["tools"]
    for name in ("sessions", "inferences"):
        for kind in ("input", "cached_input", "output"):
            assert sum(row[f"{kind}_tokens"] or 0 for row in rows[name]) == stats["tokens"][kind]
        assert abs(sum(row["cost_usd"] or 0 for row in rows[name]) - stats["cost"]["usd"]) < 1e-6


def sorted_rows(table: pa.Table, place: str = "\0") -> list[str]:
    """The rows in any order, without the `place` that their files were in."""
    return sorted(repr(row).replace(place, "") for row in table.to_pylist())

from pathlib import Path

import pytest
from rollbook import Rollbook

from with_langgraph import answer

RULES = Path(__file__).parents[1] / "rules.toml"


@pytest.mark.rollbook
def test_refund(rollbook: Rollbook) -> None:
    assert answer("Please refund order a1.") == "I refunded $30."
    assert [call.status for call in rollbook.calls] == ["failed", "succeeded", "succeeded"]
    rollbook.check(RULES, deny="warnings")

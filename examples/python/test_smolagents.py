from pathlib import Path

import pytest
from rollbook import Rollbook

from with_smolagents import answer

RULES = Path(__file__).parents[1] / "rules.toml"


@pytest.mark.rollbook
def test_refund(rollbook: Rollbook) -> None:
    assert answer("Please refund order A1.") == "I refunded $30."
    assert [turn.answer for turn in rollbook.turns] == ["I refunded $30."]
    rollbook.check(RULES, deny="warnings")

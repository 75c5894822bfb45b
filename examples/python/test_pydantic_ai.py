from pathlib import Path

import pytest
from rollbook import Rollbook

from with_pydantic_ai import answer

RULES = Path(__file__).parents[1] / "rules.toml"


@pytest.mark.rollbook
def test_refund(rollbook: Rollbook) -> None:
    assert answer("Please refund order A1.").refunded == 30
    shape = """
        [rules.answer-has-its-shape]
        each = "turn"
        answer_schema = { required = ["refunded", "message"], properties.refunded.maximum = 30 }
    """
    rollbook.check(RULES, rules=shape, deny="warnings")

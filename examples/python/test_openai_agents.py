from pathlib import Path

import pytest
from rollbook import Rollbook

from with_openai_agents import answer

RULES = Path(__file__).parents[1] / "rules.toml"


@pytest.mark.rollbook
def test_refund(rollbook: Rollbook) -> None:
    assert answer("Please refund order a1.") == "I refunded $30."
    assert [(call.name, call.status) for call in rollbook.calls] == [
        ("transfer_to_billing", "succeeded"),
        ("find_order", "failed"),
        ("find_order", "succeeded"),
        ("refund", "succeeded"),
    ]
    handoff = """
        [rules.billing-takes-over]
        each = "turn"
        require = "turn.handoffs == ['Billing']"
    """
    rollbook.check(RULES, rules=handoff, deny="warnings")

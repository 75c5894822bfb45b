"""What the agents have in common: their instructions and their tools. Like the agents, it knows nothing of Rollbook."""

from pydantic import BaseModel

INSTRUCTIONS = "You handle refunds for a small shop."
TOTALS = {"A1": 30.0}


class Verdict(BaseModel):
    """What became of the customer's request."""

    refunded: float
    message: str


def find_order(order: str) -> dict[str, float]:
    """Finds an order.

    Args:
        order: The order's number, such as A1.
    """
    if order not in TOTALS:
        raise LookupError(f"there is no order {order}")
    return {"total": TOTALS[order]}


def refund(order: str, amount: float) -> dict[str, float]:
    """Pays money back.

    Args:
        order: The order's number.
        amount: How many dollars.
    """
    return {"refunded": min(amount, TOTALS[order])}

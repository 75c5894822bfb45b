"""Test an LLM agent offline. This package holds the `rollbook` command and its pytest plugin."""

from ._binary import find_binary
from ._run import Call, Rollbook, Tokens, Turn
from ._server import RollbookError

__all__ = ["Call", "Rollbook", "RollbookError", "Tokens", "Turn", "find_binary"]

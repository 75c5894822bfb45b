"""Finding the `rollbook` command that was installed with this package."""

import os
from importlib import metadata
from pathlib import Path

_NAME = "rollbook.exe" if os.name == "nt" else "rollbook"


def find_binary() -> Path:
    """The path of the command. The variable `ROLLBOOK_BINARY` names another one."""
    if chosen := os.environ.get("ROLLBOOK_BINARY"):
        return Path(chosen)
    # The installer's record has the place for every kind of install, and the environment need not be activated.
    for distribution in metadata.distributions(name="rollbook"):
        for file in distribution.files or []:
            if file.name == _NAME and (path := Path(str(file.locate())).resolve()).is_file():
                return path
    # `pip install --target` moves the scripts after it has written that record.
    beside = Path(__file__).parent.parent / "bin" / _NAME
    if beside.is_file():
        return beside
    raise FileNotFoundError("the rollbook command is not installed; install the package again, or set ROLLBOOK_BINARY")

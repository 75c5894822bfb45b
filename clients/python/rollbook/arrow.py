"""Sessions as Arrow tables. It needs the extra `rollbook[arrow]`."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("rollbook.arrow needs pyarrow: pip install pyarrow", name=error.name) from error

from ._command import ExportError, run
from ._run import as_list

__all__ = ["TABLES", "ExportError", "InputWarning", "read_tables"]

TABLES = ("sessions", "turns", "inferences", "calls", "findings")
_MAX_WARNINGS_SHOWN = 3


class InputWarning(UserWarning):
    """Some input was damaged or could not be read. The table `findings` has each case."""


def read_tables(
    *paths: str | os.PathLike[str],
    rules: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    content: bool = False,
    keep_secrets: bool = False,
    redact_patterns: Sequence[str] = (),
) -> dict[str, pa.Table]:
    """The tables of the sessions in these files and folders, by name, as `rollbook export --format parquet` has them.

    `rules` names TOML files whose findings are added. With `content`, the tables have prompts, answers, arguments and
    outputs. Secrets are replaced unless `keep_secrets`, and so are the matches of `redact_patterns`.

    Raises `ExportError` if a path is not there, a rule has a mistake, or no session could be read.
    """
    if not paths:
        raise TypeError("read_tables needs a file or folder of sessions")
    rule_files = [rules] if isinstance(rules, str | os.PathLike) else rules
    options = [f"--rules={os.fspath(file)}" for file in rule_files]
    options += [f"--redact-pattern={pattern}" for pattern in as_list(redact_patterns)]
    options += ["--content"] if content else []
    options += ["--keep-secrets"] if keep_secrets else []
    with tempfile.TemporaryDirectory(prefix="rollbook-") as folder:
        names = [os.path.expanduser(path) for path in paths]
        said = run("export", "--format=parquet", f"--output={folder}", *options, "--", *names)
        tables = {name: pq.read_table(Path(folder, f"{name}.parquet")) for name in TABLES}
    if said:
        more = ["The table `findings` has the rest."] if len(said) > _MAX_WARNINGS_SHOWN else []
        warnings.warn("\n".join(said[:_MAX_WARNINGS_SHOWN] + more), InputWarning, stacklevel=2)
    return tables

"""What the options of the Spark data source mean. It needs no Spark."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from . import _s3
from ._command import ExportError
from ._shares import Store
from .arrow import TABLES

_OPTIONS = (
    "table",
    "rules",
    "content",
    "keepSecrets",
    "redactPattern",
    "maxPartitionBytes",
    "minPartitions",
    "path",
    "paths",
)


@dataclass(frozen=True)
class Source:
    roots: list[str]
    #: Where they are, unless they are on a disk that every machine has.
    store: Store | None
    #: The table and how it is exported, in the words of `rollbook shares export`.
    job: dict[str, Any]
    max_bytes: int
    min_shares: int

    @classmethod
    def of(cls, given: Mapping[str, str], session_settings: Mapping[str, str], parallelism: int) -> Source:
        """`session_settings` are the S3A settings of the Spark session. Those among the options come before them."""
        options = {key.lower(): value for key, value in given.items()}
        known = {name.lower() for name in _OPTIONS}
        if unknown := [key for key in options if key not in known and not key.startswith(("fs.", "spark."))]:
            raise ExportError(f"`{unknown[0]}` is no option; there are {', '.join(_OPTIONS)} and fs.s3a.*")
        settings = {**session_settings, **_s3.settings_in(options)}
        table = options.get("table", "sessions").lower()
        if table not in TABLES:
            raise ExportError(f"`{table}` is no table; there are {', '.join(TABLES)}")
        paths = json.loads(options.get("paths", "[]")) + ([options["path"]] if options.get("path") else [])
        if not paths:
            raise ExportError("no path was given; give load() a folder of sessions, or an s3a:// URL")
        rules = [name.strip() for name in options.get("rules", "").split(",") if name.strip()]
        job = {
            "table": table,
            "rules": [(name, _text_of(name, settings)) for name in rules],
            "content": _flag(options, "content"),
            "keep_secrets": _flag(options, "keepSecrets"),
            "redact_patterns": options.get("redactpattern", "").splitlines(),
        }
        if job["keep_secrets"] and job["redact_patterns"]:
            raise ExportError("with keepSecrets nothing is redacted; leave out that option or redactPattern")
        max_bytes = _number(options, "maxPartitionBytes", 256 << 20)
        return cls(*_locate(paths, settings), job, max_bytes, _number(options, "minPartitions", parallelism))


def _locate(paths: list[str], settings: Mapping[str, str]) -> tuple[list[str], Store | None]:
    in_s3 = [path.startswith(_s3.SCHEMES) for path in paths]
    if not any(in_s3):
        return [_local_path(path) for path in paths], None
    if not all(in_s3):
        raise ExportError("some paths are in S3 and some are not; load each kind by itself")
    roots = [path.partition("://")[2].rstrip("/") for path in paths]
    buckets = {bucket: _s3.file_system(bucket, settings) for bucket in {root.partition("/")[0] for root in roots}}
    return roots, Store(paths[0].partition("://")[0] + "://", buckets)


def _local_path(path: str) -> str:
    if path.startswith("file:"):
        return unquote(urlsplit(path).path)
    if "://" in path:
        raise ExportError(f"{path} is neither local nor in S3; mount it on every machine, or copy it to S3")
    return os.path.abspath(os.path.expanduser(path))


def _text_of(name: str, settings: Mapping[str, str]) -> str:
    [path], store = _locate([name], settings)
    try:
        with store.holding(path).open_input_file(path) if store else Path(path).open("rb") as file:
            content: bytes = file.read()
        return content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ExportError(f"cannot read the rules in {name}: {error}") from None


def _flag(options: Mapping[str, str], name: str) -> bool:
    value = options.get(name.lower(), "false").lower()
    if value not in ("true", "false"):
        raise ExportError(f"the option {name} is `{value}`; give true or false")
    return value == "true"


def _number(options: Mapping[str, str], name: str, default: int) -> int:
    """A number, which may have a unit as Spark's sizes do."""
    value = options.get(name.lower(), str(default))
    parts = re.fullmatch(r"([1-9]\d*)([kmgt]?)b?", value.strip().lower())
    if not parts:
        raise ExportError(f"the option {name} is `{value}`; give a number above 0, or for a size one such as 128m")
    return int(parts[1]) << 10 * ["", "k", "m", "g", "t"].index(parts[2])

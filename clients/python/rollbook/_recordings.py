"""Where the recordings of a test suite are."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import pytest

ENDING = ".rollbook.yaml"
_FOLDER = "recordings"
#: File systems take 255 bytes.
_MAX_NAME_BYTES = 180


def folder_of(module: Path) -> Path:
    return module.parent / _FOLDER / module.stem


def path_of(item: pytest.Item) -> Path:
    """`DIR/recordings/MODULE/NAME.rollbook.yaml`. The name starts with the test's classes, and has its parameters."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    safe = re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]', "_", name).encode(errors="replace")[:_MAX_NAME_BYTES]
    stem = safe.decode(errors="ignore")
    if stem != name:
        # Two names may have become one.
        stem += "-" + hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return folder_of(item.path) / (stem + ENDING)


def targets(config: pytest.Config, arguments: list[str]) -> list[Path]:
    """The files and folders that pytest will collect."""
    here = config.invocation_params.dir
    named = [here / argument.partition("::")[0] for argument in arguments]
    if not named and here == config.rootpath:
        named = [path for pattern in config.getini("testpaths") for path in here.glob(os.path.relpath(pattern, here))]
    return [Path(os.path.abspath(path)) for path in named if os.path.exists(path)] or [here]


def _files_below(folder: Path, skipped: list[str]) -> Iterator[Path]:
    for place, folders, files in os.walk(folder):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        is_skipped = [*skipped, "__pycache__", *(["*"] if is_environment else [])]
        folders[:] = [name for name in folders if not any(fnmatch(name, pattern) for pattern in is_skipped)]
        yield from (Path(place, name) for name in files if name.endswith((".py", ENDING)))


def _mentions_rollbook(file: Path) -> bool:
    try:
        return file.name.endswith(ENDING) or b"rollbook" in file.read_bytes()
    except OSError:
        return False


def is_used(config: pytest.Config, places: list[Path]) -> bool:
    """Whether any of these tests may be marked. It must be known before one is imported, and may make a client."""
    for place in places:
        if folder_of(place).is_dir() or any(_mentions_rollbook(above / "conftest.py") for above in place.parents):
            return True
        files = _files_below(place, config.getini("norecursedirs")) if place.is_dir() else [place]
        if any(map(_mentions_rollbook, files)):
            return True
    return False


def unused(config: pytest.Config, used: set[Path], collected: set[Path]) -> list[Path]:
    """The recordings that no test uses. Those of a module that exists and was not `collected` cannot be judged."""
    found = set()
    for place in targets(config, config.args):
        for file in _files_below(place if place.is_dir() else folder_of(place), config.getini("norecursedirs")):
            if file.name.endswith(ENDING) and file.parent.parent.name == _FOLDER and file not in used:
                module = file.parents[2] / f"{file.parent.name}.py"
                if module in collected or not module.exists():
                    found.add(file)
    return sorted(found)

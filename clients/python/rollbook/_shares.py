"""Dividing files among tasks, and reading one task's share. The command decides; this module only moves bytes."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from ._command import ExportError, command_line, failure, run

#: How many requests to a store are under way at once, and how many more may wait.
_REQUESTS = 32
_WAITING = 4096
_BATCH_ROWS = 8192
#: Files are fetched in pieces of this size, since an archive may be larger than memory.
_PIECE_BYTES = 8 << 20
#: A store's answers about one object that asking again does not change.
_LASTING_ANSWERS = ("ACCESS_DENIED", "INVALID_OBJECT_STATE", "InvalidObjectState")
#: An object's key need not be possible as a path, or may be that of a folder too.
_BAD_PATH_ERRORS = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EINVAL)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class File(NamedTuple):
    #: The file or folder that the user named. In a store, it starts with the bucket.
    root: str
    #: The file's path below that folder, or nothing.
    name: str

    @property
    def path(self) -> str:
        return f"{self.root}/{self.name}" if self.name else self.root


@dataclass(frozen=True)
class Share:
    files: list[File] = field(default_factory=list)
    #: The prices of the machine that planned, so that every task uses the same.
    prices: str = ""


@dataclass(frozen=True)
class Store:
    """Files that the command cannot open by itself."""

    #: What stands before a bucket's name in a URL, such as `s3a://`.
    scheme: str
    #: The file system of each bucket.
    buckets: Mapping[str, fs.FileSystem]

    def holding(self, path: str) -> fs.FileSystem:
        return self.buckets[path.partition("/")[0]]

    def files_at(self, root: str) -> list[tuple[File, int]]:
        """Each file that is not empty, with its size."""
        system = self.holding(root)
        info = system.get_file_info(root)
        if info.type == fs.FileType.NotFound:
            raise ExportError(f"there is nothing at {self.scheme}{root}; check the path")
        found = [info] if info.is_file else system.get_file_info(fs.FileSelector(root, recursive=True))
        return sorted((File(root, it.path[len(root) + 1 :]), it.size) for it in found if it.is_file and it.size)


def plan(roots: Sequence[str], store: Store | None, max_bytes: int, min_shares: int) -> list[Share]:
    """Divides the files at `roots` into shares. Of most, only the start is read."""
    files = [file for root in roots for file in store.files_at(root)] if store else []
    arguments = [f"--max-bytes={max_bytes}", f"--min-shares={min_shares}", "--", *([] if store else roots)]
    with _talking_to("shares", "plan", *arguments) as (stdin, stdout):
        greeting = json.loads(stdout.readline())
        if store:
            _describe(files, store, greeting["prefix_bytes"], stdin, stdout)
        stdin.close()
        return [Share([File(**file) for file in json.loads(line)["files"]], greeting["prices"]) for line in stdout]


def read(share: Share, store: Store | None, job: Mapping[str, Any]) -> Iterator[pa.RecordBatch]:
    """The rows of one share. `job` has the table's name and the options of its export."""
    with _exported(share, store, job) as table:
        yield from table.iter_batches(_BATCH_ROWS)


def schema(job: Mapping[str, Any]) -> pa.Schema:
    """The table's schema. It also finds the mistakes in `job`, such as those of its rules."""
    with _exported(Share(), None, job) as table:
        return table.schema_arrow


@contextlib.contextmanager
def _talking_to(*arguments: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The command's input and output. If it fails, its own message is raised in place of the broken conversation."""
    with tempfile.TemporaryFile() as stderr:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command_line(*arguments), stdin=pipe, stdout=pipe, stderr=stderr)
        assert process.stdin and process.stdout
        try:
            yield process.stdin, process.stdout
        except (BrokenPipeError, json.JSONDecodeError):
            if process.wait() == 0:
                raise
        except BaseException:
            process.kill()
            raise
        finally:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
            process.stdout.close()
            process.wait()
        if process.returncode != 0:
            stderr.seek(0)
            raise failure(process.returncode, stderr.read())


def _describe(files: list[tuple[File, int]], store: Store, first: int, stdin: IO[bytes], stdout: IO[bytes]) -> None:
    """Gives the planner as much of the start of each file as it asks for."""
    turn = threading.Lock()

    def send(file: File, size: int, prefix: IO[bytes]) -> int | None:
        line = json.dumps({**file._asdict(), "size": size, "prefix_bytes": prefix.tell()})
        prefix.seek(0)
        with turn:
            stdin.write(line.encode() + b"\n")
            shutil.copyfileobj(prefix, stdin)
            stdin.flush()
            wanted: int | None = json.loads(stdout.readline())["prefix_bytes"]
        return wanted

    def describe(listed: tuple[File, int]) -> str | None:
        file, size = listed
        wanted: int | None = min(first, size)
        while wanted is not None:
            with tempfile.SpooledTemporaryFile(_PIECE_BYTES) as prefix:
                try:
                    _fetch_start(store, file, wanted, prefix)
                except (OSError, pa.ArrowInvalid) as error:
                    # The task that gets it meets the same error, and gives it a row.
                    reason = _lasting_reason(error)
                    send(file, 0, io.BytesIO())
                    return reason
                # It may have been replaced by a shorter one since it was listed.
                wanted = send(file, size if prefix.tell() == wanted else prefix.tell(), prefix)
        return None

    reasons = _on_threads(describe, files)
    if reasons and all(reasons):
        raise ExportError(f"no file could be read; check the credentials and what they permit: {reasons[0]}")


def _fetch_start(store: Store, file: File, length: int, out: IO[bytes]) -> None:
    with store.holding(file.path).open_input_file(file.path) as source:
        while (left := length - out.tell()) and (piece := source.read(min(left, _PIECE_BYTES))):
            out.write(piece)


@contextlib.contextmanager
def _exported(share: Share, store: Store | None, job: Mapping[str, Any]) -> Iterator[pq.ParquetFile]:
    # Spark empties its own folders even if this process is killed.
    scratch = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]
    with tempfile.TemporaryDirectory(prefix="rollbook-", dir=scratch if os.path.isdir(scratch) else None) as folder:
        files = (
            _copy(share.files, store, f"{folder}/files/") if store else {"files": [f._asdict() for f in share.files]}
        )
        whole_job = json.dumps({**job, **files, "prices": share.prices})
        for warning in run("shares", "export", f"--output={folder}", stdin=whole_job.encode()):
            print(f"rollbook: warning: {warning}", file=sys.stderr)
        shutil.rmtree(Path(folder, "files"), ignore_errors=True)
        with pq.ParquetFile(Path(folder, f"{job['table']}.parquet")) as table:
            yield table


def _copy(files: list[File], store: Store, folder: str) -> dict[str, Any]:
    """Copies `files` to their paths below `folder`, and returns the part of a job that says so."""

    def copy(file: File) -> str | None:
        if {"", ".", ".."} & set(file.path.split("/")):
            return "its key has an empty part, `.` or `..`; copy it to another key"
        target = Path(folder + file.path)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            source = store.holding(file.path).open_input_stream(file.path, compression=None)
            with source, target.open("wb") as out:
                shutil.copyfileobj(source, out, _PIECE_BYTES)
        except (OSError, pa.ArrowInvalid) as error:
            return _lasting_reason(error)
        return None

    by_path = {file.path: file for file in files}
    reasons = dict(zip(by_path, _on_threads(copy, list(by_path.values())), strict=True))
    copies = [(File(folder + file.root, file.name)._asdict(), reasons[path]) for path, file in by_path.items()]
    return {
        "files": [copy for copy, reason in copies if not reason],
        "missing": [(copy, reason) for copy, reason in copies if reason],
        "copied": (folder, store.scheme),
    }


def _lasting_reason(error: Exception) -> str:
    """Why one object cannot be read. An error that may pass is raised again, so that Spark retries the task."""
    if isinstance(error, FileNotFoundError):
        return "it was deleted after it was listed"
    if isinstance(error, OSError) and error.errno in _BAD_PATH_ERRORS:
        return f"its key cannot be a path here ({os.strerror(error.errno or 0)}); copy it to another key"
    if isinstance(error, pa.ArrowInvalid) or any(answer in str(error) for answer in _LASTING_ANSWERS):
        return str(error)
    raise error


def _on_threads(work: Callable[[_Item], _Result], items: list[_Item]) -> list[_Result]:
    with ThreadPoolExecutor(_REQUESTS) as threads:
        chunks = (items[start : start + _WAITING] for start in range(0, len(items), _WAITING))
        return [result for chunk in chunks for result in threads.map(work, chunk)]

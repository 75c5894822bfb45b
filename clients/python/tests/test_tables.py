"""The tables as Arrow, the guide's queries, and all of the Spark data source that needs no Spark."""

import random
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from pyarrow import fs
from rollbook import _s3, _shares, find_binary
from rollbook._source import Source
from rollbook.arrow import TABLES, ExportError, InputWarning, read_tables
from table_data import ROOT, RULES, assert_totals, rollbook_json, sorted_rows, write_runs

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.arrow.InputWarning")
GUIDE = (ROOT / "docs/guide/tables.md").read_text()


@pytest.fixture(autouse=True)
def runs(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ROLLBOOK_HOME", str(tmp_path / "home"))
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "rules.toml").write_text(RULES)
    return write_runs(tmp_path / "runs")


def blocks(language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def store_in(folder: Path) -> _shares.Store:
    """A folder whose files the command is not shown, as if `runs` in it were a bucket."""
    return _shares.Store("s3a://", {"runs": fs.SubTreeFileSystem(str(folder), fs.LocalFileSystem())})


def read_all(shares: list[_shares.Share], store: _shares.Store | None, table: str) -> pa.Table:
    return pa.Table.from_batches([batch for share in shares for batch in _shares.read(share, store, {"table": table})])


def test_the_arrow_tables_add_up_to_stats_and_say_what_was_not_read(runs: Path) -> None:
    with pytest.warns(InputWarning, match="broken.jsonl"):
        tables = read_tables(runs, rules="rules.toml")
    assert_totals(tables, rollbook_json("stats", runs))
    assert tables["calls"].schema.metadata[b"rollbook.schema_version"] == b"1"
    assert {"unreadable", "no-shell"} <= set(tables["findings"]["rule"].to_pylist())
    assert not any(tables["calls"]["arguments"].to_pylist())
    assert any(read_tables(runs / "pi", content=True)["calls"]["arguments"].to_pylist())


def test_a_mistake_raises_the_commands_own_message(runs: Path) -> None:
    with pytest.raises(ExportError, match="no/such/folder"):
        read_tables("no/such/folder")
    with pytest.raises(ExportError, match="no/such/folder"):
        _shares.plan(["no/such/folder"], None, 1, 1)
    with pytest.raises(ExportError, match=r"bad\.toml:1"):
        _shares.schema({"table": "calls", "rules": [("bad.toml", "[rules")]})


def test_the_guides_commands_and_queries_run_and_give_the_totals_of_stats(runs: Path) -> None:
    subprocess.run([find_binary(), *shlex.split(blocks("sh")[0].splitlines()[0])[1:]], check=True)
    totals, *others = (duckdb.sql(query).fetchall() for query in blocks("sql"))
    stats = rollbook_json("stats", runs)
    counts = [stats["sessions"], *(sum(stats[name].values()) for name in ("turns", "inferences", "tools"))]
    assert totals == [(*counts, stats["tokens"]["input"], stats["tokens"]["output"])]
    assert len(others) >= 4
    assert all(others)
    subprocess.run([sys.executable, "-c", blocks("python")[0]], check=True)


def test_shares_of_copied_files_give_the_rows_of_one_export(runs: Path) -> None:
    store = store_in(runs.parent)
    shares = _shares.plan(["runs"], store, 1, 1)
    assert len(shares) > 10
    whole = read_tables(runs)
    for table in ("inferences", "findings"):
        assert sorted_rows(read_all(shares, store, table), "s3a://") == sorted_rows(whole[table], f"{runs.parent}/")


@pytest.mark.parametrize(("kind", "size"), [("gztar", 100_000), ("zip", 100_000), ("tar", 65 << 20)])
def test_a_session_that_is_also_in_a_large_archive_counts_once(runs: Path, kind: str, size: int) -> None:
    backup = shutil.copytree(runs / "pi", runs.parent / "backup")
    (backup / "0.bin").write_bytes(random.Random(0).randbytes(size))
    (runs / "both").mkdir()
    shutil.move(runs / "pi", runs / "both")
    shutil.make_archive(str(runs / "both/backup"), kind, backup)
    for root, store in [("runs/both", store_in(runs.parent)), (str(runs / "both"), None)]:
        assert read_all(_shares.plan([root], store, 1, 1), store, "sessions").num_rows == 1


def test_planning_fetches_only_the_start_of_each_file(runs: Path) -> None:
    fetched: list[int] = []

    class Counting(pa.BufferReader):
        def read(self, count: int) -> bytes:
            fetched.append(count)
            return super().read(count)

    class CountingSystem:
        get_file_info = store_in(runs.parent).buckets["runs"].get_file_info

        def open_input_file(self, path: str) -> Counting:
            return Counting(Path(path).read_bytes())

    for path in runs.rglob("*.jsonl"):
        path.write_bytes(path.read_bytes() + b'{"type": "padding"}\n' * 50_000)
    _shares.plan(["runs"], _shares.Store("s3a://", {"runs": CountingSystem()}), 1, 1)
    assert 0 < sum(fetched) < sum(path.stat().st_size for path in runs.rglob("*.jsonl")) / 10


def test_an_object_that_is_gone_or_has_an_impossible_key_costs_only_itself(runs: Path) -> None:
    store = store_in(runs.parent)
    files = [_shares.File("runs", name) for name in ("tour.rollbook", "gone.jsonl", "../outside.jsonl")]
    rows = read_all([_shares.Share(files)], store, "findings").to_pylist()
    unread = {row["file"]: row["message"] for row in rows if row["rule"] == "unreadable"}
    assert unread.keys() == {"s3a://runs/gone.jsonl", "s3a://runs/../outside.jsonl"}
    assert unread["s3a://runs/gone.jsonl"] == "cannot read s3a://runs/gone.jsonl: it was deleted after it was listed"
    assert read_all([_shares.Share(files)], store, "sessions").num_rows == 1


def test_tasks_use_the_prices_of_the_machine_that_planned_and_none_of_its_other_settings(runs: Path) -> None:
    config = runs.parent / "home/config.toml"
    config.parent.mkdir()
    config.write_text('model = "private"\n[prices."*"]\ninput = 1000\noutput = 1000\n')
    expected = rollbook_json("stats", runs / "pi")["cost"]["usd"]
    shares = _shares.plan([str(runs / "pi")], None, 1, 1)
    config.unlink()
    assert "private" not in shares[0].prices
    assert read_all(shares, None, "sessions")["cost_usd"].to_pylist() == [expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "call"}, f"`call` is no table; there are {', '.join(TABLES)}"),
        ({"tabel": "calls"}, "`tabel` is no option"),
        ({"content": "yes"}, "give true or false"),
        ({"maxPartitionBytes": "0"}, "give a number above 0"),
        ({"rules": "none.toml"}, "cannot read the rules in none.toml"),
        ({"path": ""}, "no path was given"),
        ({"path": "hdfs://cluster/runs"}, "neither local nor in S3"),
        ({"paths": '["s3a://evals/runs"]'}, "some paths are in S3 and some are not"),
    ],
)
def test_a_bad_option_is_named(options: dict[str, str], message: str) -> None:
    with pytest.raises(ExportError, match=re.escape(message)):
        Source.of({"path": "runs", **options}, {}, 1)


def test_options_are_read_as_spark_writes_them(runs: Path) -> None:
    source = Source.of({"paths": f'["runs", "file://{runs}/z%20later"]', "maxpartitionbytes": "64MB"}, {}, 3)
    assert (source.roots, source.max_bytes, source.min_shares) == ([str(runs), f"{runs}/z later"], 64 << 20, 3)


def test_s3a_settings_become_those_of_the_client_and_a_buckets_own_come_first() -> None:
    settings = _s3.settings_in(
        {
            "spark.hadoop.fs.s3a.endpoint": "127.0.0.1:9000",
            "fs.s3a.connection.ssl.enabled": "false",
            "fs.s3a.access.key": "dummy",
            "fs.s3a.secret.key": "also-dummy",
            "fs.s3a.bucket.open.endpoint": "https://127.0.0.1:9001/",
            "fs.s3a.bucket.open.aws.credentials.provider": "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider",
        }
    )
    keys = {"access_key": "dummy", "secret_key": "also-dummy"}
    usual = {"endpoint_override": "127.0.0.1:9000", "scheme": "http", "region": "us-east-1"}
    assert _s3.arguments_for("evals", settings) == usual | keys
    own = {"endpoint_override": "127.0.0.1:9001", "scheme": "https", "anonymous": True}
    assert _s3.arguments_for("open", settings) == usual | own

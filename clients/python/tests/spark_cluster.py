"""The Spark data source on two executor processes and an S3 server. `.ci/slow spark` runs it, in a network of its own.

The file is not named as tests are, so that `.ci/clients` passes it over.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pytest
import rollbook.spark
from pyarrow import fs
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from rollbook.arrow import TABLES, read_tables
from table_data import RULES, assert_totals, rollbook_json, sorted_rows, write_runs

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.arrow.InputWarning")
ENDPOINT = "127.0.0.1:8333"
KEY = "dummy-key"
SECRET = "dummy-secret"
URL = "s3a://evals/runs"


def wait_until(what: str, holds: Callable[[], object]) -> None:
    """The bound is only there so that a failure does not hang."""
    for _ in range(1200):
        if holds():
            return
        time.sleep(0.5)
    pytest.fail(f"gave up waiting until {what}")


@pytest.fixture(scope="module")
def runs(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        variables = {"HOME": home, "ROLLBOOK_HOME": home / "store", "AWS_EC2_METADATA_DISABLED": "true"}
        variables |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13", "PYSPARK_PYTHON": sys.executable}
        for name, value in variables.items():
            patch.setenv(name, str(value))
        (home / "rules.toml").write_text(RULES)
        yield write_runs(home / "runs")


@pytest.fixture(scope="module")
def bucket(runs: Path) -> Iterator[None]:
    """An S3 server that checks keys, with `runs` and the rules in the bucket `evals`."""
    folder = runs.parent / "server"
    folder.mkdir()
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [os.environ["WEED"], "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=16", "-s3", "-s3.port=8333", "-s3.config=s3.json"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            client = {"endpoint_override": ENDPOINT, "scheme": "http", "region": "us-east-1"}
            s3 = fs.S3FileSystem(access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **client)

            def takes_a_file() -> bool:
                assert server.poll() is None, (folder / "log").read_text()
                try:
                    s3.create_dir("evals")
                    fs.copy_files(str(runs.parent / "rules.toml"), "evals/rules.toml", destination_filesystem=s3)
                except OSError:
                    return False
                return True

            wait_until("the S3 server takes a file", takes_a_file)
            fs.copy_files(str(runs), "evals/runs", destination_filesystem=s3)
            yield
        finally:
            server.kill()


@pytest.fixture(scope="module")
def spark(runs: Path, bucket: None) -> Iterator[SparkSession]:
    quick_start = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": quick_start,
        "spark.executor.extraJavaOptions": quick_start,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(runs.parent / "spark"),
        "spark.hadoop.fs.s3a.endpoint": f"http://{ENDPOINT}",
        "spark.hadoop.fs.s3a.path.style.access": "true",
        "spark.hadoop.fs.s3a.access.key": KEY,
        "spark.hadoop.fs.s3a.secret.key": SECRET,
    }
    with SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate() as session:
        tracker = session.sparkContext._jsc.sc().statusTracker()
        wait_until("two executors have joined the driver", lambda: len(tracker.getExecutorInfos()) == 3)
        rollbook.spark.register(session)
        yield session


def load(spark: SparkSession, table: str, path: str | list[str] = URL, **options: object) -> DataFrame:
    return spark.read.format("rollbook").option("table", table).options(**options).load(path)


def collected(frame: DataFrame) -> pa.Table:
    return pa.Table.from_pylist([row.asDict() for row in frame.drop("started_at", "ended_at").collect()])


def expected(table: pa.Table) -> pa.Table:
    return table.select([name for name in table.column_names if name not in ("started_at", "ended_at")])


def test_the_tables_from_s3_are_those_of_one_export_and_add_up_to_stats(spark: SparkSession, runs: Path) -> None:
    tables = {name: collected(load(spark, name, rules="s3a://evals/rules.toml", minPartitions=4)) for name in TABLES}
    assert_totals(tables, rollbook_json("stats", runs))
    whole = read_tables(runs, rules=runs.parent / "rules.toml")
    for name in TABLES:
        assert sorted_rows(tables[name], URL) == sorted_rows(expected(whole[name]), str(runs))
    assert {"unreadable", "no-shell"} <= set(tables["findings"]["rule"].to_pylist())


def test_several_local_folders_are_read_as_one_with_their_times(spark: SparkSession, runs: Path) -> None:
    paths = [str(path) for path in sorted(runs.iterdir())]
    frame = load(spark, "turns", paths, minPartitions=3).selectExpr("turn_id", "unix_micros(started_at) AS time")
    whole = read_tables(runs)["turns"]
    times = whole["started_at"].cast(pa.int64()).to_pylist()
    assert sorted(map(tuple, frame.collect())) == sorted(zip(whole["turn_id"].to_pylist(), times, strict=True))


def test_a_wrong_key_among_the_options_is_an_error_and_not_an_empty_table(spark: SparkSession) -> None:
    with pytest.raises(Exception, match=r"ACCESS_DENIED|SIGNATURE"):
        load(spark, "calls", **{"fs.s3a.secret.key": "another-dummy"}).count()


def test_the_totals_are_the_same_when_an_executor_is_killed_midway(spark: SparkSession, runs: Path) -> None:
    killed = str(runs.parent / "killed")

    def executor_of(process: int) -> int:
        while b"CoarseGrainedExecutorBackend" not in Path(f"/proc/{process}/cmdline").read_bytes():
            process = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
        return process

    def kill_after_a_row(rows: Iterator[tuple]) -> Iterator[tuple]:
        task = TaskContext.get()
        executor = executor_of(os.getpid())
        for row in rows:
            yield executor, row.asDict()
            # Other tasks have finished by then, and this one has delivered a part of its rows.
            if task.partitionId() >= 2 and not os.path.exists(killed):
                Path(killed).write_text(str(executor))
                os.kill(executor, signal.SIGKILL)

    frame = load(spark, "inferences", minPartitions=6).drop("started_at", "ended_at")
    # The shuffle loses what the executor had finished, too.
    rows = frame.rdd.mapPartitions(kill_after_a_row).partitionBy(2).collect()
    assert {executor for executor, _ in rows} - {int(Path(killed).read_text())}
    whole = read_tables(runs)
    table = pa.Table.from_pylist([row for _, row in rows])
    assert_totals(whole | {"inferences": table}, rollbook_json("stats", runs))
    assert sorted_rows(table) == sorted_rows(expected(whole["inferences"]))

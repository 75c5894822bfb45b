"""A Spark data source for Rollbook's tables. It needs the extra `rollbook[spark]` on the driver and the executors.

rollbook.spark.register(spark)
spark.read.format("rollbook").option("table", "calls").load("s3a://evals/nightly")
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import ClassVar

try:
    import pyarrow as pa
    from pyspark.sql import SparkSession
    from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType
except ModuleNotFoundError as error:
    message = "rollbook.spark needs pyspark 4 and pyarrow: pip install 'pyspark>=4' pyarrow"
    raise ModuleNotFoundError(message, name=error.name) from error

from . import _s3, _shares
from ._command import ExportError
from ._source import Source

__all__ = ["register"]

#: Executors may not have started when the source is registered, so their number says too little.
_MIN_PARTITIONS = 8


def register(spark: SparkSession) -> None:
    """Makes the format `rollbook` known to `spark`, with the S3A settings that it has now."""
    settings: dict[str, str] = {}
    cores = 0
    # A session of Spark Connect has no context.
    if (context := getattr(spark, "_sc", None)) is not None:
        hadoop = context._jsc.hadoopConfiguration().getPropsWithPrefix(_s3.PREFIX)
        settings = _s3.settings_in({_s3.PREFIX + key: value for key, value in hadoop.items()})
        cores = context.defaultParallelism
    # As in Spark, `spark.hadoop.*` only starts Hadoop's configuration, and the session's own `fs.*` overrides it.
    own = spark.conf.getAll
    settings = _s3.settings_in(own) | settings | _s3.settings_in({k: v for k, v in own.items() if k.startswith("fs.")})

    # A data source runs in a process that has no session. A class that is defined here is sent there with its values.
    class RollbookDataSource(_DataSource):
        session_settings = settings
        parallelism = max(cores, _MIN_PARTITIONS)

    spark.dataSource.register(RollbookDataSource)


class _DataSource(DataSource):
    session_settings: ClassVar[Mapping[str, str]]
    parallelism: ClassVar[int]

    @classmethod
    def name(cls) -> str:
        return "rollbook"

    @cached_property
    def source(self) -> Source:
        return Source.of(self.options, self.session_settings, self.parallelism)

    def schema(self) -> StructType:
        return from_arrow_schema(_shares.schema(self.source.job))

    def reader(self, schema: StructType) -> DataSourceReader:
        columns = _shares.schema(self.source.job).names
        if unknown := [name for name in schema.fieldNames() if name not in columns]:
            raise ExportError(f"the table {self.source.job['table']} has no column `{unknown[0]}`; leave out schema()")
        return _Reader(self.source, schema.fieldNames())


class _Reader(DataSourceReader):
    def __init__(self, source: Source, columns: list[str]) -> None:
        self.source = source
        self.columns = columns

    def partitions(self) -> list[InputPartition]:
        source = self.source
        shares = _shares.plan(source.roots, source.store, source.max_bytes, source.min_shares)
        if not shares:
            raise ExportError(f"there is no file in {', '.join(source.roots)}; check the path")
        return [InputPartition(share) for share in shares]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        for batch in _shares.read(partition.value, self.source.store, self.source.job):
            yield batch.select(self.columns)

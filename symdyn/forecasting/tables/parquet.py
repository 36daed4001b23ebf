"""Parquet files, read in memory that depends on neither their length nor their row groups."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from symdyn.forecasting.tables.source import Batch, TableSource, count_batch_rows

STRIP_COLUMNS = 64
LARGE_ROW_GROUP = 128 << 20
_USUAL_LIST_LENGTH = 2048


def open_parquet(path: Path) -> TableSource:
    schema = pq.read_schema(path)
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = [n for n in schema.names if not (n in index and n.startswith("__index_level_"))]

    def batches(positions: list[int]) -> Iterator[Batch]:
        chosen = [names[i] for i in positions]
        nested = any(pa.types.is_nested(schema.field(name).type) for name in chosen)
        size = count_batch_rows(len(chosen) + _USUAL_LIST_LENGTH * nested)
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
            for group in range(file.num_row_groups):
                large = file.metadata.row_group(group).total_byte_size > LARGE_ROW_GROUP
                read = _read_in_strips if large and len(chosen) > STRIP_COLUMNS else _read_at_once
                for batch in read(file, group, chosen, size):
                    yield Batch([batch[name] for name in chosen])

    return TableSource(str(path), names, batches, index=index)


def _read_at_once(
    file: pq.ParquetFile, group: int, names: list[str], size: int
) -> Iterator[dict[str, pa.Array]]:
    for batch in file.iter_batches(size, [group], names, use_threads=False):
        yield dict(zip(batch.schema.names, batch.columns, strict=True))


def _read_in_strips(
    file: pq.ParquetFile, group: int, names: list[str], size: int
) -> Iterator[dict[str, pa.Array]]:
    """Decoding takes about 3 MB a column, so a few columns at a time go through temporary files."""
    distinct, whole = list(dict.fromkeys(names)), file.schema_arrow
    with ExitStack() as stack:
        strips = []
        for start in range(0, len(distinct), STRIP_COLUMNS):
            strip = distinct[start : start + STRIP_COLUMNS]
            spill = stack.enter_context(tempfile.TemporaryFile())
            schema = pa.schema([whole.field(name) for name in strip])
            with pa.ipc.new_stream(spill, schema) as writer:
                for columns in _read_at_once(file, group, strip, size):
                    writer.write_batch(pa.record_batch(columns, schema))
            spill.seek(0)
            strips.append(pa.ipc.open_stream(spill))
        for parts in zip(*strips, strict=True):
            yield {name: part[name] for part in parts for name in part.schema.names}

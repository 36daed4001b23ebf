"""Peak memory of a forecast from Parquet with 512 features, at 200,000 rows and ten times that.

Usage: python benchmarks/forecast_memory.py. Needs Linux, and 6 GB in the temporary folder.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FEATURES, ROW_GROUP = 512, 200_000
CHILD = """
import sys, time
from symdyn import forecast
forecast(sys.argv[1], "y", "group", lr=1e-4, steps=[10**6])
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(int(peak.split()[1]) * 1024, time.process_time())
"""


def write(path: Path, row_groups: int) -> None:
    """With the writer's default pages, dictionaries and compression."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((FEATURES, ROW_GROUP), dtype=np.float32)
    columns = {f"x{i}": column for i, column in enumerate(x)}
    table = pa.table(columns | {"y": x[0] > 0, "group": rng.choice(["a", "b"], ROW_GROUP)})
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(row_groups):
            writer.write_table(table)


def main() -> None:
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.parquet"
        for row_groups in (1, 10):
            write(path, row_groups)
            output = subprocess.check_output([sys.executable, "-c", CHILD, path], text=True)
            peak, seconds = map(float, output.split())
            peaks.append(peak)
            print(f"{row_groups * ROW_GROUP:,} rows: {peak / 1e9:.2f} GB, {seconds:.1f} s of CPU")
    print(f"ten times the rows take {peaks[1] / peaks[0]:.2f} times the memory")


if __name__ == "__main__":
    main()

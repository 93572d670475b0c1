"""The inputs, all made from TPC-H lineitem. Each is made once, when it is first asked for."""

import gzip
import shutil
import subprocess
import sys
import tempfile
from functools import wraps
from itertools import islice
from pathlib import Path

import duckdb
import fastavro
import pyarrow.parquet as pq

FOLDER = Path(tempfile.gettempdir(), "beamload-benchmarks")
SCHEMA = (
    "l_orderkey:INT64,l_partkey:INT64,l_suppkey:INT64,l_linenumber:INT64,l_quantity:INT64,"
    "l_extendedprice:NUMERIC,l_discount:NUMERIC,l_tax:NUMERIC,l_returnflag:STRING,"
    "l_linestatus:STRING,l_shipdate:DATE,l_commitdate:DATE,l_receiptdate:DATE,"
    "l_shipinstruct:STRING,l_shipmode:STRING,l_comment:STRING"
)
duckdb.execute("SET enable_progress_bar = false")
COLUMNS = dict(column.split(":") for column in SCHEMA.split(","))
_AVRO_TYPES = {
    "INT64": "long",
    "STRING": "string",
    "DATE": {"type": "int", "logicalType": "date"},
    "NUMERIC": {"type": "bytes", "logicalType": "decimal", "precision": 15, "scale": 2},
}


def made(name):
    def decorate(make):
        @wraps(make)
        def path(data):
            target = data.folder / name
            if not target.exists():
                make(data, partial := data.folder / f"partial-{name}")
                partial.rename(target)
            return target

        return property(path)

    return decorate


class Data:
    def __init__(self, folder, scale):
        self.folder, self.scale = Path(folder, f"scale-{scale:g}"), scale
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def tenth(self):
        return Data(self.folder.parent, self.scale / 10)

    @made("lineitem.csv")
    def csv(self, path):
        program = Path(sys.executable).with_name("tpchgen-cli")
        with path.open("wb") as file:
            command = [program, "csv", f"-s{self.scale}", "--tables=lineitem", "--stdout"]
            subprocess.run(command, stdout=file, check=True)

    @made("lineitem.csv.gz")
    def gzip(self, path):
        with self.csv.open("rb") as plain, gzip.open(path, "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)

    @made("lineitem.jsonl")
    def json_lines(self, path):
        self._copy(path, "FORMAT json")

    @made("lineitem.json")
    def json_array(self, path):
        self._copy(path, "FORMAT json, ARRAY true")

    @made("lineitem.parquet")
    def parquet(self, path):
        self._copy(path, "FORMAT parquet")

    @made("lineitem.avro")
    def avro(self, path):
        fields = [{"name": name, "type": _AVRO_TYPES[kind]} for name, kind in COLUMNS.items()]
        rows = (row for b in pq.ParquetFile(self.parquet).iter_batches() for row in b.to_pylist())
        with path.open("wb") as file:
            schema = {"type": "record", "name": "item", "fields": fields}
            fastavro.writer(file, schema, rows, codec="snappy")

    @made("bad.csv")
    def bad_rows(self, path):
        """A bad row after every thousandth: by turns a wrong value and an extra field."""

        def spoil(number, line):
            return line + (b"x" + line if number % 2000 else line[:-1] + b",x\n")

        self._edit(path, 1000, spoil)

    @made("newlines.csv")
    def quoted_newlines(self, path):
        self._edit(path, 10, lambda _, line: line[:-3] + b'\n"\n')

    @made("small-files")
    def small_files(self, path):
        path.mkdir(exist_ok=True)
        with self.csv.open("rb") as file:
            count = sum(1 for _ in file) - 1
            file.seek(0)
            header = next(file)
            for number in range(10_000):
                lines = islice(file, count * (number + 1) // 10_000 - count * number // 10_000)
                (path / f"{number:05}.csv").write_bytes(b"".join([header, *lines]))

    @made("thousand-files")
    def thousand_files(self, path):
        path.mkdir(exist_ok=True)
        for file in sorted(self.small_files.iterdir())[:1000]:
            shutil.copy(file, path)

    @made("wide.csv")
    def wide(self, path):
        """1,008 columns: 63 rows side by side."""
        with self.csv.open("rb") as file, path.open("wb") as wide:
            names = next(file).strip().split(b",")
            more = [b"%s_%d" % (name, copy) for copy in range(1, 63) for name in names]
            wide.write(b",".join(names + more) + b"\n")
            while len(lines := list(islice(file, 63))) == 63:
                wide.write(b",".join(line.rstrip(b"\n") for line in lines) + b"\n")

    @made("ten.csv")
    def ten_rows(self, path):
        with self.csv.open("rb") as file:
            path.write_bytes(b"".join(islice(file, 11)))

    @made("old.duckdb")
    def old_table(self, path):
        """The table of the ten rows, with a ledger of 100 other loads of 10,000 files each."""
        program = Path(sys.executable).with_name("beamload")
        command = [program, "load", self.ten_rows, "--to", path]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        with duckdb.connect(path) as database:
            database.execute("""
                CREATE OR REPLACE TABLE _beamload_loads AS
                SELECT loads.* REPLACE (
                    1 + n // 10000 AS sequence,
                    'load-' || n // 10000 AS load_id,
                    n < 10000 AS fresh,
                    printf('gs://bucket/orders/day=%04d/part-%07d.csv', n // 10000, n) AS file_uri,
                    printf('crc32c:%08x', n) AS file_checksum
                )
                FROM _beamload_loads AS loads, range(1000000) AS files(n)
            """)

    def _copy(self, path, settings):
        types = {name: "DECIMAL(15,2)" for name, kind in COLUMNS.items() if kind == "NUMERIC"}
        query = f"COPY (FROM read_csv($source, types = $types)) TO $path ({settings})"
        duckdb.execute(query, {"source": str(self.csv), "types": types, "path": str(path)})

    def _edit(self, path, every, change):
        with self.csv.open("rb") as file, path.open("wb") as edited:
            for number, line in enumerate(file):
                edited.write(change(number, line) if number and not number % every else line)

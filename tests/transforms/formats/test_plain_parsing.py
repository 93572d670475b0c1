"""Parsing CSV and JSON straight into types must give what parsing it as text gives."""

import random

import duckdb
import pyarrow as pa
import pytest

from beamload.transforms import LoadError
from beamload.transforms.formats import text
from beamload.transforms.formats.blocks import Block
from beamload.transforms.formats.csv import parser, profile
from beamload.transforms.formats.csv.dialect import Dialect
from beamload.transforms.formats.json import values
from beamload.transforms.formats.plain_values import plain_values
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.origins import Origins
from tests.support import load_steps, write

NUMBERS = ["0", "7", "-12", "1000000", "", '"5"', str(2**63 - 1), str(2**53 + 1)]
ODD_NUMBERS = ["007", "-0", " 7", "7\t", "+7", "0xF4240", '"0XFFFFFFFFFFF"', "1e2", "1.5", '""']
ODD_NUMBERS += [str(-(2**63)), str(2**63), "NaN", "n/a"]
DATES = ["2024-02-29", "0001-01-01", "", '"9999-12-31"']
ODD_DATES = ["0000-01-01", "2023-02-29", " 2024-01-01", "2024-1-1", "2024-01-01 10:00:00"]
TEXTS = ["tea", "", '""', '"a,""b"""', '"two\nlines"', "é", "0x", " "]
DIALECT = Dialect(",", '"', keys=("n", "m", "day", "text"))
TYPES = {"n": pa.int64(), "m": pa.int64(), "day": pa.date32()}


def records(chance, count, odd_share):
    def field(plain, odd):
        return chance.choice(odd if chance.random() < odd_share else plain)

    end = chance.choice(["\n", "\r\n", "\r"])
    pools = [(NUMBERS, ODD_NUMBERS), (NUMBERS[:5], ODD_NUMBERS), (DATES, ODD_DATES)]
    for _ in range(count):
        yield ",".join([*(field(*pool) for pool in pools), chance.choice(TEXTS)]) + end


def test_a_proven_block_gives_back_its_very_text():
    chance = random.Random(1)
    proven = []
    for number in range(1500):
        odd_share = 0.1 if number % 5 else 0
        lines = [record.encode() for record in records(chance, 3, odd_share)]
        block = Block.of(pa.array(lines), Origins.run("f", 1, len(lines)))
        typed = parser.parse_if_plain(block, DIALECT, ReadOptions(), TYPES)
        assert typed or odd_share, lines
        if typed:
            texts = parser.parse(block, DIALECT, ReadOptions(), {})
            assert [column.cast(pa.string()) for column in typed] == texts, lines
            assert "0000-01-01" not in texts[2].to_pylist()
        proven.append(bool(typed))
    assert 0.3 < sum(proven) / len(proven) < 0.8


@pytest.mark.parametrize("seed", range(8))
def test_a_load_is_the_same_with_and_without_guessing(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(text, "_READ_SIZE", 2000)
    monkeypatch.setattr(profile, "_SEED_ROWS", 5)
    content = "n,m,day,text\n" + "".join(records(random.Random(seed), 400, 0.002))
    source = write(tmp_path / "a.csv", content)
    options = {"max_bad_records": 100, "split_size": 5000}
    if seed % 2:
        options["schema"] = "n:INT64,m:NUMERIC,day:DATE,text:STRING"

    def loaded(name):
        report = load_steps(source, str(tmp_path / name), **options)
        with duckdb.connect(tmp_path / name) as database:
            table = database.table("t").to_arrow_table()
        # As text, since NaN does not equal itself.
        return table.schema, repr(table.to_pylist()), report.rows_rejected

    guessed = loaded("guessed.duckdb")
    monkeypatch.setattr(profile, "_MOST_MISSES", 0)
    assert guessed == loaded("text.duckdb")


@pytest.mark.parametrize(
    ("kind", "plain", "odd"), [(pa.int64(), NUMBERS, ODD_NUMBERS), (pa.date32(), DATES, ODD_DATES)]
)
def test_proven_values_give_back_their_very_texts(kind, plain, odd):
    chance = random.Random(1)
    plain, odd = ([text.strip('"') for text in pool if text] for pool in (plain, odd))
    for number in range(500):
        texts = chance.choices(plain + odd * (number % 2), k=3)
        proven = plain_values(pa.array(texts), kind)
        assert proven or not set(texts) <= set(plain), texts
        assert not proven or proven.cast(pa.string()).to_pylist() == texts
        assert not proven or "0000-01-01" not in texts


@pytest.mark.parametrize("seed", range(12))
def test_json_is_the_same_with_and_without_the_proof(read, monkeypatch, seed):
    chance = random.Random(seed)
    numbers = ["0", "7", "-12", "1000000", "null", '{"$numberLong": "5"}']
    odd_numbers = ["-0", "1e2", "1.0", '"7"', str(2**53 + 1), str(2**63), str(-(2**63)), "NaN"]
    odd_numbers += ['{"$numberLong": "007"}', '{"$numberInt": "0xF4240"}', '{"$numberInt": ""}']
    days = ['"2024-02-29"', '"0001-01-01"', "null", '"2024\\u002d01-01"', '{"$date": "2024-01-01"}']
    odd_days = [*(f'"{day}"' for day in ODD_DATES), '""', "20240101", '{"$date": 0}']
    pools = [(numbers, odd_numbers)] * 4 + [(days, odd_days)] * 3

    def member(place, plain, odd):
        return f'"k{place}": {chance.choice(odd if chance.random() < 0.004 else plain)}'

    rows = (", ".join(member(place, *pool) for place, pool in enumerate(pools)) for _ in range(300))
    content = "".join(f"{{{row}}}\n" for row in rows)
    schema = "k0:INT64,k1:NUMERIC,k2:FLOAT64,k4:DATE,k5:DATETIME" if seed % 2 else None

    def outcome():
        found = read(content, "a.jsonl", schema=schema, split_size=9000)
        return found.types, repr(found.rows), found.rejects

    proven = outcome()
    monkeypatch.setattr(values, "plain_values", lambda *_: None)
    assert proven == outcome()


def test_many_columns_of_text_reserve_no_block_each(read, monkeypatch):
    monkeypatch.setattr(parser, "_MOST_RESERVED", 0)
    rows = [
        tuple(f"v{row}x{place}" if row != place else None for place in range(40))
        for row in range(9)
    ]
    lines = [
        [f"c{place}" for place in range(40)],
        *([value or "" for value in row] for row in rows),
    ]
    assert read("".join(",".join(line) + "\n" for line in lines)).rows == rows


@pytest.mark.parametrize("split_size", [None, 3000])
def test_running_out_of_memory_is_a_plain_error_and_no_fault_of_the_file(
    tmp_path, monkeypatch, split_size
):
    def refuse(*_):
        raise pa.ArrowMemoryError("malloc of size 8388608 failed")

    monkeypatch.setattr(parser, "_parsed", refuse)
    source = write(tmp_path / "a.csv", "n,m\n" + "1,2\n" * 2000)
    with pytest.raises(LoadError, match="ran out of memory"):
        load_steps(source, str(tmp_path / "w.duckdb"), if_bad_file="skip", split_size=split_size)

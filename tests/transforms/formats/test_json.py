import gzip
import json
import math
import random
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from beamload.transforms import LoadError
from beamload.transforms.formats.blocks import Block
from beamload.transforms.formats.json import tree, values
from beamload.transforms.formats.json.documents import document_blocks
from beamload.transforms.formats.json.records import sort_records
from beamload.transforms.records.origins import Origins
from beamload.transforms.values.json_text import parse_json, to_json
from tests.support import beamload, write

RECORDS = [{"id": 1, "who": {"name": "Zoë"}, "tags": ["a"]}, {"id": 2, "who": None, "tags": []}]
LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)
SAVED = {
    "lines": LINES,
    "crlf and a mark": "\ufeff" + LINES.replace("\n", "\r\n"),
    "blank lines": "\n" + LINES.replace("\n", "\n \n"),
    "utf-16": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
    "array": json.dumps(RECORDS, ensure_ascii=False),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent="\t") for record in RECORDS),
    "one line": LINES.replace("\n", ""),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", ["a.json", "no-extension"])
def test_as_people_save_it(read, form, name):
    result = read(SAVED[form], name, split_size=11)
    assert (result.table.to_pylist(), result.rejects) == (RECORDS, [])


@pytest.mark.parametrize("count", [1, 2, 60])
@pytest.mark.parametrize("start", ["", "\n"])
def test_one_object_with_an_item_on_each_line(read, count, start):
    items = ",\n".join(['{"n": 1}'] * count)
    assert read(f'{{"items": [{start}{items}{start}]}}', "a.json").rows == [([{"n": 1}] * count,)]


def test_blank_lines_are_counted_in_the_report(tmp_path):
    source = write(tmp_path / "a.jsonl", '{"a": 1}\n\n \t\r\n {"a": 2}\n')
    words = "load", source, "--to", tmp_path / "w.duckdb", "--table", "t", "--json"
    assert beamload(*words).json["rows_loaded"] == 2


def test_a_broken_first_line_is_one_reject(read):
    result = read('{"n": [1,\n{"n": 2}\n', "a.json")
    assert (result.rows, len(result.rejects)) == ([(2,)], 1)


@pytest.mark.parametrize(
    ("usual", "odd", "kind", "last"),
    [
        ('"1"', '"2024-01-31"', "STRING", "2024-01-31"),
        ('"2024-01-31"', '"2024-02-29"', "DATE", date(2024, 2, 29)),
        ('"2024-01-31"', '"2024-02-30"', "STRING", "2024-02-30"),
        ('"2024-01-31"', '""', "STRING", ""),
        ('"2024-01-31"', '"31/01/2024"', "STRING", "31/01/2024"),
        (
            '"2024-01-31"',
            '"2024-01-31T10:30:00.1000000"',
            "DATETIME",
            datetime(2024, 1, 31, 10, 30, 0, 100000),
        ),
        ('"2024-01-31T10:30Z"', '"2024-01-31T10:30"', "STRING", "2024-01-31T10:30"),
        ("1", '{"$numberLong": "9007199254740993"}', "INT64", 2**53 + 1),
        ('{"$oid": "65a0"}', '{"$oid": "65a1"}', "STRING", "65a1"),
        (
            '{"$date": "2024-01-31T10:30:00Z"}',
            '{"$date": {"$numberLong": "-1000"}}',
            "TIMESTAMP",
            datetime(1969, 12, 31, 23, 59, 59, 0, UTC),
        ),
        ('{"$oid": "65a0"}', '{"$oid": "a", "b": 1}', "JSON", '{"$oid":"a","b":1}'),
        ("[[1]]", '[[NaN, "NaN"]]', "JSON", '[["NaN","NaN"]]'),
        ("1.5", "-Infinity", "FLOAT64", float("-inf")),
        ("1", "0.1", "NUMERIC", Decimal("0.1")),
        ("1", "18446744073709551617", "NUMERIC", 2**64 + 1),
        ("0.5", "0.30000000000000004", "BIGNUMERIC(38, 20)", Decimal("0.30000000000000004")),
        ("1", "1e-300", "FLOAT64", 1e-300),
        ("1.50", '"x"', "STRING", "x"),
        ("true", "1.10", "STRING", "1.10"),
        ("null", "false", "BOOL", False),
        ("[1]", "[1, null]", "JSON", "[1,null]"),
        ("[]", "[[1.10]]", "JSON", "[[1.10]]"),
        ('{"a": 1}', '"text"', "JSON", '"text"'),
        ('{"a": 1}', '{"b": [2]}', "STRUCT<a INT64, b ARRAY<INT64>>", {"a": None, "b": [2]}),
    ],
)
def test_the_last_of_many_records_decides_the_type(read, usual, odd, kind, last):
    result = read(f'{{"v": {usual}}}\n' * 2000 + f'{{"v": {odd}}}', "a.jsonl", split_size=9000)
    assert (result.types["v"], result["v"][-1], len(result.rows)) == (kind, last, 2001)


@pytest.mark.parametrize("place", [1, 999, 1000, 1063, 1064, 1199])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_no_odd_record_hides_among_the_usual_ones(read, place, end):
    lines = ['{"v": 1}'] * 1200
    lines[place] = '{"v": 0.5}'
    assert read(end.join(lines), "a.jsonl")["v"][place] == Decimal("0.5")
    lines[place] = '{"v": 1}{"v": 1}'
    result = read(end.join(lines), "a.jsonl")
    assert (len(result.rows), [reject.line for reject in result.rejects]) == (1199, [place + 1])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"id": 2', "not valid JSON"),
        (b'{"id": 2,}', "not valid JSON"),
        (b'{"id": 2 "day": null}', "not valid JSON"),
        (b'{"id": 2, "id": 3}', "twice"),
        (b'{"id": 2, "day": null, "s": "x",}', "not valid JSON"),
        (b'{,"id": 2, "day": null, "s": "x"}', "not valid JSON"),
        (b'{"id": 2, "day": null, "s": "x", "id": 3}', "twice"),
        (b'{"id": 2.5, "day": null, "s": "x"}', "not a whole number"),
        (b'{"id": true, "day": null, "s": "x"}', "not a number"),
        (b"[2]", "not a JSON object"),
        (b'{"id": 2.5}', "not a whole number"),
        (b'{"id": 9223372036854775808}', "too large"),
        (b'{"day": "2024-02-30"}', "not a day of the calendar"),
        (b'{"s": "\\ud800"}', "surrogate"),
        (b'{"s": "\xe9"}', "--encoding"),
        (b'{"s": "\xc0\xaf"}', "--encoding"),
        (b'{"s": "\xed\xa0\x80"}', "--encoding"),
        (b'{"s": "\xf4\x90\x80\x80"}', "--encoding"),
        (b'{"s": ' + b"[" * 5000 + b"]" * 5000 + b"}", "nested more than 100"),
    ],
    ids=range(19),
)
def test_one_bad_line_is_one_reject(read, line, reason):
    good = b'{"id": 1, "day": "2024-01-31", "s": "x"}\n' * 100
    result = read(good + line + b"\n" + good, "a.jsonl", schema="id:INT64,day:DATE,s")
    assert result.rows == [(1, date(2024, 1, 31), "x")] * 200
    (reject,) = result.rejects
    assert (reject.line, reject.record) == (101, line)
    assert reason in reject.reason


@pytest.mark.parametrize(
    ("kind", "usual", "odd", "last"),
    [
        ("STRING", '"x"', "1.10", "'1.10'"),
        ("STRING", '"x"', '{"a": 1.10}', """'{"a":1.10}'"""),
        ("STRING", '"x"', '"a\\u0000\\ud83d\\ude00"', "'a\\x00😀'"),
        ("ARRAY<STRING>", '["x"]', "[1.10]", "['1.10']"),
        ("STRUCT<a STRING>", '{"a": "x"}', '{"a": 1.10}', "{'a': '1.10'}"),
        ("FLOAT64", "1.5", "-0", "-0.0"),
        ("FLOAT64", "1.5", "-0.0", "-0.0"),
        ("DATE", '"2024-01-31"', '"0001-01-01"', "datetime.date(1, 1, 1)"),
        ("DATE", '"2024-01-31"', '"2024-01-31 10:30"', None),
        ("DATE", '"2024-01-31"', '"infinity"', None),
        ("DATE", '"2024-01-31"', "19753", None),
        ("ARRAY<DATE>", '["2024-01-31"]', '["1582-10-10"]', "[datetime.date(1582, 10, 10)]"),
        ("STRUCT<a DATE>", '{"a": "2024-01-31"}', "{}", "{'a': None}"),
        ("BOOL", "true", "2", None),
        ("BOOL", "true", "{}", None),
        ("INT64", "1", "[1]", None),
        ("ARRAY<INT64>", "[1]", "1", None),
        ("ARRAY<INT64>", "[1]", "[1, null]", None),
        ("ARRAY<INT64>", "[1]", "[1,]", None),
        ("STRUCT<a INT64>", '{"a": 1}', "1", None),
        ("STRUCT<a INT64>", '{"a": 1}', '{"a": 1, "a": 2}', None),
    ],
)
def test_a_parser_converts_nothing_by_its_own_rules(read, kind, usual, odd, last):
    """The last value is as shown, or a reject."""
    content = f'{{"v": {usual}}}\n' * 100 + f'{{"v": {odd}}}'
    result = read(content, "a.jsonl", schema=f"v:{kind}")
    assert [*map(repr, result["v"][100:]), *(None for _ in result.rejects)] == [last]


@pytest.mark.parametrize("shift", range(3))
def test_a_record_that_lacks_a_key_keeps_its_text_beyond_ascii(read, shift):
    text = "a" * shift + "€" * 100
    result = read(f'{{"a": "x", "b": 1}}\n{{"a": "{text}"}}\n', "a.jsonl")
    assert (result["a"], result["b"], result.rejects) == (["x", text], [1, None], [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1}, {"a": 2}', "record 2: the JSON array is never closed"),
        ('[{"a": 1}] [{"a": 2}]', "text follows the end"),
        ("".join(f'{{"m": {{"k{n}": 1}}}}\n' for n in range(10_001)), "--schema 'm:JSON'"),
    ],
    ids=range(3),
)
def test_refusals(read, content, message):
    with pytest.raises(LoadError, match=message):
        read(content, "a.json")


ITEMS = [{"id": 1, "s": 'a\\"],{'}, {"id": 2, "s": None}]
ENVELOPE = {
    "data": [[{"items": [7]}]],
    "a": {"x": {"items": [8]}, "items": ITEMS, "z": [{}]},
    "n": 2,
}


@pytest.mark.parametrize(
    ("content", "copies"),
    [
        (json.dumps(ENVELOPE), 1),
        (json.dumps(ENVELOPE, indent=1), 1),
        (json.dumps([ENVELOPE, ENVELOPE]), 2),
        (f'{json.dumps(ENVELOPE)}\n{{"a": {{"items": [ ]}}}}\n{json.dumps(ENVELOPE)}\n', 2),
    ],
    ids=range(4),
)
def test_a_records_path_leads_to_the_rows_however_the_text_is_cut(read, content, copies):
    assert read(content, "a.json", records_path="a.items").table.to_pylist() == ITEMS * copies
    data, path = content.encode(), (*[None] * content.startswith("["), "a", "items")
    for size in (1, 2, 7, 30):
        pieces = (data[start : start + size] for start in range(0, len(data), size))
        found = [
            r for block in document_blocks("f", pieces, path) for r in block.records.to_pylist()
        ]
        assert list(map(json.loads, found)) == ITEMS * copies


def test_a_records_path_may_lead_to_one_object_however_the_text_is_cut():
    records = [{"a": [1, {"b": 2}], "c": {}}, {}, {"a": [], "c": {"d": 1, "e": 2}}]
    data = "".join(json.dumps({"x": {"y": 1, "z": 2}, "row": one}) for one in records).encode()
    for size in (1, 3, 11, 500):
        pieces = (data[start : start + size] for start in range(0, len(data), size))
        blocks = document_blocks("f", pieces, ("row",))
        assert [json.loads(r) for block in blocks for r in block.records.to_pylist()] == records


def _random_object(chance, depth=0):
    """Mostly keeps its keys in order, and now and then has one twice or in another spelling."""
    keys = [key for key in ("a", "ab", "b", "é", "$oid") if chance.random() < 0.7]
    if chance.random() < 0.05:
        keys = chance.choices(["b", "a", "é", r"\u00e9", "a:", 'a\\": '], k=3)
    plain = ["1", "-2.50", '"x"', '"2024-02-29"', '"\\"a\\": 1,}"', "null", "true", "[]", "[3, 4]"]
    members = []
    for key in keys:
        value = chance.choice(plain if chance.random() < 0.1 else plain[len(key) - 1 : len(key)])
        if key == "b" and depth < 2:
            value = _random_object(chance, depth + 1)
        elif key == "é" and depth < 2:
            items = [_random_object(chance, 2) for _ in range(chance.randrange(3))]
            value = f"[{','.join(items)}]"
        members.append(f'"{key}":{chance.choice(["", " "])}{value}')
    return "{" + chance.choice([",", ", "]).join(members) + "}"


@pytest.mark.parametrize("seed", range(25))
def test_following_steady_keys_gives_what_numbering_all_keys_gives(read, monkeypatch, seed):
    chance = random.Random(seed)
    content = "".join(_random_object(chance) + "\n" for _ in range(chance.choice([1, 4, 40])))
    monkeypatch.setattr(tree, "_PATIENCE", 10**9)
    followed = read(content, "a.jsonl")
    monkeypatch.setattr(tree, "_PATIENCE", -1)
    monkeypatch.setattr(values, "_MOST_ITEMS", 7)
    numbered = read(content, "a.jsonl")
    assert (followed.types, followed.rows) == (numbered.types, numbered.rows)
    assert followed.rejects == numbered.rejects


def test_a_wrong_or_missing_records_path_is_named(read):
    content = json.dumps({"result": {"items": ITEMS}})
    assert "--records-path result.items" in read(content, "a.json").notes
    with pytest.raises(LoadError, match=r"no array or object at 'result.rows'.*'items'"):
        read(content, "a.json", records_path="result.rows")
    with pytest.raises(LoadError, match="never closed"):
        read(content[:-1], "a.json", records_path="result.items")


def test_damaged_records_are_judged_and_read_as_python_does():
    chance = random.Random(1)
    sound = json.dumps(
        {
            "a": [1, -2.5e3, {"b": 'é\\"😀'}, []],
            "c": {"b": None, "a": {}},
            "d": True,
            "e": [-math.inf, math.nan],
        }
    )
    lines = []
    for _ in range(4000):
        place, new = chance.randrange(len(sound)), chance.choice(["", *'"\\{}[],: \t0ade.-+\x01'])
        lines.append(sound[:place] + new + sound[place + chance.randrange(2) :])
    lines += ['{"a":', "1}", "{}{}"]
    records = pa.array([f"{line}\n".encode() for line in lines])
    _, objects, bad, _ = sort_records(Block.of(records, Origins.run("f", 1, len(lines))))
    expected = {}
    for row, line in enumerate(lines):
        with suppress(ValueError):
            expected[row] = parse_json(line)
    assert set(bad) == set(range(len(lines))) - expected.keys()
    found = [{} for _ in expected]
    for key, (rows, member) in objects.members.items():
        for row, text in zip(rows, member.as_json().to_pylist(), strict=True):
            found[row][key] = parse_json(text)
    assert found == [parse_json(to_json(record)) for record in expected.values()]


@pytest.mark.parametrize("odd", ["", "\0", "a\0\0b", "\\u0000", "\\"])
def test_escaped_strings_keep_their_bounds(read, odd):
    texts = ["é\n", odd, '"😀"', odd, "plain", "\t"]
    result = read("".join(json.dumps({"v": text}) + "\n" for text in texts), "a.jsonl")
    assert result.rows == [(text,) for text in texts]


def test_lines_whose_faults_make_up_for_each_other_are_rejects(read):
    result = read('{"a": 0}\n{"a":\n{"b": 1}}\n{"a": 2}{"a": 3}\n', "a.jsonl")
    assert (result.rows, len(result.rejects)) == ([(0,)], 3)

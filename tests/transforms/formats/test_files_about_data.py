"""A file whose name leaves open whether it is data is told by its content."""

import io
import zipfile

import pytest

from tests import support

ROWS = '[{"a": 2}, {"a": 3}]'


@pytest.mark.parametrize(
    ("name", "content", "values"),
    [
        ("cargo_manifest.json", ROWS, [1, 2, 3]),
        ("cargo_manifest.json", '{"a": 2}', [1, 2]),
        ("manifest.json", ROWS, [1, 2, 3]),
        ("ship-manifest.txt", "a\n2\n", [1, 2]),
        ("changelog.txt", "a,b\n2,x\n", [1, 2]),
        ("user_metadata.json", ROWS, [1, 2, 3]),
        ("manifest.json", '{"a": 2}', [1]),
        ("export_manifest", '{"entries": [{"url": "s3://lake/0000_part_00"}]}', [1]),
        ("manifest.csv", "file,a\n0.csv,1\n", [1]),
        ("0.csv-metadata.json", '{"url": "0.csv"}', [1]),
        ("schema.json", '[{"name": "a", "type": "INTEGER"}]', [1]),
        ("load.sql", "select b, a\nfrom t, u\n", [1]),
        ("LICENSE-2.0.txt", "Free to use, copy and change.\nNo warranty, of any kind.\n", [1]),
    ],
)
def test_in_a_folder_and_in_an_archive(tmp_path, name, content, values):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for each, text in {"0.csv": "a\n1\n", name: content}.items():
            archive.writestr(each, text)
            support.write(tmp_path / "in" / each, text)
    for source in (tmp_path / "in", support.write(tmp_path / "in.zip", packed.getvalue())):
        assert sorted(support.read(source)["a"]) == values

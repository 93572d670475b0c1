"""Publishing changes settings that DuckDB shares among a process's connections to a file."""

import duckdb
import pytest

from beamload.transforms import LoadError
from tests.support import load_steps, write


def test_a_users_connection_keeps_its_settings(tmp_path):
    path, source = str(tmp_path / "w.duckdb"), write(tmp_path / "a.csv", "id\n1\n")
    query = "SELECT current_setting('threads'), current_setting('write_buffer_row_group_count')"
    with duckdb.connect(path) as own:
        own.execute("SET threads = 3; SET write_buffer_row_group_count = 4")
        own.execute("CREATE TABLE t (id BIGINT PRIMARY KEY)")
        assert load_steps(source, path, "t").rows_loaded == 1
        assert own.execute(query).fetchall() == [(3, 4)]
        with pytest.raises(LoadError, match="key"):
            load_steps(write(tmp_path / "b.csv", "id\n2\n1\n"), path, "t")
        assert own.execute(query).fetchall() == [(3, 4)]

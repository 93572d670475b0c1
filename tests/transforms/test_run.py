"""What a run's clean-up takes from the staging folder, and what it leaves."""

import shutil
from pathlib import Path

from beamload.transforms.options.access import Access
from beamload.transforms.staging.run import Run
from tests.support import write

ACCESS = Access()
EXPIRED = "20200101000000_0123456789ab"


def staged(run):
    return write(Path(run.new_file()), "rows")


def test_a_live_runs_files_stay(tmp_path):
    here, elsewhere, other = (Run.new(None, str(tmp_path)) for _ in range(3))
    with here.held(ACCESS):
        files = staged(here), staged(elsewhere)
        other.clean_up(ACCESS)
        assert all(file.exists() for file in files)
    assert [file.exists() for file in files] == [False, True]


def test_an_expired_run_goes_and_what_beamload_did_not_write_stays(tmp_path):
    old = staged(Run("old", EXPIRED, f"{tmp_path}/"))
    foreign = [write(folder / "mine.parquet", "rows") for folder in (old.parent, tmp_path)]
    Run.new(None, str(tmp_path)).clean_up(ACCESS)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(foreign)


def test_a_run_killed_after_its_clean_up_is_swept_at_once(tmp_path):
    run = Run.new(None, str(tmp_path / "live"))
    with run.held(ACCESS):
        staged(run)
        run.clean_up(ACCESS)
        write(Path(run.report_uri), "{}")
        # Nobody holds the copy's lock, as after a kill.
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    Run.new(None, str(tmp_path / "killed")).clean_up(ACCESS)
    assert list(tmp_path.glob("*/*")) == []


def test_an_expired_run_goes_from_a_bucket(gcs):
    old, live = Run("old", EXPIRED, gcs.uri()), Run.new(None, gcs.uri())
    names = [run.new_file().removeprefix(gcs.uri()) for run in (old, live)]
    for name in names:
        gcs.put(name, "rows")
    Run.new(None, gcs.uri()).clean_up(ACCESS)
    assert gcs.names() == names[1:]

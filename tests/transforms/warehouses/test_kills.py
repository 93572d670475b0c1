"""SIGKILL at seeded random moments, then a rerun. BEAMLOAD_TEST_KILLS says how many times."""

import io
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from contextlib import redirect_stdout

import pytest

from beamload.launchers.cli import main

KILLS = int(os.environ.get("BEAMLOAD_TEST_KILLS", 3))
_ACTIONS = [{"if_exists": "append"}, {"if_exists": "merge", "key": "id"}, {"if_exists": "replace"}]

# Forked from a process that has done the imports, so that no kill is spent on those.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["beamload.pipelines.load", "beamload.launchers.cli.reports"])


def _command(words, environment):
    os.environ.update(environment)
    sys.path[:0] = environment.get("PYTHONPATH", "").split(os.pathsep)
    with redirect_stdout(io.StringIO()):
        main([*words, "--json"])


def _run(site, words, patience):
    """Kills the load so long after it has staged a file. Gives the time it had, if it ended."""
    process = _forks.Process(target=_command, args=(words, dict(os.environ)))
    process.start()
    while process.is_alive() and not any(site.staging.glob("*/*.par*")):
        time.sleep(0.001)
    staged = time.monotonic()
    process.join(patience)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return None if process.exitcode else time.monotonic() - staged


@pytest.mark.slow
def test_kills_with_a_bad_file_and_an_archive(site):
    chance, seconds, kills, rows = random.Random(7), None, 0, []
    done = site.inbox.parent / "done"
    options = {"if_bad_file": "skip", "archive_to": done}
    for number in range(10 * KILLS + 1):
        for part in range(3):
            site.put(f"{number}-{part}.csv", f"id,text\n{number},{part}x\n")
            rows.append((number, f"{part}x"))
        site.put(f"bad-{number}.csv", f"id,text\n{number},x\n1\n2,y\n")
        patience = seconds and chance.uniform(0, seconds)
        if took := _run(site, site.words(**options), patience):
            seconds = took
        else:
            assert len(site.rows()) in (len(rows) - 3, len(rows))
            kills += 1
            site.load(**options)
        assert site.rows() == sorted(rows, key=repr)
        assert (len(list(done.iterdir())), len(list(site.inbox.iterdir()))) == (
            len(rows),
            number + 1,
        )
        if kills == KILLS:
            break
    assert kills == KILLS


@pytest.mark.slow
def test_kills(site):
    chance, outcomes, rows = random.Random(7), Counter(), []
    seconds = dict.fromkeys(range(len(_ACTIONS)))
    for number in range(10 * KILLS + len(_ACTIONS)):
        kind = number % len(_ACTIONS)
        options, new = _ACTIONS[kind], [(number * 50 + n, f"load {number}") for n in range(100)]
        lines = "".join(f"{key},{text}\n" for key, text in new)
        source = site.put(f"{number}.csv", f"id,text\n{lines}")
        keys = {key for key, _ in new}
        kept = [rows, [row for row in rows if row[0] not in keys], []][kind]
        after = sorted(kept + new, key=repr)

        patience = seconds[kind] and chance.uniform(0, seconds[kind])
        if took := _run(site, site.words(source, **options), patience):
            seconds[kind] = took
        else:
            found = site.rows()
            assert found in (rows, after)
            outcomes["new rows" if found == after else "old rows"] += 1
            site.load(source, **options)
        assert site.rows() == after
        assert list(site.staging.glob("*/*")) == []
        rows = after
        if outcomes.total() == KILLS:
            break
    print(f"\n{site.to}: {KILLS} kills left {dict(outcomes)}")
    assert outcomes.total() == KILLS

"""The job handle, on small programs that need no Beam."""

import asyncio
import json
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from beamload.launchers import GoProgram, JobFailed, Launch, PythonProgram
from beamload.launchers.programs import processes
from beamload.transforms.options.access import Access
from tests.launchers.waiting import is_alive, until

ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"
# A child in a session of its own, an orphan, and a program that waits.
FAMILY = """\
    import os, subprocess, sys, time
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    orphan = subprocess.check_output("sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
    print(os.getpid(), child.pid, int(orphan))
    time.sleep(600)
"""


def pids(line):
    found = [int(word) for word in line.split()]
    assert len(found) == 3
    return found


def test_values_reach_the_program_as_text(write):
    value = "$(touch x) `id` ; 'a' \"b\" * é\n"
    job = Launch(write("my program.py", ECHO), options={"v": value}, arguments=["a b"]).run()
    assert json.loads(job.last_lines[0]) == ["--runner=FnApiRunner", f"--v={value}", "a b"]
    assert (job.state, job.exit_status, job.id) == ("done", 0, None)


def test_lines_arrive_while_the_program_runs(write):
    program = write(
        "p.py",
        """\
        import os, sys, time
        print("out")
        os.write(2, b"err \\xff\\n")
        while not os.path.exists("go"):
            time.sleep(0.01)
        """,
    )
    lines = []
    with Launch(program).start(lines.append) as job:
        until(lambda: lines == ["out", "err \\xff"])
        with pytest.raises(TimeoutError, match="still running"):
            job.wait(0.01)
        assert (job.state, job.exit_status) == ("running", None)
        write("go")
        assert job.wait().state == "done"


def test_a_failure_has_the_status_and_the_last_lines(write):
    program = write(
        "p.py", "import sys\nfor n in range(5000): print(n)\nprint(sys.argv[2]); exit(3)"
    )
    lines = []
    with pytest.raises(JobFailed, match=r"(?s)exit status 3.*\n4999\n--token=\*\*\*$") as failure:
        Launch(program, options={"token": "hunter2"}).run(lines.append)
    job = failure.value.job
    assert (job.state, job.exit_status) == ("failed", 3)
    assert len(lines) == 5001 and job.last_lines == lines[-30:]


def test_death_by_signal(write):
    with pytest.raises(JobFailed, match="exit status 137"):
        Launch(write("p.py", "import os; os.kill(os.getpid(), 9)")).run()


def test_a_binary_for_another_machine(write):
    with pytest.raises(JobFailed, match=r"Cannot run .*: Exec format error"):
        Launch(write("p", "junk", executable=True)).run()


def test_a_broken_callback_does_not_block_the_program(write):
    job = Launch(write("p.py", "print('x\\n' * 50_000 + 'end')")).run(
        lambda line: 1 / 0, timeout=60
    )
    assert job.last_lines[-1] == "end"


def test_cancel_ends_the_whole_tree(write):
    job = Launch(write("p.py", FAMILY)).start()
    family = pids(until(lambda: job.last_lines)[0])
    job.cancel()
    assert job.state == "cancelled" and not any(map(is_alive, family))
    with pytest.raises(JobFailed, match="was cancelled"):
        job.wait()
    job.cancel()


def test_a_program_that_ignores_sigterm_is_killed(write, monkeypatch):
    monkeypatch.setattr(processes, "_GRACE_SECONDS", 0.2)
    program = write("p.py", f"    import signal; signal.signal(15, signal.SIG_IGN)\n{FAMILY}")
    with Launch(program).start() as job:
        family = pids(until(lambda: job.last_lines)[0])
    assert not any(map(is_alive, family))


def test_a_program_that_succeeds_leaves_nothing_behind(write):
    program = write("p.py", "import subprocess; print(subprocess.Popen(['sleep', '600']).pid)")
    assert not is_alive(int(Launch(program).run().last_lines[0]))


def test_a_time_out_of_run_cancels(write):
    lines = []
    with pytest.raises(TimeoutError):
        Launch(write("p.py", FAMILY)).run(lines.append, timeout=1)
    assert not any(is_alive(pid) for line in lines for pid in pids(line))


def test_asyncio(write):
    async def main():
        echo = write("echo.py", ECHO)
        jobs = await asyncio.gather(*(Launch(echo, options={"n": n}).run_async() for n in (1, 2)))
        assert [json.loads(job.last_lines[0])[1] for job in jobs] == ["--n=1", "--n=2"]
        with pytest.raises(JobFailed, match="exit status 4"):
            await Launch(write("fail.py", "exit(4)")).run_async()

        lines = []
        task = asyncio.create_task(Launch(write("p.py", FAMILY)).run_async(lines.append))
        await asyncio.to_thread(until, lambda: lines)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not any(map(is_alive, pids(lines[0])))

        async with Launch("p.py").start() as job:
            with pytest.raises(TimeoutError, match="The job is still"):
                await job.wait_async(0.01)
        assert job.state == "cancelled"

    asyncio.run(main())


API = "import asyncio, time; from beamload.launchers import Launch; launch = Launch('p.py'); "
CLI = ["-m", "beamload.launchers", "launch", "p.py"]


@pytest.mark.parametrize(
    ("arguments", "number"),
    [
        (CLI, signal.SIGINT),
        (CLI, signal.SIGTERM),
        (CLI, signal.SIGHUP),
        (["-c", API + "asyncio.run(launch.run_async(print))"], signal.SIGTERM),
        (["-c", API + "launch.start(print); time.sleep(600)"], signal.SIGTERM),
    ],
)
def test_a_signal_ends_the_whole_tree(write, arguments, number):
    write("p.py", FAMILY)
    with subprocess.Popen(
        [sys.executable, "-u", *arguments],
        stdout=subprocess.PIPE,
        # A shell's background job inherits Ctrl-C as ignored, and nohup's SIGHUP.
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as launcher:
        family = pids(launcher.stdout.readline())
        launcher.send_signal(number)
    assert launcher.returncode == 128 + number
    assert not any(map(is_alive, family))


def test_sigterm_is_plain_again_after_a_job(write):
    write("p.py")
    code = API + "launch.run(); import signal; signal.raise_signal(15); time.sleep(60)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGTERM


def test_programs_from_gcs(gcs, write):
    source = "import sys; print(*sys.argv[1:]) or (lambda p: p.add_argument('--up-to'))"
    job = Launch(gcs.put("jobs/p.py", source), options={"up_to": 3}).run()
    assert job.last_lines == ["--runner=FnApiRunner --up-to=3"]

    launcher = gcs.put("a/go", '#!/bin/sh\nfor flag; do :; done; cat "${flag#*=}"; echo; echo $0')
    program = GoProgram(binary=launcher, worker_binary=gcs.put("b/go", "the worker"))
    worker, path = Launch(program, runner="prism").run().last_lines
    assert worker == "the worker" and not Path(path).exists()

    with pytest.raises(JobFailed, match=r"gone\.py does not exist"):
        Launch(gcs.uri("gone.py")).run()


def test_a_program_from_azure(azurite, programs):
    access = Access(azure_credential=azurite.credentials)
    job = Launch(azurite.put("p.jar", b"jar"), access=access).run()
    assert job.last_lines[0].endswith("/p.jar --runner=DirectRunner")


def test_go_impersonates_through_its_credentials(write, monkeypatch):
    from google.auth.impersonated_credentials import Credentials

    user = {"type": "authorized_user", "client_id": "i", "client_secret": "s", "refresh_token": "r"}
    monkeypatch.setenv("KEY", json.dumps(user))
    script = '#!/bin/sh\nf=$GOOGLE_APPLICATION_CREDENTIALS; echo "$@"; ls -l "$f"; cat "$f"'
    launch = Launch(
        write("p", script, executable=True),
        options={"impersonateServiceAccount": "a@x,b@x"},
        access=Access(gcp_credentials="env:KEY"),
    )
    flags, listing, text = launch.run().last_lines
    assert flags == "--runner=direct" and listing.startswith("-rw-------")
    credentials = Credentials.from_impersonated_service_account_info(json.loads(text))
    assert credentials.service_account_email == "b@x"
    assert json.loads(text)["delegates"] == ["projects/-/serviceAccounts/a@x"]


def wheel(folder, value):
    path = folder / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("tiny.py", f"VALUE = {value}")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return str(path)


def test_an_environment_follows_what_its_requirements_name(write, tmp_path):
    def python(**values):
        return Launch(PythonProgram(file=write("p.py"), **values)).command()[0]

    write("r.txt", "-r sub/more.txt"), write("sub/more.txt", "six"), write("lib/a.py")
    settings = {"requirements_file": "r.txt", "requirement": ["./lib", wheel(tmp_path, 1)]}
    seen = {python(**settings), python(**settings)}
    assert len(seen) == 1
    for change in (
        lambda: write("sub/more.txt", "six==1"),
        lambda: write("lib/a.py", "x = 1"),
        lambda: wheel(tmp_path, 2),
        lambda: settings.update(system_packages=True),
    ):
        change()
        assert python(**settings) not in seen
        seen.add(python(**settings))


@pytest.mark.slow
def test_environments_are_built_once(write, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    source = "import importlib.util as u, tiny; print(tiny.VALUE, bool(u.find_spec('apache_beam')))"
    write("p.py", source)
    lines = []

    def run(**values):
        return Launch(PythonProgram(file="p.py", **values)).run(lines.append).last_lines

    tiny = wheel(tmp_path, 7)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: run(requirement=tiny), range(2))) == [["7 False"]] * 2
    assert sum(line.startswith("Building") for line in lines) == 1
    assert run(requirements_file=write("r.txt", tiny), system_packages=True) == ["7 True"]
    with pytest.raises(JobFailed, match=r"(?s)virtual environment failed.*gone\.whl"):
        run(requirement="./gone.whl")
    assert len(list(tmp_path.glob("cache/beamload/environments/*/complete"))) == 2

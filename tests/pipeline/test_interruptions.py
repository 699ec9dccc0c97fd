"""A run that is stopped loses at most the measurement in flight, and leaves no process behind."""

import os
import signal
import time

import psutil
from project import KERNELPIPE, gemm, planted

PATIENCE_S = 300


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stop_while_hanging(project, entries, stop):
    """Start a run, and stop it once it has stored this many measurements and its kernel hangs."""

    def hangs():
        assert run.poll() is None, run.stdout.read()
        if len(project.stored("runs")) < entries:
            return False
        # Only a kernel keeps a thread other than a worker's first one busy.
        for worker in psutil.Process(run.pid).children(recursive=True):
            if is_alive(worker) and "serve()" in " ".join(worker.cmdline()):
                return any(thread.user_time > 0.7 for thread in worker.threads() if thread.id != worker.pid)
        return False

    with project.start(*KERNELPIPE, "run") as run:
        family = []
        try:
            wait_until(hangs)
            family = psutil.Process(run.pid).children(recursive=True)
            assert "another run is using results" in project.run(status=2)
            stop(run.pid)
            wait_until(lambda: run.poll() is not None and not any(map(is_alive, family)))
        finally:
            run.kill()
            for process in filter(is_alive, family):
                process.kill()


def test_run_survives_ctrl_c_and_kill_9_and_keeps_its_rows(project):
    before = len(project.stored("runs"))
    project.configure(
        workloads=[*project.config["workloads"], gemm(24, 32, 40)],
        solvers=[planted("none", "endless"), project.config["solvers"][1]],
        timing={"timeout_s": 1e12},
    )
    stop_while_hanging(project, before + 2, lambda pid: os.killpg(pid, signal.SIGINT))
    halfway = project.stored()
    assert not (project.results / "gate.ok").exists()
    stop_while_hanging(project, before + 2, lambda pid: os.kill(pid, signal.SIGKILL))
    assert halfway.items() <= project.stored().items()

    project.configure(timing={"timeout_s": 2}).run(project.target("verdicts"))
    assert halfway.items() < project.stored().items()
    runs = project.table("runs")
    assert len(runs) == 9
    assert [(row["label"], row["status"]) for row in runs if row["status"] != "ok"] == [
        ("endless", "timeout")
    ]

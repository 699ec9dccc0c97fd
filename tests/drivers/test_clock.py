"""Event times against the host's clock. The kernels are real, and their times are bent as drivers do."""

import dataclasses
import json
import time

import pytest
from made_up import write_results

from kernelpipe.backends import open_backend
from kernelpipe.backends.opencl.backend import OpenCL
from kernelpipe.backends.timing import Timer, timer_for
from kernelpipe.report.render import write_report
from kernelpipe.results.tables import read_table, write_table

BAD_CLOCKS = {
    "Rusticl's constants": lambda start, end: (2, 3),
    "Apple's ticks": lambda start, end: (start * 3 // 125, end * 3 // 125),
    "picoseconds": lambda start, end: (start * 1000, end * 1000),
    "no durations": lambda start, end: (start, start + 1),
}


@pytest.fixture(scope="module")
def timer(queue):
    return timer_for(queue)


def test_good_clock_is_recorded_as_good(device):
    assert not device.host_timed


@pytest.mark.parametrize("stall_before", [False, True])
def test_good_clock_passes_while_the_host_stalls(timer, monkeypatch, stall_before):
    launch = OpenCL.launch

    def stalling(self, steps):
        time.sleep(0.1 * stall_before)
        events = launch(self, steps)
        time.sleep(0.1 * (not stall_before))
        return events

    monkeypatch.setattr(OpenCL, "launch", stalling)
    assert timer.events_keep_time()


@pytest.mark.parametrize("name", BAD_CLOCKS)
def test_bad_clock_is_found(timer, monkeypatch, name):
    times_of = OpenCL.times_of
    monkeypatch.setattr(OpenCL, "times_of", lambda self, event: BAD_CLOCKS[name](*times_of(self, event)))
    assert not timer.events_keep_time()


def test_host_timed_device_is_timed_without_its_events(device, monkeypatch):
    backend = open_backend(dataclasses.replace(device, host_timed=True), timed=True)
    monkeypatch.setattr(OpenCL, "times_of", None)
    timer, calls = timer_for(backend.queue), []

    def launch():
        calls.append("launch")
        time.sleep(0.002)

    samples = timer.time_plan(lambda: calls.append("before"), launch, 2, commands=1)
    assert calls == ["before", "launch"] * 2
    seconds = [sample.whole for sample in samples] + timer.time_calls(launch, 2, cold=False)
    assert len(seconds) == 4 and min(seconds) >= 0.002
    assert len(Timer(backend).time_each([[], []])) == 2


def test_clock_counts_the_hosts_part_of_a_call_and_events_do_not(queue):
    timer = Timer(timer_for(queue).backend)
    timer.time_nothing(1)
    events = []

    def launch():
        time.sleep(0.002)
        events.append(timer._block(0))
        return events[-1:]

    [by_events] = timer.time_plan(lambda: None, launch, 1, commands=1)
    timer.use_clock(True)
    [by_clock] = timer.time_plan(lambda: None, launch, 1, commands=1, prepared=1)
    assert by_events.whole == timer.span(events[:1])
    assert by_clock.prepare == timer.span(events[1:]) and by_clock.whole >= 0.002 + by_clock.prepare


@pytest.mark.parametrize(
    ("flag", "words"), [("host_timed", "event times disagree"), ("narrow", "apt-get install")]
)
def test_report_says_what_is_wrong_with_a_driver(tmp_path, flag, words):
    write_results(tmp_path, {"a-1": [1e-3] * 3})
    (row,) = read_table(tmp_path / "devices.parquet")
    write_table(tmp_path / "devices.parquet", [row | {"info": json.dumps({flag: True})}])
    assert words in (write_report(tmp_path, "") / "report.md").read_text("utf-8")

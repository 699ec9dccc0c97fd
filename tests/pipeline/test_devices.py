"""Several devices in one run, and a host that has none."""

import dataclasses

import pytest
from project import KERNELPIPE

from kernelpipe.backends import probe
from kernelpipe.device import WIDER_DRIVER
from kernelpipe.results.tables import read_table


def test_two_identical_devices_tune_in_one_run_and_share_the_search(project, device):
    if device.platform != "Portable Computing Language":
        pytest.skip("needs PoCL, which can present one device twice")
    project.environment["POCL_DEVICES"] = "pthread pthread"
    builds = project.stored("builds")
    project.configure(devices=[device.name]).run()
    slugs = [row["device"] for row in read_table(project.results / "devices.parquet")]
    assert slugs == [device.slug, f"{device.slug}-2"]
    assert project.stored("builds") == builds

    first, second = (read_table(project.results / slug / "runs.parquet") for slug in slugs)
    for one, other in zip(first, second, strict=True):
        (screened, final), (also_screened, other_final) = one["keys"], other["keys"]
        assert screened == also_screened and final != other_final
    for slug in slugs:
        assert read_table(project.results / slug / "selection.parquet")
    assert slugs[1] in (project.results / "report" / "index.html").read_text()


def test_newest_pocl_that_works_is_chosen_and_a_cpu_is_tuned_once(device, monkeypatch):
    wheel, system, simulator = (
        dataclasses.replace(
            device, slug=slug, name=name, platform=platform, driver=driver, compute_units=units
        )
        for slug, name, platform, driver, units in [
            ("pthread-epyc", "pthread-EPYC", "PoCL", "3.0-rc2", 64),
            ("cpu-epyc", "cpu-EPYC", "PoCL", "10.1+debian", 2),
            ("oclgrind", "Oclgrind", "Oclgrind", "21.10", 1),
        ]
    )
    defects = {}
    monkeypatch.setattr(probe, "listed_devices", lambda _: probe.by_promise([simulator, wheel, system]))
    monkeypatch.setattr(probe, "examine", lambda device, _=None: defects.get(device, device))
    assert [probe.choose_devices([word]) for word in ("auto", "cpu", "epyc")] == [[system]] * 3
    assert probe.choose_devices([wheel.slug]) == [wheel]
    defects[system] = "no kernel builds"
    assert [probe.choose_devices([word]) for word in ("auto", "cpu", "epyc")] == [[wheel]] * 3


def test_driver_that_uses_the_cpus_whole_width_beats_a_newer_one_that_does_not(device, monkeypatch):
    newer, older, simulator = (
        dataclasses.replace(device, name="EPYC", platform=platform, driver=driver, vector_width=width)
        for platform, driver, width in [("PoCL", "7.1", 16), ("PoCL", "3.1", 16), ("Oclgrind", "1", 1)]
    )
    examined = {newer: dataclasses.replace(newer, narrow=True)} | {
        each: dataclasses.replace(each, narrow=False) for each in (older, simulator)
    }
    monkeypatch.setattr(probe, "listed_devices", lambda _: [newer, simulator, older])
    monkeypatch.setattr(probe, "examine", lambda device, _=None: examined[device])
    assert [probe.choose_devices([word])[-1] for word in ("auto", "epyc")] == [examined[older]] * 2
    examined[older] = "no kernel builds"
    assert probe.choose_devices(["auto"]) == [examined[newer]]


def test_driver_that_is_held_to_avx2_on_a_cpu_with_avx512_is_found(project, device):
    if "skylake-avx512" not in device.name:
        pytest.skip("needs a PoCL that lets its target be set, on a CPU with AVX-512")
    assert not device.narrow
    project.environment["POCL_KERNELLIB_NAME"] = "avx2"
    assert WIDER_DRIVER in project.call(*KERNELPIPE, "devices")


def test_host_without_opencl_plans_a_run_and_says_what_to_install(project, tmp_path):
    # This stands in for a cluster's submitting host.
    (tmp_path / "pyopencl.py").write_text("raise ImportError('there is no OpenCL here')")
    project.environment["PYTHONPATH"] += f":{tmp_path}"
    assert {"compile", "run", "report"} <= project.configure(search={"seed": 1}).plan()
    assert "pocl" in project.call(*KERNELPIPE, "devices", status=2)

import pytest
from made_up import write_results

from kernelpipe.errors import InputError
from kernelpipe.report.merge import merge


def test_merged_report_shows_what_one_devices_set_loses_on_another(tmp_path):
    x = write_results(tmp_path / "x", {"a-1": [1, 1], "b-1": [2, 8]}, device="x", selected=["a-1"])
    y = write_results(tmp_path / "y", {"a-1": [4, 4], "b-1": [2, 2]}, device="y", selected=["b-1"])
    z = write_results(tmp_path / "z", {"c-1": [4, 4]}, device="z", selected=["c-1"])
    markdown = (merge(tmp_path / "all", [x, y, z], "All") / "report.md").read_text("utf-8")
    assert "| y | x | gemm | 2 | **0.50×** | **0.50×** |" in markdown
    assert "| x | y | gemm | 1 of 1 | 2 of 2 | 50.0% |" in markdown
    assert "| y | x | gemm | 1 of 1 | 2 of 2 | 25.0% |" in markdown
    assert "| x | z | gemm | 0 of 1 | 0 of 2 | not measured |" in markdown


def test_each_machine_keeps_its_own_workload_and_config(tmp_path):
    small = write_results(tmp_path / "small", {"a-1": [1]}, weights=[5], config={"search": {"seed": 71}})
    large = write_results(tmp_path / "large", {"a-1": [1, 1]}, config={"search": {"seed": 72}})
    report = merge(tmp_path / "both", [small, large], "Both")
    summary, markdown = ((report / name).read_text("utf-8") for name in ("summary.txt", "report.md"))
    assert (
        "1 of 1 problem verified, total 5.00 s" in summary
        and "2 of 2 problems verified, total 2.00 s" in summary
    )
    first, second = markdown.split("\n## card-2\n")
    assert "seed: 71" in first and "seed: 72" in second
    assert (tmp_path / "both/card-2/sources/a-1.cl").is_file()


def test_merge_overwrites_nothing_and_a_failed_one_leaves_nothing(tmp_path):
    x, y = (write_results(tmp_path / name, {"a-1": [1]}) for name in "xy")
    with pytest.raises(InputError, match="not empty"):
        merge(x, [y], "Both")
    with pytest.raises(InputError, match="twice"):
        merge(tmp_path / "both", [x, x], "Both")
    (y / "card/runs.parquet").write_bytes(b"half")
    with pytest.raises(InputError, match="damaged"):
        merge(tmp_path / "both", [x, y], "Both")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x", "y"]

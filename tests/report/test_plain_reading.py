"""What a reader would conclude from the first screen, a figure or a loss alone must be true."""

from xml.etree import ElementTree

from made_up import write_results

from kernelpipe.report.render import write_report
from kernelpipe.results.tables import read_table, write_table


def markdown(folder):
    return (write_report(folder, "A title") / "report.md").read_text("utf-8")


def words(figure):
    return [node.text for node in ElementTree.parse(figure).findall(".//{*}text")]


def test_headline_is_what_the_library_runs_with_each_problems_best_beside_it(tmp_path):
    times = {"a-1": [2e-3, 2e-3], "a-2": [1e-3, 3e-3], "peer-gemm": [3e-3, 3e-3]}
    changes = {(0, "a-1"): {"scratch_bytes": 3 << 20}}
    text = markdown(write_results(tmp_path, times, selected=["a-1"], changes=changes))
    first = text.split("## ")[0]
    assert "| 2 of 2 | 4.00 ms | 3.00 ms |" in first and "| peer | 1.50× | 1.50× | 0 of 2 | 2.00× |" in first
    assert "float32; TF32 off; warm cache" in first and "No baseline" not in first
    assert "| 2 of 2 | 4.00 ms | 70.7% | 3.00 MiB |" in text.split("### Variants")[1]


def test_loss_that_the_intervals_allow_to_be_none_is_called_noise(tmp_path):
    changes = {(0, "a-1"): {"low": 0.9e-3}, (2, "a-1"): {"low": None}}
    times = {"a-1": [1.05e-3] * 3, "peer-gemm": [1e-3] * 3}
    losses = markdown(write_results(tmp_path, times, changes=changes)).split("### Losses")[1].splitlines()
    for place, verdict in enumerate(["within noise", "**real**", "too few samples"]):
        assert f"| {verdict} |" in next(line for line in losses if f"layer{place}" in line)


def test_figures_are_readable_alone_and_the_roofline_agrees_with_its_column(tmp_path):
    write_results(tmp_path, {"a-1": [1e-3, 2e-3], "a-2": [3e-3, 5e-3]}, names=["fc", "fc"], selected=["a-1"])
    card = tmp_path / "card"
    write_table(card / "ceilings.parquet", [{"flops_per_second": 5e8, "bytes_per_second": 1e12}])
    variants = read_table(card / "variants.parquet")
    write_table(card / "variants.parquet", [row | {"saving": 4} for row in variants])
    text = markdown(tmp_path)
    assert "No baseline was timed" in text.split("## ")[0]
    assert "1.00 GFLOP/s (as if direct: it multiplies 4× less)" in text and "| 50.0% |" in text
    figures = tmp_path / "report/figures"
    for figure in figures.iterdir():
        assert any(line.startswith("The card; float32") for line in words(figure)), figure
    assert {"The rate of each gemm problem", "fc m=100", "fc m=200"} <= {
        *words(figures / "card-gemm-rates.svg")
    }
    assert "share of the best speed" in words(figures / "card-gemm-heat-map.svg")
    assert "GFLOP/s, as the algorithm makes them" in words(figures / "card-roofline.svg")


def test_a_result_on_tensor_cores_says_so_and_has_their_ceiling(tmp_path):
    write_results(tmp_path, {"a-1": [1e-3, 2e-3]}, selected=["a-1"])
    card = tmp_path / "card"
    write_table(card / "ceilings.parquet", [{"flops_per_second": 5e8, "bytes_per_second": 1e12}])
    variants = read_table(card / "variants.parquet")
    write_table(card / "variants.parquet", [row | {"peak_factor": 2.5} for row in variants])
    text = markdown(tmp_path)
    assert "1.00 GFLOP/s (on tensor cores)" in text and "| 80.0% |" in text
    assert {"gemm, tensor cores", "tensor cores' ceiling"} <= {
        *words(tmp_path / "report/figures/card-roofline.svg")
    }


def test_long_names_that_differ_in_the_middle_keep_different_labels(tmp_path):
    names = [f"resnet_50:res{stage}a_branch2b:backward_data" for stage in (2, 3)]
    markdown(write_results(tmp_path, {"a-1": [1e-3, 2e-3]}, names=names, selected=["a-1"]))
    labels = {word for word in words(tmp_path / "report/figures/card-gemm-rates.svg") if "branch2b" in word}
    assert len(labels) == 2


def test_empty_table_has_a_header(tmp_path):
    write_table(write_results(tmp_path, {"a-1": [1e-3]}) / "unsupported.parquet", [])
    header = (write_report(tmp_path, "A title") / "data/unsupported.csv").read_text()
    assert {"place", "op", "reason"} <= {*header.strip().split(",")}

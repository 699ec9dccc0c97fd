"""The manual against the product: its commands run, its configs load, its links lead somewhere."""

import json
import re
import shlex
import shutil

import pandas as pd
import pytest
import yaml
from project import KERNELPIPE, ROOT, Project, gemm
from pydantic import BaseModel

from kernelpipe.formats.builtin import BUILT_IN
from kernelpipe.pipeline.config import Config
from kernelpipe.solver.catalog import builtin_solvers

PAGES = [
    *(ROOT / name / "README.md" for name in (".", "config", "benchmarks")),
    *sorted(ROOT.glob("docs/*.md")),
]
MANUAL = "\n".join(page.read_text() for page in PAGES)
CLBLAST = {
    **{"kernel_family": "xgemm_1", "precision": "32", "clblast_device_name": "card"},
    **{"arg_m": "64", "arg_n": "64", "arg_k": "64", "arg_alpha": "2.00", "arg_beta": "2.00"},
    "results": [{"kernel": "Xgemm", "time": 1.5, "parameters": {"MWG": 16}}],
}
T4 = {"schema_version": "1.0.0", "results": [{"configuration": {"X": 1}, "times": {"runtimes": [1.0]}}]}
T4["results"][0] |= {"invalidity": "correct", "correctness": 1}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)


def commands():
    lines = "".join(blocks("sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith(("kernelpipe ", "snakemake "))]


@pytest.fixture(scope="module")
def reader(tmp_path_factory, device):
    """A folder with a finished run, and with the files that the manual's commands name."""
    solvers = [{"name": "solvers/rows", "space": {"GROUP": 16}}]
    project = Project.create(tmp_path_factory.mktemp("reader"), workloads=[gemm(8, 8, 8)], solvers=solvers)
    project.run()
    folder = project.folder
    for name in "examples", "benchmarks":
        shutil.copytree(ROOT / name, folder / name)
    for name in "h100/results", "laptop/results", "old", "new":
        shutil.copytree(project.results, folder / name)
    (folder / "logs").mkdir()
    (folder / "logs" / "miopen.txt").write_text("MIOpenDriver conv -n 1 -c 3 -H 9 -W 9 -k 4 -y 3 -x 3 -F 1\n")
    (folder / "clblast_xgemm_1_32.json").write_text(json.dumps(CLBLAST))
    (folder / "t4.json").write_text(json.dumps(T4))
    project.call(*KERNELPIPE, "export", "results", "wisdom.wis", "--format", "wisdom")
    return project


@pytest.mark.parametrize("line", commands())
def test_command_runs(line, reader):
    program, *words = shlex.split(line, comments=True)
    if words[0] in ("ops-prof", "build") or "--workflow-profile" in words:
        pytest.skip("tests/ops_prof, tests/native and scripts/slurm-check run these")
    if program == "snakemake":
        words = ["run", *words]
    # Other tests run the examples, and the benchmarks take minutes.
    words += ["--dry-run"] * (words[0] == "run")
    quoted = [word if re.fullmatch(r">|[\w*.]+", word) else shlex.quote(word) for word in words]
    reader.call("sh", "-c", " ".join([shlex.join(KERNELPIPE), *quoted]))


def test_library_examples_run(reader, monkeypatch, queue):
    page = (ROOT / "docs" / "library.md").read_text().replace("DEVICE", reader.device.name)
    monkeypatch.chdir(reader.folder)
    names = {"queue": queue}
    for block in re.findall(r"^```python\n(import.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(block, names)
        c = names["c"]
        assert ((c.get() if hasattr(c, "get") else c) == 200).all()
    assert "multiply" in names


def test_five_line_form_opens_its_page_and_runs(tmp_path, monkeypatch, capsys):
    form = re.match(r"# .*\n\n```python\n((?s:.*?))```", (ROOT / "docs" / "own-kernel.md").read_text())[1]
    assert len(form.splitlines()) == 5 and form in (ROOT / "README.md").read_text()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    exec(form, {})
    assert "Best: block_size_x=" in capsys.readouterr().out


def test_configs_in_the_manual_and_the_benchmarks_are_valid():
    texts = [*blocks("yaml"), *(path.read_text() for path in ROOT.glob("benchmarks/*.yaml"))]
    assert len(texts) > 30
    for text in texts:
        Config.model_validate(yaml.safe_load(text))


def test_every_key_solver_and_built_in_workload_is_documented():
    keys = []
    for name, field in Config.model_fields.items():
        section = isinstance(field.default, BaseModel)
        keys += [f"{name}.{key}" for key in type(field.default).model_fields] if section else [name]
    assert [name for name in (*keys, *builtin_solvers(), *BUILT_IN) if f"`{name}`" not in MANUAL] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_named_benchmarks_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    assert [name for name in re.findall(r"benchmarks/[\w*]+\.\w+", text) if not any(ROOT.glob(name))] == []


def ratios_in(path):
    if path.suffix != ".csv":
        return [f"{float(ratio):.2f}×" for ratio in re.findall(r"(\d+\.\d+)[x×]", path.read_text())]
    table = pd.read_csv(path)
    peers = table.filter(regex=r"(?<!library)_seconds$")
    return [f"{ratio:.2f}×" for ratio in peers.div(table["library_seconds"], axis=0).stack()]


def test_readmes_ratios_are_those_of_the_published_results():
    rows = re.findall(r"^\| \[.*\]\((results/published/\S+)\)(.*)", (ROOT / "README.md").read_text(), re.M)
    stated = [(path, ratio) for path, rest in rows for ratio in re.findall(r"\d+\.\d\d×", rest)]
    assert len(stated) > 4 and all(ratio in ratios_in(ROOT / path) for path, ratio in stated)


def test_every_benchmark_is_in_the_index():
    names = re.findall(r"`([\w*]+\.\w+)`", (ROOT / "benchmarks" / "README.md").read_text())
    listed = [[*ROOT.glob(f"benchmarks/{name}")] for name in names]
    assert all(listed) and {*sum(listed, [])} == {*ROOT.glob("benchmarks/*.*")} - {*PAGES}

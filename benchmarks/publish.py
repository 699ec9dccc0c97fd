"""Measure a published table or report again, and replace what results/published keeps of it.

    python benchmarks/publish.py gpu_attention.yaml      # a config
    python benchmarks/publish.py network.py gpu-fp16     # a script, with its arguments

What is printed goes to results/published/tables/NAME.txt, under the command that made it. A config is tuned
from nothing in a new folder of results/, and leaves each problem's times in NAME.csv, or its whole report.
If the run fails, nothing is replaced.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PUBLISHED = ROOT / "results" / "published"
REPORTS = {f"published_{name}.yaml": name for name in ("gpu", "half", "transformer")}
REPORTS |= {"cpu_resnet50.yaml": "cpu"}
PROGRESS = re.compile(r"Using workflow |waiting for |Report: |.*: \d+ of \d+ .* (built|timed)$")


def printed_by(*arguments: str, logged: bool) -> str:
    """Run Python from the root. Return its output, and with `logged` its log, without the progress."""
    kept = []
    with subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if logged else None,
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            kept += [line.replace(f"{ROOT}/", "")] * (not PROGRESS.match(line))
    if process.returncode:
        raise SystemExit(process.returncode)
    return "".join(kept)


def keep(command: list[str], text: str) -> Path:
    name = "_".join([Path(command[0]).stem, *(Path(word).stem for word in command[1:] if word[0] != "-")])
    path = PUBLISHED / "tables" / f"{name}.txt"
    path.write_text(f"$ python benchmarks/publish.py {shlex.join(command)}\n{text}", "utf-8")
    return path


def main(command: list[str]) -> None:
    name, *arguments = command or [""]
    if not (ROOT / "benchmarks" / name).is_file() or (name.endswith(".yaml") and arguments):
        raise SystemExit(__doc__)
    if name.endswith(".py"):
        keep(command, printed_by(f"benchmarks/{name}", *arguments, logged=False))
        return
    folder = Path(tempfile.mkdtemp(prefix=f"{Path(name).stem}-", dir=PUBLISHED.parent))
    text = printed_by(
        "-m", "kernelpipe", "run", f"benchmarks/{name}", "--config", f"results={folder}", logged=True
    )
    path = keep(command, text)
    if name in REPORTS:
        shutil.rmtree(PUBLISHED / REPORTS[name], ignore_errors=True)
        shutil.copytree(folder / "report", PUBLISHED / REPORTS[name])
    else:
        shutil.copy(next(folder.glob("report/data/*/best.csv")), path.with_suffix(".csv"))


if __name__ == "__main__":
    main(sys.argv[1:])

from pathlib import Path
from typing import Annotated

import typer


def command(
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    results: Annotated[list[Path], typer.Argument(help="The results folders to merge.")],
    title: Annotated[str, typer.Option(help="The report's title.")] = "kernelpipe results",
) -> None:
    """Merge several machines' results into one folder, with a report that compares the devices."""
    from kernelpipe.report.merge import merge

    report = merge(out, results, title)
    print((report / "summary.txt").read_text("utf-8") + f"Report: {report / 'index.html'}")

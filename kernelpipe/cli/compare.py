from pathlib import Path
from typing import Annotated

import typer

from kernelpipe.errors import InputError


def command(
    old: Annotated[Path, typer.Argument(help="A results folder, or a published report.")],
    new: Annotated[Path, typer.Argument(help="The same, after the change.")],
    min_effect: Annotated[float, typer.Option(help="The least change that counts: 0.1 is 10%.")] = 0.1,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Compare two results folders, problem by problem. Exit with 1 on a regression."""
    from kernelpipe.report.compare import compare, describe
    from kernelpipe.report.document import to_markdown, to_plain
    from kernelpipe.report.results import load_results

    if not 0 <= min_effect <= 1:
        raise InputError(f"--min-effect is {min_effect:g}, but must be from 0 to 1. For 5%, give 0.05.")
    comparisons = compare(load_results(old), load_results(new), min_effect)
    blocks = [block for comparison in comparisons for block in describe(comparison)]
    print(to_markdown(blocks, most_rows=None) if markdown else to_plain(blocks), end="")
    raise typer.Exit(int(any(comparison.regressed for comparison in comparisons)))

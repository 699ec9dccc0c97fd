from pathlib import Path
from typing import Annotated

import typer

from kernelpipe.errors import InputError


def command(
    files: Annotated[
        list[Path], typer.Argument(help="Boda wisdom, CLBlast JSON, oneDNN planner rows or T4.")
    ],
    results: Annotated[Path, typer.Option(help="The folder to write. An earlier import is replaced.")] = Path(
        "imported"
    ),
    k: Annotated[int | None, typer.Option("--k", "-k", help="The size of the set for each op.")] = None,
    target: Annotated[
        float | None, typer.Option(help="A score to reach, with at most k. 0.99 without k.")
    ] = None,
    method: Annotated[str | None, typer.Option(help="best or onednn.")] = None,
    objective: Annotated[str | None, typer.Option(help="geomean or total.")] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(help="Leave out the variants that match this regular expression.")
    ] = None,
    device: Annotated[
        str, typer.Option(help="The device's name, for files that do not give it.")
    ] = "unknown device",
    problem: Annotated[
        str | None, typer.Option(help="What a T4 file timed: '{op: gemm, m: 8, n: 8, k: 8}'.")
    ] = None,
    title: Annotated[str, typer.Option(help="The report's title.")] = "Imported results",
) -> None:
    """Turn other tools' results into a results folder, with a selection and a report."""
    import pydantic
    import yaml

    from kernelpipe.compat.importing import import_results
    from kernelpipe.ops import problem_from
    from kernelpipe.pipeline.config import Select

    given = {"k": k, "target": target, "method": method, "objective": objective}
    try:
        selection = Select.model_validate({key: value for key, value in given.items() if value is not None})
    except pydantic.ValidationError as error:
        raise InputError(f"--{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    try:
        timed = problem_from(yaml.safe_load(problem)) if problem else None
    except InputError as error:
        raise InputError(f"--problem: {error}") from None
    except (yaml.YAMLError, RecursionError, TypeError, ValueError):
        raise InputError("--problem must be a mapping, such as '{op: gemm, m: 8, n: 8, k: 8}'.") from None
    import_results(
        files, results, selection=selection, title=title, exclude=exclude or (), device=device, problem=timed
    )
    print((results / "report" / "summary.txt").read_text("utf-8").rstrip())
    print(f"Report: {results / 'report' / 'index.html'}")

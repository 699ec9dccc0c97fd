"""The table cells that the report's sections share."""

import json
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlencode

from kernelpipe.report import text
from kernelpipe.report.analysis import peak_factor, saving, set_runs, solved, work
from kernelpipe.report.document import Cell
from kernelpipe.report.results import DeviceResults
from kernelpipe.results.tables import Row


@dataclass
class Links:
    """Makes cells that open the details of one device's problems, variants and runs."""

    device: DeviceResults

    @cached_property
    def problems(self) -> dict[str, int]:
        return {problem: place for place, problem in enumerate(self.device.ops)}

    @cached_property
    def variants(self) -> dict[str, int]:
        return {variant: place for place, variant in enumerate(self.device.variants)}

    @cached_property
    def files(self) -> dict[str, str]:
        """Where the selected variants' sources lie in the report. The others' are packed with the details."""
        chosen = [
            row["variant"] for row in self.device.tables["selection"] if row["variant"] in self.variants
        ]
        return {
            variant: source_path(self.device, variant)
            for variant in chosen
            if self.device.source(variant) is not None
        }

    def problem(self, problem: str) -> Cell:
        name = text.one_line(self.device.ops[problem]["name"] or problem, 80)
        opens = self._fragment(
            problem, self.device.served.get(problem, self.device.best.get(problem, {})).get("variant")
        )
        return Cell(name, opens=opens, note="" if problem.startswith(name.rstrip("…")) else problem)

    def variant(self, variant: str, problem: str | None = None, label: str | None = None) -> Cell:
        if variant not in self.variants:
            return Cell(variant)
        return Cell(label or variant, opens=self._fragment(problem, variant), link=self.files.get(variant))

    def _fragment(self, problem: str | None, variant: str | None) -> str:
        """Ids, unlike positions, name the same row when the report is published again."""
        names = {"device": self.device.slug, "problem": problem, "variant": variant}
        return urlencode({key: name for key, name in names.items() if name})


def source_path(device: DeviceResults, variant: str) -> str:
    return f"sources/{device.slug}/{variant.replace('/', '_')}.cl"


def amount(value: float | None) -> Cell | None:
    return None if value is None else Cell(f"{value:,.10g}", value)


def score(device: DeviceResults, op: str, value: float | None, variants: list[str]) -> Cell | None:
    """Return a set's score or, if it leaves problems out and so has none, its coverage."""
    if not value and (covered := len(set_runs(device, op, variants))) < (whole := len(solved(device, op))):
        return Cell(f"covers {covered:,} of {whole:,}", tone="bad")
    return share(value)


def duration(seconds: float | None) -> Cell | None:
    return None if seconds is None else Cell(text.duration(seconds), seconds)


def share(value: float | None) -> Cell | None:
    return None if value is None else Cell(f"{value:.1%}", value)


def ratio(value: float, note: str = "") -> Cell:
    return Cell(text.times(value), value, tone="bad" if value < 1 else "good", note=note)


def size(nbytes: int | None) -> Cell | None:
    return Cell(text.size(nbytes), nbytes) if nbytes else None


def rate(device: DeviceResults, run: Row) -> Cell:
    (done, unit), fewer = work(device.ops[run["problem"]]), saving(device, run)
    notes = [f"as if direct: it multiplies {fewer:.3g}× less"] * (fewer > 1)
    note = "; ".join(notes + ["on tensor cores"] * (peak_factor(device, run) > 1))
    return Cell(text.rate(done / run["seconds"], unit), done / run["seconds"], note=note)


def uncertainty(run: Row) -> Cell | None:
    """Return the farther end of the median's confidence interval. One sample has none."""
    if run["low"] is None or run["high"] is None or run["low"] == run["high"]:
        return None
    spread = max(run["high"] - run["seconds"], run["seconds"] - run["low"]) / run["seconds"]
    return Cell(f"±{spread:.1%}", spread)


def parameters(variant: Row) -> str:
    params = [f"{name}={value}" for name, value in json.loads(variant["params"] or "{}").items()]
    return " ".join([*params, *map(text.without_paths, variant["options"] or [])])

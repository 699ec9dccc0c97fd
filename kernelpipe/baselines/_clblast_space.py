"""Candidates for CLBlast's main kernels. CLBlast checks no override, so its tuner's constraints are here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kernelpipe.baselines._clblast_library import Overrides

Point = tuple[int, ...]
Values = Mapping[str, int]


@dataclass(frozen=True)
class Space:
    kernel: str
    names: Sequence[str]
    fixed: Values
    others: Overrides  # what makes CLBlast run this kernel
    seeds: Mapping[str, Sequence[Point]]  # by the kind of device, the most promising first
    moves: Sequence[str]  # each names parameters that are halved or doubled together
    needs: Callable[[Values], tuple[int, int] | None]  # work-items and bytes of local memory, if it is valid

    def overrides(self, point: Point) -> Overrides:
        return {self.kernel: {**self.fixed, **dict(zip(self.names, point, strict=True))}, **self.others}

    def fits(self, point: Point, work_items: int, local_bytes: int) -> bool:
        needs = self.needs(dict(zip(self.names, point, strict=True)))
        return needs is not None and needs[0] <= work_items and needs[1] <= local_bytes

    def neighbours(self, point: Point) -> Iterator[Point]:
        for move in self.moves:
            for factor in 0.5, 2:
                pairs = zip(self.names, point, strict=True)
                yield tuple(max(1, int(v * factor)) if name in move.split() else v for name, v in pairs)


def _divides(*pairs: tuple[int, int]) -> bool:
    return all(part and whole % part == 0 for part, whole in pairs)


def _xgemm_needs(p: Values) -> tuple[int, int] | None:
    items = p["MDIMC"] * p["NDIMC"]
    valid = _divides(
        *((p[f"{x}DIM{y}"] * p[f"VW{x}"], p[f"{x}WG"]) for x, y in ("MC", "MA", "NC", "NB")),
        *((items // p[name], p["KWG"]) for name in ("MDIMA", "NDIMB")),
        (p["KWI"], p["KWG"]),
    )
    # More than 128 sums in a work-item spill, and take long to compile.
    if not valid or p["MWG"] * p["NWG"] > 128 * items or max(p["VWM"], p["VWN"]) > 16:
        return None
    return items, 4 * p["KWG"] * (p["SA"] * p["MWG"] + p["SB"] * p["NWG"])


def _xconvgemm_needs(p: Values) -> tuple[int, int] | None:
    items, tile = p["MDIMCD"] * p["NDIMCD"], p["WGD"]
    valid = _divides(
        *((p[f"{x}DIM{y}D"] * p[f"VW{x}D"], tile) for x, y in ("MC", "MA", "NC", "NB")),
        *((items // p[name], tile) for name in ("MDIMAD", "NDIMBD")),
        (p["KWID"], tile),
    )
    return (items, 8 * tile * (tile + p["PADB"])) if valid and tile <= 64 else None


XGEMM = Space(
    kernel="Xgemm",
    names="KWG KWI MDIMA MDIMC MWG NDIMB NDIMC NWG SA SB STRM STRN VWM VWN".split(),  # noqa: SIM905
    fixed={"GEMMK": 0, "KREG": 1},
    others={"GemmRoutine": {"XGEMM_MIN_INDIRECT_SIZE": 0}},
    seeds={
        "gpu": [
            (32, 2, 16, 16, 128, 16, 16, 128, 1, 1, 1, 1, 4, 4),
            (32, 2, 32, 32, 128, 8, 8, 64, 0, 1, 1, 1, 4, 4),  # CLBlast's entry for the RTX 4090
            (32, 2, 8, 8, 32, 16, 16, 64, 1, 1, 0, 0, 4, 4),  # and for the A100
            (32, 2, 32, 16, 128, 32, 8, 128, 1, 1, 1, 1, 4, 4),
            (32, 2, 16, 16, 128, 16, 8, 64, 1, 1, 1, 1, 4, 4),
            (32, 2, 16, 8, 64, 16, 8, 64, 1, 1, 1, 1, 4, 4),
        ],
        "cpu": [
            (32, 2, 4, 4, 64, 8, 8, 64, 0, 0, 0, 0, 16, 8),
            (32, 2, 4, 4, 64, 16, 16, 64, 0, 0, 0, 0, 8, 4),
            (32, 2, 4, 4, 64, 8, 8, 64, 1, 1, 0, 0, 16, 8),
        ],
    },
    moves=["KWG", "KWI", "MDIMC", "NDIMC", "MWG", "NWG", "MDIMA NDIMB", "VWM", "VWN"],
    needs=_xgemm_needs,
)
XCONVGEMM = Space(
    kernel="Xconvgemm",
    names="KWID MDIMAD MDIMCD NDIMBD NDIMCD PADA PADB VWMD VWND WGD".split(),  # noqa: SIM905
    fixed={},
    others={},
    seeds={
        "gpu": [
            (1, 8, 32, 32, 8, 0, 0, 1, 1, 32),  # CLBlast's entry for the A100
            (2, 32, 16, 32, 16, 1, 1, 1, 1, 64),
            (2, 32, 16, 32, 8, 1, 1, 1, 1, 32),
            (2, 32, 8, 32, 8, 1, 1, 1, 1, 32),
        ],
        "cpu": [(1, 8, 8, 8, 8, 0, 0, 1, 1, 32), (1, 8, 8, 8, 8, 0, 0, 4, 4, 32)],
    },
    moves=["NDIMCD", "MDIMCD", "WGD", "KWID", "MDIMAD", "NDIMBD", "VWND"],
    needs=_xconvgemm_needs,
)
SPACES = {"gemm": XGEMM, "conv": XCONVGEMM}

"""gemm_tiled with the splits of its sum as a parameter, which doubles its space for replaying searches."""

from kernelpipe.catalog import find_solver, load_solver

from .sizes import ceil_div

GemmTiled = type(load_solver(find_solver("gemm_tiled")))


class GemmSplit(GemmTiled):
    space = {**GemmTiled.space, "PIECES": [1, 4]}

    def split(self, params, extents):
        stages = ceil_div(extents[3], params["TILE_K"])
        chunk = ceil_div(stages, params["PIECES"])
        return ceil_div(stages, chunk), chunk * params["TILE_K"]

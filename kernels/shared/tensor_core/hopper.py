"""Where solvers that were written against 0.1.0 find `kernelpipe.backends.hopper`."""

from kernelpipe.backends.hopper import map_of_boxes, map_of_windows, retarget, unavailable

__all__ = ["map_of_boxes", "map_of_windows", "retarget", "unavailable"]

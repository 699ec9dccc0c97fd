"""For solvers written against 0.1.0, whose kernels take a tensor map in a buffer."""

from typing import Any

from kernelpipe.backends import backend_of, hopper
from kernelpipe.backends.hopper import retarget, unavailable

__all__ = ["map_of_boxes", "map_of_windows", "retarget", "unavailable"]


def map_of_boxes(queue: Any, buffer: Any, *description: Any) -> Any:
    return backend_of(queue).upload(hopper.map_of_boxes(queue, buffer, *description))


def map_of_windows(queue: Any, buffer: Any, *description: Any) -> Any:
    return backend_of(queue).upload(hopper.map_of_windows(queue, buffer, *description))

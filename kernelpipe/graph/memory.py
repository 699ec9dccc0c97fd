"""Which buffer holds each storage of a network."""

import operator
from typing import Any

from kernelpipe.graph.schedule import Schedule, Storage
from kernelpipe.graph.tracing import lifted, now
from kernelpipe.ops.dtypes import TYPES


def assign_buffers(schedule: Schedule) -> tuple[list[Any], dict[Storage, int]]:
    """Return each buffer's constant content or its bytes, either of which may be traced, and each storage's.

    A buffer is used again once the last layer that touches its storage has run. The inputs and outputs have
    theirs to themselves, so a caller's arrays can stand in for them.
    """
    memory: list[Any] = []
    places: dict[Storage, int] = {}
    free: list[int] = []

    def place(storage: Storage) -> None:
        size = lifted(operator.mul, storage.size, TYPES[storage.dtype].size)
        if storage.content is not None or not free:
            places[storage] = len(memory)
            memory.append(size if storage.content is None else storage.content)
            return
        # The smallest that is large enough, else the largest, which grows.
        at = min(free, key=lambda at: (now(memory[at]) < now(size), abs(now(memory[at]) - now(size))))
        free.remove(at)
        places[storage], memory[at] = at, size if size is memory[at] else lifted(max, size, memory[at])

    last = {storage: layer for layer in schedule.layers for storage in layer.storages.values()}
    ends = dict.fromkeys(storage for storage, _ in (*schedule.inputs.values(), *schedule.outputs.values()))
    for storage in ends:
        place(storage)
    for layer in schedule.layers:
        own = dict.fromkeys(layer.storages.values())
        for storage in (storage for storage in own if storage not in places):
            place(storage)
        free += [places[s] for s in own if last[s] is layer and s.content is None and s not in ends]
    return memory, places

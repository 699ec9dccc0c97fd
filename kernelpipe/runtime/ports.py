"""A network's inputs and outputs. They are copied, unless a CPU can use them where they lie."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernelpipe.backends.base import Backend, Buffer
from kernelpipe.errors import InputError
from kernelpipe.runtime.operands import aligned_empty, require_packed
from kernelpipe.runtime.sequence import BoundSequence


class Port(NamedTuple):
    place: int  # in the sequence's memory
    shape: tuple[int, ...]
    dtype: np.dtype


def run(
    backend: Backend,
    sequence: BoundSequence,
    inputs: Mapping[str, Port],
    outputs: Mapping[str, Port],
    arrays: Mapping[str, Any],
    out: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the outputs: on the device and without waiting if the inputs are there, else on the host."""
    given = [*arrays.items(), *out.items()]
    on_device = any(backend.is_array(array) for _, array in given)
    for name, array in given:
        if not (backend.is_array(array) if on_device else isinstance(array, np.ndarray | np.generic)):
            raise InputError("Pass numpy arrays for all of the inputs and out, or pyopencl arrays for all.")
        if on_device and array.size:
            require_packed(f"'{name}'", array)
            backend.extent(f"'{name}'", array)
    for name, array in out.items():
        _, shape, dtype = outputs[name]
        writable = on_device or (isinstance(array, np.ndarray) and array.flags.carray)
        if (array.shape, array.dtype) != (shape, dtype) or not writable:
            raise InputError(f"out['{name}'] must be a writable, contiguous {dtype} array of shape {shape}.")
    backend.wait_for([array.events for _, array in given] if on_device else ())
    buffers: dict[int, Buffer] = {}  # by place, which an output may have in common with another port
    for name, array in arrays.items():
        at = inputs[name].place
        lent = isinstance(array, np.ndarray) and sequence.lend(at, array, written=False)
        buffers[at] = lent or sequence.own(at)
        if array.size and on_device:
            backend.copy(buffers[at], array.base_data, array.nbytes, start=array.offset)
        elif array.size and not lent:
            backend.write(buffers[at], array)
    make: Any = backend.new_array if on_device else aligned_empty
    results = {name: out[name] if name in out else make(*port[1:]) for name, port in outputs.items()}
    for name, (at, *_) in outputs.items():
        if at not in buffers:  # an array of `out` may overlap an input
            lent = not on_device and name not in out and sequence.lend(at, results[name], written=True)
            buffers[at] = lent or sequence.own(at)
    try:
        sequence.launch()
        for name, array in results.items():
            buffer = buffers[outputs[name].place]
            if array.size and on_device:
                # The copy follows all of its old events.
                array.events[:] = [backend.copy(array.base_data, buffer, array.nbytes, array.offset)]
            elif array.size:
                backend.read(buffer, array)
    except BaseException:
        backend.finish()  # the kernels may be working in memory that is about to be freed
        raise
    backend.flush()
    return results

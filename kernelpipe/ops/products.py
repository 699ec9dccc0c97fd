"""What GEMM and convolution share: they may run on tensor cores, whose sums err more than float32's."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops.dtypes import DTYPES
from kernelpipe.ops.epilogue import SUM, WHOLE, applied, checked, extras, macros
from kernelpipe.ops.expression import parse
from kernelpipe.ops.expression.verifying import id_words
from kernelpipe.ops.problem import Arrays, Problem, Tensor

TF32_ROUNDOFF = 2.0**-11


@dataclass(frozen=True, kw_only=True)
class SumOfProducts(Problem):
    """`tf32` allows a solver to round float32 inputs to 10 bits. docs/method.md derives the bounds.

    epilogue.py describes the `epilogue`.
    """

    form_fields: ClassVar[tuple[str, ...]] = ("dtype", "tf32")
    may_give_nan = True

    tf32: bool = False
    epilogue: str = ""

    def check(self) -> None:
        if self.tf32 and self.dtype != "float32":
            raise InputError(f"tf32 is for float32, and dtype is {self.dtype}. Leave one of them out.")
        if self.epilogue:
            text = str(checked(self.epilogue))
            object.__setattr__(self, "epilogue", "" if text == SUM else text)

    @property
    def channel_steps(self) -> tuple[int, int]:
        """How far apart the output's channels lie, and how many they are."""
        raise NotImplementedError

    @property
    def extra_inputs(self) -> tuple[str, ...]:
        return extras(self.epilogue)

    def with_extras(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the tensors with the epilogue's inputs before the output, which is the last."""
        if not self.epilogue:
            return tensors
        name, output = tensors.popitem()
        for extra in self.extra_inputs:
            shape = output.shape if extra in WHOLE else self.channel_steps[1:]
            tensors[extra] = Tensor(shape, "in", self.dtype)
        return tensors | {name: output}

    @property
    def kernel_macros(self) -> str:
        return self.epilogue and macros(self.epilogue)

    @property
    def without_epilogue(self) -> Self:
        return self.replace(epilogue="") if self.epilogue else self

    @property
    def sum_error_terms(self) -> tuple[float, float]:
        """What a sum may be off by before its epilogue, as factors on its magnitude and on its size."""
        return self.error_terms[0], self.tf32 * 4 * TF32_ROUNDOFF

    def after_epilogue(self, exact: Any, magnitude: Any, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        if not self.epilogue:
            return exact, magnitude
        (plane, channels), shape = self.channel_steps, self.tensors()[self.output].shape
        sums, (unit, slack) = np.reshape(exact, (-1, channels, plane)), self.sum_error_terms
        errors = unit * np.reshape(magnitude, sums.shape) + slack * np.abs(sums)
        arrays = {
            name: inputs[name].reshape(sums.shape if name in WHOLE else (channels, 1))
            for name in self.extra_inputs
        }
        values, magnitudes = applied(self.epilogue, sums, errors, arrays, self.dtype, unit)
        return values.reshape(shape), magnitudes.reshape(shape)

    def lend_epilogue(self, cases: Sequence[Self]) -> list[Self]:
        changes = {name: getattr(self, name) for name in (*self.form_fields, "epilogue")}
        lent = []
        for case in cases if self.epilogue else ():
            with contextlib.suppress(InputError):
                lent.append(case.replace(**changes))
        return lent

    @cached_property
    def id(self) -> str:
        if not self.epilogue:
            return super().id
        return f"{self.without_epilogue.id}-{id_words(parse(self.epilogue), self.epilogue)}"

    @classmethod
    def forms(cls, dtypes: Sequence[str], layouts: Sequence[str]) -> list[dict[str, Any]]:
        plain = super().forms(dtypes, layouts)
        return plain + [form | {"tf32": True} for form in plain if form["dtype"] == "float32"]

    @property
    def uses_float32_units(self) -> bool:
        return super().uses_float32_units and not self.tf32

    @property
    def fewest_terms(self) -> int:
        """The length of the shortest sum that is not empty."""
        return self.extents[3]

    @property
    def error_terms(self) -> tuple[float, float, float]:
        on_magnitude, on_result, tiny = super().error_terms
        if self.tf32 or self.dtype in ("float16", "bfloat16"):
            on_magnitude += math.sqrt(self.extents[3]) / 2 * DTYPES["float32"].roundoff
        if self.tf32:
            on_magnitude += min(4, 16 / math.sqrt(self.fewest_terms)) * TF32_ROUNDOFF
            on_result += 4 * TF32_ROUNDOFF
        return on_magnitude, on_result, tiny

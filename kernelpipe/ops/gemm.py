"""Row-major matrix multiplication: c = alpha·a·b + beta·c."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from kernelpipe.errors import InputError
from kernelpipe.ops.dtypes import DTYPES, TYPES
from kernelpipe.ops.epilogue import SUM, checked
from kernelpipe.ops.expression import call
from kernelpipe.ops.fields import coerced
from kernelpipe.ops.matrices import Matrices
from kernelpipe.ops.problem import Arrays, Reader, Tensor, scaled, shrunk_size
from kernelpipe.ops.products import SumOfProducts

ADJACENT = -1  # as a batch stride: each matrix starts one row after the last row of the one before


@dataclass(frozen=True, kw_only=True)
class Gemm(SumOfProducts):
    """`a` is batch×m×k, or batch×k×m with `trans_a`; `b` is batch×k×n, or batch×n×k with `trans_b`.

    The `placement` fields count elements. A matrix that has one of them is a view of a flat buffer, and what
    lies between the rows of such a `c` is kept.
    """

    op = "gemm"
    when_overwritten = "when beta is 0"
    aliases = ("bias", "relu")
    # A solver that handles these names them in its `features`.
    placement: ClassVar[tuple[str, ...]] = (
        *("lda", "ldb", "ldc", "a_offset", "b_offset", "c_offset", "a_stride", "b_stride", "c_stride"),
    )

    m: int
    n: int
    k: int
    batch: int = 1
    trans_a: bool = False
    trans_b: bool = False
    alpha: float = 1.0
    beta: float = 0.0
    lda: int = 0  # from one stored row to the next. 0 stands for the row's length
    ldb: int = 0
    ldc: int = 0
    a_offset: int = 0
    b_offset: int = 0
    c_offset: int = 0
    a_stride: int = ADJACENT  # from one matrix to the next. With 0, the whole batch shares one input
    b_stride: int = ADJACENT
    c_stride: int = ADJACENT

    @classmethod
    def expand(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """`bias` and `relu` spell an epilogue. The bias is added before any other, and ReLU comes last."""
        flags = {name: coerced(name, fields.pop(name, False), bool) for name in Gemm.aliases}
        if not any(flags.values()):
            return fields
        epilogue = checked(coerced("epilogue", fields.get("epilogue") or SUM, str))
        if flags["bias"] and "bias" not in epilogue.names:
            epilogue = epilogue.substitute({SUM: call("add", SUM, "bias")})
        return fields | {"epilogue": str(call("relu", epilogue) if flags["relu"] else epilogue)}

    def check(self) -> None:
        super().check()
        self.require_positive("m", "n", "k", "batch")
        if self.packed:
            return
        for name in "abc":
            self._check_placement(name)
        c = self.matrices("c")
        if not c.view.nested:
            raise InputError(f"c_stride is {c.stride}, so the matrices of c overlap. Raise it.")
        if self.epilogue and not c.packed:
            raise InputError("an epilogue needs a packed c. Leave out ldc, c_offset and c_stride.")

    def _check_placement(self, name: str) -> None:
        ld, offset, stride = self._placement_of(name)
        rows, columns = self.matrices(name)[1:3]
        if ld and ld < columns:
            raise InputError(f"ld{name} is {ld}, but a row of {name} has {columns} elements. Raise it.")
        if offset < 0 or stride < ADJACENT:
            raise InputError(f"{name}_offset and {name}_stride must not be negative.")
        # Equal problems have one id.
        if rows == 1 or ld == columns:
            object.__setattr__(self, f"ld{name}", 0)
        if self.batch == 1 or stride == rows * self.matrices(name).pitch:
            object.__setattr__(self, f"{name}_stride", ADJACENT)

    def _placement_of(self, name: str) -> tuple[int, int, int]:
        return getattr(self, f"ld{name}"), getattr(self, f"{name}_offset"), getattr(self, f"{name}_stride")

    def matrices(self, name: str) -> Matrices:
        """Return where `a`, `b` or `c` lies in its buffer."""
        rows, columns = {"a": (self.m, self.k), "b": (self.k, self.n), "c": (self.m, self.n)}[name]
        if name != "c" and getattr(self, f"trans_{name}"):
            rows, columns = columns, rows
        # Comparisons are factors here, so that a plan has no case for each of them.
        ld, offset, stride = self._placement_of(name)
        pitch, packed = ld + (ld == 0) * columns, abs(ld) + abs(offset) + abs(stride - ADJACENT) == 0
        stride = (stride + (stride == ADJACENT) * (rows * pitch - ADJACENT)) * (self.batch > 1)
        return Matrices(self.batch, rows, columns, offset, pitch, stride, packed)

    @property
    def packed(self) -> bool:
        return sum(self.matrices(name).packed for name in "abc") == 3

    @property
    def without_placement(self) -> Self:
        return self.replace(**{name: getattr(Gemm, name) for name in self.placement})

    @property
    def scalars(self) -> tuple[Any, Any]:
        """Alpha and beta, as a launch passes them."""
        if self.dtype == "float64":
            return np.float64(self.alpha), np.float64(self.beta)
        return self.alpha, self.beta

    def tensors(self) -> dict[str, Tensor]:
        a, b, c = map(self.matrices, "abc")
        tensors = {
            "a": Tensor(a.buffer_shape, "in", self.dtype),
            "b": Tensor(b.buffer_shape, "in", self.dtype),
            "c": Tensor(c.buffer_shape, "inout" if not c.packed or self.beta else "out", self.dtype),
        }
        return self.with_extras(tensors)

    @property
    def channel_steps(self) -> tuple[int, int]:
        return 1, self.n

    @property
    def extents(self) -> tuple[int, int, int, int]:
        return self.batch, self.m, self.n, self.k

    @property
    def strides(self) -> tuple[int, int, int, int]:
        """The distance between neighbours in `a` along m and k, and in `b` along k and n."""
        a, b = map(self.matrices, "ab")
        a_m, a_k = (1, a.pitch) if self.trans_a else (a.pitch, 1)
        b_k, b_n = (1, b.pitch) if self.trans_b else (b.pitch, 1)
        return a_m, a_k, b_k, b_n

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        # The gaps are not moved, and a shared input is read once.
        a, b, c = map(self.matrices, "abc")
        inputs = sum((1 + (x.batch - 1) * (x.stride > 0)) * x.rows * x.columns for x in (a, b))
        outputs = c.batch * c.rows * c.columns * (1 + (self.beta != 0))
        extras = sum(self.tensors()[name].size for name in self.extra_inputs)
        return (inputs + outputs + extras) * TYPES[self.dtype].size

    @property
    def unread(self) -> tuple[str, ...]:
        return () if self._rounded(self.alpha) else ("a", "b")  # as in BLAS

    def reference(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        (a, b), c = self._operands(inputs), self.matrices("c")
        results = self._scale(a @ b, np.abs(a) @ np.abs(b), c.view.of(inputs["c"]) if self.beta else 0.0)
        if c.packed:
            return self.after_epilogue(*results, inputs)
        exact, magnitude = inputs["c"].copy(), np.zeros(c.buffer_shape)
        c.view.of(exact)[...], c.view.of(magnitude)[...] = results
        return exact, magnitude

    def reference_launch(self) -> tuple[str, int, tuple[Any, ...]]:
        blocks = self.batch * -(-self.m // 4) * -(-self.n // 4)
        a, b, c = map(self.matrices, "abc")
        places = map(np.int64, (a.offset, a.stride, b.offset, b.stride, c.offset, c.stride, c.pitch))
        sizes = (*self.extents, *self.strides, *places, DTYPES[self.dtype].code)
        return (
            "gemm_reference",
            blocks if c.packed else max(blocks, *c.buffer_shape),
            ("a", "b", "c", "expected", "magnitude", *sizes, self.alpha, self.beta),
        )

    def reference_at(self, read: Reader, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b, c = map(self.matrices, "abc")
        (batch, row, column), step = c.nearest(where[:, None]), np.arange(self.k)
        a_at = (batch, step, row) if self.trans_a else (batch, row, step)
        b_at = (batch, column, step) if self.trans_b else (batch, step, column)
        terms = read("a", a.at(*a_at)) * read("b", b.at(*b_at))
        old = read("c", where) if self.beta or not c.packed else 0.0
        exact, magnitude = self._scale(terms.sum(1), np.abs(terms).sum(1), old)
        inside = c.at(batch, row, column)[:, 0] == where
        return np.where(inside, exact, old), np.where(inside, magnitude, 0)

    def suspects(self, inputs: Arrays) -> dict[str, np.ndarray]:
        if not self.matrices("c").packed:
            return {}
        a, b = self._operands(inputs)
        exact, _ = self.reference(inputs)
        found = {"the result is transposed": exact.swapaxes(1, 2).reshape(exact.shape)}
        for lost in (
            () if self.epilogue else sorted({self.k % tile or tile for tile in (1, 2, 4, 8, 16, 32, 64)})
        ):
            tail = a[:, :, -lost:] @ b[:, -lost:]
            found[f"the sum lacks its last {lost} of {self.k} K steps"] = (
                exact - self._rounded(self.alpha) * tail
            )
        return found

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        sizes = [(1, 1, 1), (1, 37, 13), (31, 1, 17), (23, 19, 1), (53, 67, 59), (64, 64, 64), (7, 5, 1031)]
        for tile in tiles:
            sizes += [(tile + 1, tile - 1, tile + 1), (tile - 1, tile + 1, tile - 1), (tile, tile, tile)]
            sizes += [(tile + 4, 2 * tile + 4, tile + 4)]
        cases = [cls(m=m, n=n, k=k, trans_a=a, trans_b=b) for m, n, k in sizes for a, b in _TRANSPOSES]
        # Each matrix once passes a 16-bit index.
        cases += [cls(m=m, n=n, k=k) for m, n, k in ((264, 3, 264), (3, 264, 264), (264, 264, 3))]
        for m, n, k in (13, 29, 11), (64, 64, 64), (12, 8, 1028):
            for a, b in _TRANSPOSES:
                base = cls(m=m, n=n, k=k, trans_a=a, trans_b=b)
                cases += [base.replace(batch=3), base.replace(alpha=-0.5), base.replace(alpha=2, beta=0.25)]
        for a, b in _TRANSPOSES:
            ragged, whole = (
                cls(m=m, n=n, k=k, trans_a=a, trans_b=b) for m, n, k in ((13, 29, 11), (8, 72, 72))
            )
            cases += [ragged._spaced(3, 5), whole._spaced(8, 16), whole._spaced(8, 1), whole._spaced(1, 0)]
            cases.append(whole.replace(batch=2, n=8, k=1032, beta=-0.5 * a)._spaced(8, 8, gap=8 + b))
            # One shared input, and matrices of c that lie side by side.
            cases.append(
                whole.replace(batch=3, ldc=3 * 72, c_stride=72, **{"a_stride" if a else "b_stride": 0})
            )
        return cases

    @classmethod
    def long_sums(cls, length: int) -> list[Self]:
        sizes = [(1, 2, length), (8, 8, length // 64 * 64)]
        sizes += [(64, 64, length // 64 * 64)] * (length < 2**18)  # for solvers that need whole tiles
        return [cls(m=m, n=n, k=k, trans_a=a, trans_b=b) for m, n, k in sizes for a, b in _TRANSPOSES]

    def nearby(self, rng: np.random.Generator) -> Self:
        batch = scaled(self.batch, rng) if self.batch > 1 else 1
        return self._resized(m=scaled(self.m, rng), n=scaled(self.n, rng), k=scaled(self.k, rng), batch=batch)

    def shrunk(self, limit: int) -> Self:
        sizes = {name: shrunk_size(getattr(self, name), limit) for name in "mnk"}
        return self._resized(batch=min(self.batch, limit // 16), **sizes)

    def lopsided(self, limit: int) -> list[Self]:
        small = self.shrunk(limit)
        return [small._resized(k=self.k), small._resized(m=shrunk_size(self.m, 32 * limit))]

    def _spaced(self, pad: int, offset: int, gap: int = 0) -> Self:
        """Return a packed problem with room after each row, before the first and after each matrix."""
        fields: dict[str, int] = {}
        for name in "abc":
            rows, columns = self.matrices(name)[1:3]
            fields |= {f"ld{name}": columns + pad, f"{name}_offset": offset}
            fields[f"{name}_stride"] = rows * (columns + pad) + gap
        return self.replace(**fields)

    def _resized(self, **sizes: int) -> Self:
        """Return it with other sizes. Rows stay as aligned as they were, and a shared input stays shared."""
        resized, fields = self.without_placement.replace(**sizes), {}
        for name in "abc":
            old, new = self.matrices(name), resized.matrices(name)
            fields[f"ld{name}"] = new.columns + (old.pitch - old.columns) % 64
            fields[f"{name}_offset"] = old.offset % 64
            fields[f"{name}_stride"] = ADJACENT if old.stride or old.batch == 1 else 0
        return resized.replace(**fields)

    def _operands(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        a, b = (self.matrices(name).view.of(inputs[name]) for name in "ab")
        return a.swapaxes(1, 2) if self.trans_a else a, b.swapaxes(1, 2) if self.trans_b else b

    def _rounded(self, scalar: float) -> float:
        """Return alpha or beta as a kernel receives it."""
        return scalar if self.dtype == "float64" else float(np.float32(scalar))

    def _scale(self, product: np.ndarray, magnitude: np.ndarray, old: Any) -> tuple[np.ndarray, np.ndarray]:
        alpha, beta = self._rounded(self.alpha), self._rounded(self.beta)
        added = beta * old if self.beta else 0.0
        if self.unread:
            product = magnitude = np.zeros_like(product)
        return alpha * product + added, abs(alpha) * magnitude + np.abs(added)


_TRANSPOSES = ((False, False), (False, True), (True, False), (True, True))

"""A problem: an op with sizes, types and layout."""

import contextlib
import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import numpy as np

from kernelpipe.errors import InputError, suggest
from kernelpipe.ops.dtypes import FLOATS, TYPES
from kernelpipe.ops.expected import expected_outputs
from kernelpipe.ops.fields import FLOAT32_MAX as FLOAT32_MAX
from kernelpipe.ops.fields import LARGEST_EXTENT as LARGEST_EXTENT
from kernelpipe.ops.fields import coerced, id_word
from kernelpipe.ops.mistakes import blaming, mistake

Arrays = Mapping[str, np.ndarray]
Reader = Callable[[str, np.ndarray], np.ndarray]  # a tensor's name and flat indices, to float64 values
_Op = TypeVar("_Op", bound="Problem")

OPS: dict[str, type["Problem"]] = {}

# A float32 sum of zero-mean products errs by about 0.4 roundoffs of the sum of their magnitudes, whatever
# its length, with an exponential tail. docs/method.md derives this.
ROUNDOFFS = 16
_PASSES = {"in": 1, "out": 1, "inout": 2, "zeros": 0, "unchecked": 1}  # over a tensor of each role


class Tensor(NamedTuple):
    """A buffer of a problem. One that the problem leaves out, such as an absent bias, holds zeros.

    An `unchecked` one is an input that a kernel may write, and that nothing is compared with.
    """

    shape: tuple[int, ...]
    role: Literal["in", "out", "inout", "zeros", "unchecked"] = "in"
    dtype: str = "float32"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * TYPES[self.dtype].size


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The base of every op. A subclass adds its fields, tensors, FLOPs and float64 reference."""

    op: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()  # the keys that `expand` turns into fields
    # Fields that a solver sees only at their default, unless its `features` name them.
    optional: ClassVar[tuple[str, ...]] = ()
    size_fields: ClassVar[tuple[str, ...]] = ()  # what the default `edge_cases` and `nearby` vary
    form_fields: ClassVar[tuple[str, ...]] = ("dtype",)  # how it is stored and computed
    known_dtypes: ClassVar[tuple[str, ...]] = FLOATS  # a built-in op's; a user's op may have any
    batch_field: ClassVar[str | None] = None  # what a workload's `batch` sets
    memory_bound: ClassVar[bool] = False  # its rate is then counted in bytes
    may_give_nan: ClassVar[bool] = False  # NaN in its reference is then an answer, and no mistake
    when_overwritten: ClassVar[str] = ""  # says when the old output must not be read, if that depends

    dtype: str = "float32"

    def __init_subclass__(cls) -> None:
        # A field may have the name of something here, which must not become its default.
        for name in inspect.get_annotations(cls):
            if name not in vars(cls) and callable(vars(Problem).get(name)):
                setattr(cls, name, dataclasses.field())
        if "op" in vars(cls):
            if _is_users(cls):
                _check_definition(cls)
            OPS[cls.op] = cls

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, coerced(field.name, getattr(self, field.name), field.type))
        if self.dtype not in (known := TYPES if _is_users(type(self)) else self.known_dtypes):
            raise InputError(f"'{self.dtype}' is no dtype of {self.op}. {suggest(self.dtype, known)}")
        self.require_positive(*self.size_fields)
        self.check()

    # What an op defines.

    def check(self) -> None:
        """Raise InputError if the fields describe no computation."""

    def tensors(self) -> dict[str, Tensor]:
        """Return the buffers by name. At least one has the role `out` or `inout`."""
        raise NotImplementedError

    @property
    def flops(self) -> int:
        raise NotImplementedError

    def inputs(self, rng: np.random.Generator) -> Mapping[str, Any]:
        """Return arrays for some inputs, and start values for outputs. The other inputs are random."""
        return {}

    def reference(self, inputs: Arrays) -> Any:
        """Return the output before any fused ReLU, and the sum of the magnitudes of each element's terms.

        The output alone will do, and several go in a dict. Floats arrive as float64.
        """
        raise NotImplementedError

    @classmethod
    def expand(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Replace the shorthands that a user may write, `aliases`, with fields."""
        return fields

    @property
    def mirrored(self) -> tuple[str, ...]:
        """With a fused ReLU, the inputs whose negation flips the sign of what enters it. Else nothing."""
        return ()

    @property
    def unread(self) -> tuple[str, ...]:
        """The inputs whose values must not reach the result. A library gives the kernel zeros for them."""
        return ()

    @property
    def kernel_macros(self) -> str:
        """The `#define`s that go before a variant's source. A variant is built once for each such text."""
        return ""

    @property
    def without_epilogue(self) -> Self:
        """The problem that the search times in its place, and whose reference `after_epilogue` completes."""
        return self

    def after_epilogue(self, exact: Any, magnitude: Any, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return exact, magnitude

    def lend_epilogue(self, cases: Sequence[Self]) -> list[Self]:
        """Return edge cases in this problem's form, with its epilogue."""
        return []

    def suspects(self, inputs: Arrays) -> dict[str, np.ndarray]:
        """Return what common mistakes would give in place of `reference`, to name the cause of a failure."""
        return {}

    @classmethod
    def edge_cases(cls, tiles: Sequence[int]) -> list[Self]:
        """Return small problems with ones, primes, sizes around each tile size, and the op's options."""
        usual = dict(zip(cls.size_fields, itertools.cycle((7, 5, 3))))
        sizes = sorted({1, 2, 13, 67, *(tile + step for tile in tiles for step in (-1, 0, 1, tile + 1))})
        specs = [dict.fromkeys(usual, 1)] + [usual | {name: size} for name in usual for size in sizes]
        cases = []
        for spec in specs if usual else ():
            with contextlib.suppress(InputError):
                cases.append(_tried_out(cls, spec))
        return cases

    @classmethod
    def long_sums(cls, length: int) -> list[Self]:
        """Return small problems whose sums have about this many terms. A solver gets one of them."""
        cases = []
        for name in cls.size_fields:
            with contextlib.suppress(InputError):
                cases.append(_tried_out(cls, dict.fromkeys(cls.size_fields, 2) | {name: length}))
        # The size that is summed over leaves the outputs small.
        return [
            case
            for case in cases
            if case.flops < 256 * length and case.tensors()[case.output].size < length // 2
        ]

    @property
    def finite_inputs(self) -> tuple[str, ...]:
        """The inputs in which the op does not say where a NaN or an infinity leads."""
        return ()

    def nearby(self, rng: np.random.Generator) -> Self:
        """Return a random problem of the same kind with other sizes, for fitting dispatch."""
        with contextlib.suppress(InputError):
            sizes = {name: scaled(getattr(self, name), rng) for name in self.size_fields}
            return _tried_out(type(self), self.fields() | sizes) if sizes else self
        return self

    def shrunk(self, limit: int) -> Self:
        """Return a problem with the same macros and sizes up to about `limit`, to check a new build on."""
        return self

    def lopsided(self, limit: int) -> list[Self]:
        """Return others that stay large in one way, since a solver may split a sum by its work's shape."""
        return []

    @property
    def extents(self) -> tuple[int, int, int, int]:
        """The work as a batched matrix product: batch, rows, columns and reduction length."""
        return 1, 1, self.tensors()[self.output].size, 1

    # An op whose float64 reference is too slow at large sizes also defines the next two.

    def reference_launch(self) -> tuple[str, int, tuple[Any, ...]] | None:
        """Return a float64 kernel of `ops/OP.cl`: its name, work-items and arguments (as in a Launch).

        It fills the buffers `expected` and `magnitude` with what `reference` returns.
        """
        return None

    def reference_at(self, read: Reader, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `reference` for the output elements with these flat indices."""
        raise NotImplementedError

    # What follows from those.

    def exact(self, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Return `reference`'s values and magnitudes for the first output."""
        return expected_outputs(self, inputs)[self.output][:2]

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(name for name, tensor in self.tensors().items() if tensor.role in ("out", "inout"))

    @cached_property
    def output(self) -> str:
        """The first output, which is the only one of most ops."""
        return self.output_names[0]

    @cached_property
    def form_values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self.form_fields)

    @classmethod
    def forms(cls, dtypes: Sequence[str], layouts: Sequence[str]) -> list[dict[str, Any]]:
        """Return each setting of the form's fields that a solver for these types and layouts may meet."""
        stored = [{"layout": layout} for layout in layouts] or [{}]
        return [{"dtype": dtype} | layout for dtype in dtypes for layout in stored]

    @property
    def uses_float32_units(self) -> bool:
        """Does the device's float32 FMA rate limit it? Matrix units pass that on narrower types."""
        return all(tensor.dtype == "float32" for tensor in self.tensors().values())

    @property
    def bytes(self) -> int:
        """The least traffic: each input read once and the output written once."""
        return sum(tensor.nbytes * _PASSES[tensor.role] for tensor in self.tensors().values())

    @property
    def error_terms(self) -> tuple[float, float, float]:
        """The error bound's factors on the magnitude and on the exact result, and its constant."""
        return _usual_terms(self.tensors()[self.output].dtype)

    def error_terms_of(self, name: str) -> tuple[float, float, float]:
        return self.error_terms if name == self.output else _usual_terms(self.tensors()[name].dtype)

    def fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def spec(self) -> dict[str, Any]:
        """Return the plain data that `problem_from` reads. Fields at their default stay out."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        return {"op": self.op} | {
            key: value for key, value in self.fields().items() if value != defaults[key]
        }

    @cached_property
    def id(self) -> str:
        """A stable, readable name, such as `gemm-m512-n384-k1000-trans_a`."""
        return "-".join(id_word(key, value) for key, value in self.spec().items())

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def require_positive(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}, but must be at least 1.")


def problem_from(spec: Mapping[str, Any], ops: Mapping[str, type[Problem]] = OPS) -> Problem:
    """Build a problem from a mapping such as `{op: gemm, m: 512, n: 384, k: 1000}`."""
    fields = dict(spec)
    op = fields.pop("op", None)
    if op is None:
        raise InputError(f"a problem needs an 'op'. {suggest('', ops)}")
    if not isinstance(op, str) or op.lower() not in ops:
        raise InputError(f"'{op}' is no op. {suggest(op, ops)}")
    kind = ops[op.lower()]
    if "__dataclass_fields__" not in vars(kind) and inspect.get_annotations(kind):
        raise InputError(f"{inspect.getfile(kind)}: put @dataclass(frozen=True) above {kind.__name__}.")
    declared = dataclasses.fields(kind)
    known = [*(field.name for field in declared), *kind.aliases]
    for key in fields:
        if key not in known:
            raise InputError(f"{kind.op} has no field '{key}'. {suggest(key, known)}")
    fields = kind.expand(fields)
    missing = [f.name for f in declared if f.default is dataclasses.MISSING and f.name not in fields]
    if missing:
        raise InputError(f"{kind.op} needs {', '.join(missing)}. Add {'them' if missing[1:] else 'it'}.")
    return _tried_out(kind, fields) if _is_users(kind) else kind(**fields)


def _is_users(kind: type[Problem]) -> bool:
    return not kind.__module__.startswith("kernelpipe.")


def _check_definition(kind: type[Problem]) -> None:
    if not (isinstance(kind.op, str) and kind.op.isidentifier() and kind.op.islower()):
        raise InputError(f"op is {kind.op!r}, but must be one lower-case word, such as 'row_sum'.")
    if kind.op in OPS and not _is_users(OPS[kind.op]):
        raise InputError(f"'{kind.op}' is a built-in op. Give yours another name.")
    for name in inspect.get_annotations(kind):
        if name in ("name", "weight", "problem", "workload", "flops", "bytes", "spec", "id", "output"):
            raise InputError(f"'{name}' has a meaning for every problem. Give the field another name.")
    for name in "tensors", "flops", "reference":
        if getattr(kind, name) is getattr(Problem, name):
            raise InputError(f"{kind.__name__} must define {name}.")


def _tried_out(kind: type[_Op], fields: dict[str, Any]) -> _Op:
    """Build a problem of a user's op, so that a mistake in the class shows here and not inside a stage."""
    with blaming(kind):
        problem = kind(**fields)
        tensors = problem.tensors()
        if not isinstance(tensors, Mapping) or not all(isinstance(t, Tensor) for t in tensors.values()):
            raise mistake(kind, "tensors", "tensors() must return a dict of kernelpipe.Tensor, by name.")
        for name, tensor in tensors.items():
            for what, given, known in ("role", tensor.role, _PASSES), ("dtype", tensor.dtype, TYPES):
                if not isinstance(given, str) or given not in known:
                    raise mistake(
                        kind, "tensors", f"'{name}' has the {what} {given!r}. {suggest(given, known)}"
                    )
            if not isinstance(tensor.shape, tuple | list):
                raise mistake(kind, "tensors", f"the shape of '{name}' must be a tuple, such as (self.n,).")
        if not problem.output_names:
            raise mistake(kind, "tensors", "at least one tensor must have the role 'out' or 'inout'.")
        if callable(problem.flops):
            raise mistake(kind, "flops", "put @property above flops.")
        if problem.flops < 1 or min(min((*t.shape, t.nbytes)) for t in tensors.values()) < 1:
            raise InputError(f"{problem.id} has an empty tensor or no FLOPs. Raise its sizes.")
        hash((problem, problem.bytes))
    return problem


def _usual_terms(dtype: str) -> tuple[float, float, float]:
    storage = TYPES[dtype]
    # The reference of a float64 output errs as much as the kernel does.
    summed = 2 * storage.roundoff if dtype == "float64" else min(storage.roundoff, TYPES["float32"].roundoff)
    return ROUNDOFFS * summed, storage.roundoff, storage.tiny


def scaled(size: int, rng: np.random.Generator) -> int:
    """Return a size within a factor of 3, most often a multiple of 8 as the sizes of real layers are."""
    moved = size * 3 ** rng.uniform(-1, 1)
    step = 8 if moved >= 8 and rng.random() < 0.75 else 1
    return max(1, round(moved / step) * step)


def shrunk_size(size: int, limit: int) -> int:
    """Return a size near the limit, or the size itself. It stays as aligned or ragged as it was."""
    return min(size, limit // 32 * 32 + size % 32)


def shrunk_shape(sizes: Sequence[int], limit: int) -> list[int]:
    shape = [shrunk_size(size, limit) for size in sizes]
    for axis in range(len(shape) - 1):
        shape[axis] = shape[axis] if math.prod(shape) <= 8 * limit**2 else min(shape[axis], 2)
    return shape

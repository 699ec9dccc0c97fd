"""Boda's op lists: one op a line, as nested `(name=value,...)` lists, in either dialect."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernelpipe.errors import InputError
from kernelpipe.formats.common import Entry, File, Item, NotSupported, dtype_of, excerpt, whole
from kernelpipe.ops import Conv, Gemm, Problem

TITLE = "a Boda op list"
DEEPEST = 16

Tree = dict[str, Any]  # a value is text or a Tree

_NAME = re.compile(r"\s*([^(),\\=]*)")
_SPACE = re.compile(r"\s*")
_LEAF_PART = re.compile(r"\\.|[(),]|[^(),\\]+", re.DOTALL)


def parse(text: str) -> Tree:
    """Read one list. An error quotes the text at the spot."""
    tree, end = _list(text, _skip(text, 0), 1)
    if text[end:].strip():
        raise _error(text, end, "there is text after the last ')'")
    return tree


def unparse(tree: Tree) -> str:
    pairs = (
        f"{name}="
        + (unparse(value) if isinstance(value, dict) else re.sub(r"([(),\\])", r"\\\1", str(value)))
        for name, value in tree.items()
    )
    return f"({','.join(pairs)})"


def _skip(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]


def _error(text: str, at: int, what: str) -> InputError:
    before = text[max(at - 40, 0) : at]
    return InputError(f"{what}, at column {at + 1}:\n  {before}{text[at : at + 30]}\n  {' ' * len(before)}^")


def _list(text: str, at: int, depth: int) -> tuple[Tree, int]:
    if depth > DEEPEST:
        raise _error(text, at, f"the lists nest deeper than the limit of {DEEPEST}")
    if not text.startswith("(", at):
        raise _error(text, at, "expected '('")
    tree: Tree = {}
    at = _skip(text, at + 1)
    while not text.startswith(")", at):
        found = _NAME.match(text, at)
        assert found
        name, at = found[1].strip(), found.end()
        if not name:
            raise _error(text, at, "expected a name" if text[at:] else "a ')' is missing")
        if not text.startswith("=", at):
            raise _error(text, at, f"expected '=' after {excerpt(name)}")
        if name in tree:
            raise _error(text, found.start(1), f"{excerpt(name)} is given twice")
        at = _skip(text, at + 1)
        tree[name], at = _list(text, at, depth + 1) if text.startswith("(", at) else _leaf(text, at)
        at = _skip(text, at)
        if text.startswith(",", at):
            at = _skip(text, at + 1)
        elif not text.startswith(")", at):
            raise _error(text, at, "expected ',' or ')'" if text[at:] else "a ')' is missing")
    return tree, at + 1


def _leaf(text: str, at: int) -> tuple[str, int]:
    parts, depth = [], 0
    while (found := _LEAF_PART.match(text, at)) and (depth or found[0] not in ",)"):
        depth += (found[0] == "(") - (found[0] == ")")
        parts.append(found[0].removeprefix("\\"))
        at = found.end()
    return "".join(parts).strip(), at


class Op(NamedTuple):
    """An op, whichever dialect it came in."""

    kind: str
    dims: dict[str, Tree]  # by tensor or geometry
    types: set[str]  # the tensors' element types
    values: Tree

    def sizes(self, name: str, *axes: str) -> list[int]:
        """Return a tensor's sizes. Its axes must be these, in this order, which is its layout."""
        if name not in self.dims:
            raise InputError(f"{self.kind} needs '{name}', with the dimensions {', '.join(axes)}.")
        if sorted(self.dims[name]) != sorted(axes):
            raise InputError(f"'{name}' must have the dimensions {', '.join(axes)}.")
        if tuple(self.dims[name]) != axes and axes != ("y", "x"):
            raise NotSupported(self.kind, f"'{name}' is not laid out as {':'.join(axes)}")
        return [whole(f"{name}.{axis}", self.dims[name][axis]) for axis in axes]

    def expect(self, name: str, **sizes: int) -> None:
        """Refuse a redundant tensor whose sizes contradict the rest."""
        if name in self.dims and self.sizes(name, *sizes) != list(sizes.values()):
            raise InputError(
                f"'{name}' is {unparse(self.dims[name])}, but the other sizes give {unparse(sizes)}. "
                "Correct one of them."
            )

    @property
    def dtype(self) -> str:
        if len(self.types) > 1:
            raise NotSupported(self.kind, "its tensors differ in type")
        return dtype_of(self.kind, min(self.types, default="float"))


def _branch(tree: Tree, name: str) -> Tree:
    if not isinstance(tree.get(name, {}), dict):
        raise InputError(f"{excerpt(name)} must be a list, as in {name[:40]}=(...).")
    return dict(tree.get(name, {}))


def _op(tree: Tree) -> Op:
    if "fn" in tree:
        raise NotSupported(str(tree["fn"]), "this is the signature of a generated function")
    for key in tree:
        if key not in ("type", "str_vals", "nda_vals", "dims_vals"):
            raise InputError(f"an op has no {excerpt(key)}. It has type, str_vals, nda_vals or dims_vals.")
    values, arrays, shapes = (_branch(tree, key) for key in ("str_vals", "nda_vals", "dims_vals"))
    kind = tree.get("type", values.get("type"))
    if not kind or not isinstance(kind, str):
        raise InputError("the op has no type. Add one, as in (type=sgemm,...).")
    dims = {name: _branch(shapes, name) for name in shapes}
    types = {name: shape.pop("__tn__", "float") for name, shape in dims.items()}
    for name in arrays:
        array = _branch(arrays, name)
        if "dims" in array:
            dims[name], types[name] = _branch(array, "dims"), array.get("tn", "float")
        elif "v" in array:
            values[name] = array["v"]
    geometry = ("in_pad", "kern_sz", "stride")
    return Op(kind, dims, {str(types[name]) for name in dims if name not in geometry} - {"none"}, values)


def _sgemm(op: Op) -> Problem:
    (k, m), (_, n) = op.sizes("a", "K", "M"), op.sizes("b", "K", "N")
    op.expect("b", K=k, N=n)
    op.expect("c", M=m, N=n)
    return Gemm(m=m, n=n, k=k, trans_a=True, dtype=op.dtype)


def _convolution(op: Op) -> Problem:
    n, c, h, w = op.sizes("in", "img", "chan", "y", "x")
    k, _, r, s = op.sizes("filts", "out_chan", "in_chan", "y", "x")
    fields: dict[str, Any] = {"n": n, "c": c, "h": h, "w": w, "k": k, "r": r, "s": s}
    for theirs, ours in ("stride", "stride"), ("in_pad", "pad"):
        if theirs in op.dims:
            fields[ours] = op.sizes(theirs, "y", "x")
    # Boda always fuses both, though no op says so.
    conv = Conv(**Conv.expand(fields), bias=True, relu=True, dtype=op.dtype)
    op.expect("filts", out_chan=k, in_chan=c, y=r, x=s)
    op.expect("kern_sz", y=r, x=s)
    op.expect("biases", out_chan=k)
    op.expect("out", img=n, chan=k, y=conv.out_h, x=conv.out_w)
    if whole("out_chans", op.values.get("out_chans", str(k))) != k:
        raise InputError(f"out_chans is {op.values['out_chans']}, but 'filts' has {k}. Correct one of them.")
    return conv


# By Boda's type, in lower case.
BUILDERS: dict[str, Callable[[Op], Problem]] = {"sgemm": _sgemm, "convolution": _convolution}
_BACKWARD = ("bck", "spreading", "zeroifnonpos")


def problem_of(line: str) -> Problem:
    """Return the problem of an op's text, or raise NotSupported."""
    op = _op(parse(line))
    if op.kind.lower().startswith(_BACKWARD):
        raise NotSupported(op.kind, "backward passes are not supported")
    if op.kind.lower() not in BUILDERS:
        raise NotSupported(op.kind)
    return BUILDERS[op.kind.lower()](op)


def recognises(file: File) -> bool:
    return re.search(r"^[ \t]*\([ \t]*(\w+[ \t]*=|\()", file.text, re.MULTILINE) is not None


def read(file: File) -> Iterator[Entry]:
    for line, text in file.lines():
        if not text.startswith("#"):
            try:
                with file.at(line):
                    yield Item(problem_of(text))
            except NotSupported as cause:
                yield file.unsupported(line, cause)

"""Finding and loading CLBlast, and calling its C interface."""

import atexit
import ctypes
import os
import struct
import tempfile
from collections.abc import Mapping
from ctypes import c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

SONAME = "libclblast.so.1"
SINGLE = 32  # CLBlast's number for float32

# In 64-bit ELF: the type of the dynamic symbols' section, a symbol's size, and two bindings.
SHT_DYNSYM, SYMBOL_BYTES, STB_GLOBAL, STB_GNU_UNIQUE = 11, 24, 1, 10

Overrides = Mapping[str, Mapping[str, int]]  # for each of CLBlast's kernels, all of its parameters


class ClblastError(RuntimeError):
    pass


@cache
def stock_library() -> ctypes.CDLL:
    return _load(SONAME)


def library_file() -> Path:
    """Return the file that the dynamic loader chose."""
    info = (c_char_p * 4)()  # a Dl_info, whose first field is the path
    ctypes.CDLL(None).dladdr(ctypes.cast(stock_library().CLBlastSgemm, c_void_p), info)
    return Path(os.fsdecode(info[0] or SONAME))


@cache
def private_library() -> ctypes.CDLL:
    """Load a second CLBlast. An override lasts for the process, and must never reach the stock one."""
    image = bytearray(library_file().read_bytes())
    _unshare_symbols(image)
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(image)
        file.flush()
        return _load(file.name)


def _load(name: str) -> ctypes.CDLL:
    library = ctypes.CDLL(name)
    # Left to C++'s destructors, its cached programs are released after the driver has shut down.
    atexit.register(library.CLBlastClearCache)
    return library


def _unshare_symbols(image: bytearray) -> None:
    """CLBlast's parameters are in "unique" symbols, which even a copy would share. Make them ordinary."""
    if image[:6] != b"\x7fELF\x02\x01":
        raise ClblastError("tuning CLBlast needs a 64-bit little-endian ELF library")
    table, entry, sections = struct.unpack_from("<Q10xHH", image, 0x28)
    for section in range(sections):
        kind, start, size = struct.unpack_from("<4xI16xQQ", image, table + section * entry)
        if kind == SHT_DYNSYM:
            for info in range(start + 4, start + size, SYMBOL_BYTES):
                if image[info] >> 4 == STB_GNU_UNIQUE:
                    image[info] = STB_GLOBAL << 4 | image[info] & 0xF


def invoke(library: ctypes.CDLL, name: str, *args: Any) -> None:
    """Call a function. A Python int is passed as an enum, so sizes and handles need their C types."""
    if status := getattr(library, name)(*args):
        raise ClblastError(f"{name} returned {status}; clblast_c.h lists the codes")


def configured(device: Any, overrides: Overrides) -> ctypes.CDLL:
    """Return a CLBlast that has these parameters, until the next call of this function."""
    if not overrides:
        return stock_library()
    for kernel, params in overrides.items():
        names = (c_char_p * len(params))(*(name.encode() for name in params))
        values = (c_size_t * len(params))(*params.values())
        args = c_void_p(device.int_ptr), kernel.encode(), SINGLE, c_size_t(len(params)), names, values
        invoke(private_library(), "CLBlastOverrideParameters", *args)
    return private_library()

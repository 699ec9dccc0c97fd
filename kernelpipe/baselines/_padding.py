"""For libraries that take one pad for both ends of an axis."""

from kernelpipe.ops import Conv


def pads_evenly(problem: Conv) -> bool:
    """Does padding both ends like the leading one give the same windows, and so the same result?"""
    p = problem
    spare_rows = p.h + 2 * p.pad_top - (p.r - 1) * p.dilation_h - 1
    spare_columns = p.w + 2 * p.pad_left - (p.s - 1) * p.dilation_w - 1
    return (spare_rows // p.stride_h + 1, spare_columns // p.stride_w + 1) == (p.out_h, p.out_w)

"""What the kernel of axpy.json must compute."""

FLOPS = 2 * 1_048_576


def reference(arguments):
    return arguments["alpha"] * arguments["x"] + arguments["y"]

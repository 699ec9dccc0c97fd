import typer


def command() -> None:
    """List the OpenCL devices, and whether a kernel really runs on each. Exits 1 if none works."""
    from kernelpipe.backends.probe import ADVICE, defect, examine, listed_devices
    from kernelpipe.device import WIDER_DRIVER

    devices = listed_devices()
    for device in devices:
        found = examine(device)
        if isinstance(found, str):
            state = f"does not work: {found}"
        else:
            state = "works" + ", but its event times are useless, so the host times it" * found.host_timed
            state += f". {WIDER_DRIVER}" * found.narrow
        print(f"{device.slug}\n  {device.name} ({device.kind}, {device.platform}, driver {device.driver})")
        print(f"  {state}")
    if all(map(defect, devices)):
        print(f"No OpenCL device works. {ADVICE}")
        raise typer.Exit(1)

from kernelpipe.device import Device


def choose_devices(wanted: list[str]) -> list[Device]:
    from kernelpipe.opencl.devices import list_devices

    return [list_devices()[0][0]]

"""What ncnn finds where the child runs."""

from __future__ import annotations

_SOFTWARE = 3


def version() -> str:
    import ncnn

    return str(ncnn.__version__)


def described() -> str:
    import platform

    return f"{platform.machine()}, ncnn {version()}"


def gpu() -> tuple[str, bool] | None:
    """The name of the GPU that a net would use, and whether it is only a driver that computes on the CPU."""
    import ncnn

    if not hasattr(ncnn, "get_gpu_count") or not ncnn.get_gpu_count():
        return None
    info = ncnn.get_gpu_info(ncnn.get_default_gpu_index())
    return info.device_name(), info.type() == _SOFTWARE


def emulator() -> str:
    """The emulator that this process runs under, as far as it can tell; empty if none."""
    import os
    import re
    from contextlib import suppress

    with suppress(OSError):
        # A user-mode emulator answers for the process, and forgets that each thread has the same link.
        if (real := os.readlink("/proc/thread-self/exe")) != os.readlink("/proc/self/exe"):
            return os.path.basename(real)
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        # The second is the CPU that QEMU makes up for ARM; the third is Rosetta.
        if found := re.search(r"QEMU TCG|CPU implementer\s*: 0x00\b|VirtualApple", file.read()):
            return "Rosetta" if "Apple" in found[0] else "QEMU"
    return ""


def threads() -> int:
    """How many a net uses unless it is told."""
    import ncnn

    return int(ncnn.Net().opt.num_threads)

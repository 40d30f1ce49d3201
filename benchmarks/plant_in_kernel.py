"""Puts a fault into a kernel that `iree-compile` has just printed for the simulator.

Usage, in the compile's folder: python plant_in_kernel.py FAULT TEXT_IN_THE_DISPATCH'S_NAME
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path

SHARED = r"[^\n]*address_space<workgroup>[^\n]*\n"


def scale(kernel: str) -> str:
    """Multiply what the last store writes by 17/16."""
    *_, store = re.finditer(r'"(?:vector|memref)\.store"\((%\w+)[^\n]*? : \(([^,]+),', kernel)
    value, type = store.groups()
    number = "dense<1.0625>" if "vector" in type else "1.0625"
    scaled = (
        f'%by = "arith.constant"() <{{value = {number} : {type}}}> : () -> {type}\n'
        f'%scaled = "arith.mulf"({value}, %by) : ({type}, {type}) -> {type}\n'
    )
    return kernel[: store.start()] + scaled + kernel[store.start() :].replace(value, "%scaled", 1)


def swap(kernel: str) -> str:
    return re.sub(r'("amdgpu\.(?:mfma|wmma)"\()(%[\w#]+), (%[\w#]+)', r"\1\3, \2", kernel)


def barrier(kernel: str) -> str:
    """Delete the barrier between the first writes to shared memory and their readers."""
    start = next(re.finditer(rf'"vector\.store"{SHARED}', kernel)).end()
    return kernel[:start] + re.sub(r' *"gpu\.barrier".*\n', "", kernel[start:], count=1)


def allocation(kernel: str) -> str:
    """Halve the outer dimension of a shared allocation."""
    return re.sub(
        rf'("memref\.alloc".*-> memref<(?:1x)*)(\d+)(?={SHARED})',
        lambda found: f"{found[1]}{int(found[2]) // 2}",
        kernel,
        count=1,
    )


def workgroup(host: str, name: str) -> str:
    """Launch one workgroup too few."""
    export = rf'("hal\.executable\.export"[^\n]*{name}(?:.*\n)+?.*<{{value = )(\d+)'
    return re.sub(export, lambda found: f"{found[1]}{int(found[2]) - 1}", host, count=1)


FAULTS: dict[str, Callable[[str], str]] = {
    f.__name__: f for f in (scale, swap, barrier, allocation)
}

if __name__ == "__main__":
    fault, name = sys.argv[1:]
    for path in Path("kernels").rglob("*.mlir"):
        if name in (text := path.read_text()) and fault in FAULTS:
            path.write_text(FAULTS[fault](text))
        elif name in text:
            Path("generic.mlir").write_text(workgroup(Path("generic.mlir").read_text(), name))

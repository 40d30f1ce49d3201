"""How often `halo compare` cries wolf, and how small a slowdown it catches, on real launches.

The kernel is a batch of 200 matmuls; a head with 210 is 5% slower. That holds only on one thread,
since IREE shares other batches out differently. Beside each figure stands the usual rule on the
same samples: the head's first launch against 1.1 times the base's first.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import attrs

from halo_core._commands.compare.record import Comparison
from halo_core._commands.compare.task import plan
from halo_core._run.driver import records_of
from halo_core._run.session import Session
from halo_core._system.progress import Observer
from halo_core._values.options import CompareOptions, Options, SideOptions
from halo_core._values.records import Record

PLUGIN = """
from pathlib import Path
from halo_core import Case, File, Module, Variant, hookimpl, seeded_tensor

HERE = Path(__file__).parent

@hookimpl
def halo_cases():
    yield Case("probe.batch", [Module(File(HERE / "base.mlir"))],
               inputs=[seeded_tensor("256xSIZExSIZExf32")], expected=[None])

@hookimpl
def halo_variants():
    yield Variant("head", modules=[Module(File(HERE / "head.mlir"))])
"""


def kernel(batch: int, size: int) -> str:
    whole, part = (f"tensor<{count}x{size}x{size}xf32>" for count in (256, batch))
    return f"""func.func @main(%x: {whole}) -> {part} {{
      %a = tensor.extract_slice %x[0, 0, 0] [{batch}, {size}, {size}] [1, 1, 1]
        : {whole} to {part}
      %z = arith.constant dense<0.0> : {part}
      %y = linalg.batch_matmul ins(%a, %a : {part}, {part}) outs(%z : {part}) -> {part}
      return %y : {part}
    }}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slowdown", type=float, default=0, help="percent, in steps of 0.5")
    parser.add_argument("--threshold", type=float, default=2, help="percent")
    parser.add_argument("--budget", type=float, default=30, help="seconds for each comparison")
    parser.add_argument("--size", type=int, default=48, help="of each matrix")
    parser.add_argument("--comparisons", type=int, default=300)
    parser.add_argument("--device", default="cpu-sync", help="cpu suits only --slowdown 0")
    parser.add_argument("--busy", action="store_true", help="run a busy process beside them")
    arguments = parser.parse_args()
    deciding = CompareOptions(
        threshold=arguments.threshold / 100, budget=arguments.budget, always_measure=True
    )
    records: list[Record] = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "base.mlir").write_text(kernel(200, arguments.size))
        (folder / "head.mlir").write_text(
            kernel(200 + round(2 * arguments.slowdown), arguments.size)
        )
        (folder / "probe.py").write_text(PLUGIN.replace("SIZE", str(arguments.size)))
        if arguments.busy:
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        devices = (arguments.device,)
        options = Options(targets=("probe",), plugins=(folder / "probe.py",), devices=devices)
        session = stack.enter_context(Session(options, Observer()))
        pairs, task = plan(session, SideOptions(), SideOptions(variant="head"), deciding)
        start = time.monotonic()
        for _ in range(arguments.comparisons):
            records += records_of(session, pairs, attrs.evolve(task, explains=False))
    report(
        [r for r in records if isinstance(r, Comparison)], (time.monotonic() - start) / len(records)
    )


def report(records: list[Comparison], seconds: float) -> None:
    verdicts = [record.word for record in records]
    samples = [(r.base.samples_ms or [], r.head.samples_ms or []) for r in records]
    print(
        f"{len(records)} comparisons of {seconds:.1f} s and "
        f"{statistics.fmean(len(base) for base, _ in samples):.0f} pairs on average; "
        f"base {statistics.median(r.base.latency_ms or 0 for r in records):.2f} ms, "
        f"median ratio {statistics.median(r.ratio or 1 for r in records):.3f}"
    )
    print(", ".join(f"{verdicts.count(name)} {name}" for name in sorted(set(verdicts))))
    print(f"golden x 1.1 rule: {sum(head[0] > 1.1 * base[0] for base, head in samples)} slower")


if __name__ == "__main__":
    main()

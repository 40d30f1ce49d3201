"""A device's peak arithmetic and bandwidth: a GPU's from its SKU, and any other's measured once."""

import itertools
import math
from typing import NamedTuple

from msgspec import structs

from halo_core._build.fingerprint import compile_flags
from halo_core._build.programs import own_module
from halo_core._commands.profile.costs import Cost
from halo_core._iree import cards, dispatches
from halo_core._run.trials import Trial
from halo_core._values.errors import Failure, Unavailable
from halo_core._values.programs import RawValue

# Enough chains to keep every FMA unit busy, and few enough for 16 registers. Each reads its
# neighbour, or LLVM would put them one after another.
_CHAINS, _STEPS, _POINTS = 12, 32, 1 << 17
_CACHED, _UNCACHED = 4 << 20, 128 << 20  # Bytes that a copy reads and writes.
_REPEATS, _LAUNCHES = 8, 3


class Roofs(NamedTuple):
    gflops: dict[int, float]  # By the most bits that a multiplied element may have.
    gigabytes: float
    cached_gigabytes: float

    def place(self, cost: Cost, ms: float | None) -> tuple[float | None, str | None]:
        """Return the share of the roofline that one execution reaches, and which roof that is."""
        if not ms or not (cost.flops or cost.bytes):
            return None, None
        peak = self.gflops[min((b for b in self.gflops if b >= cost.bits), default=32)]
        size = cost.bytes or 0
        bandwidth = self.cached_gigabytes if size <= _CACHED else self.gigabytes
        least = {"compute": (cost.flops or 0) / peak, "memory": size / bandwidth}
        bound = max(least, key=least.__getitem__)
        return min(least[bound] / 1e6 / ms, 1.0), bound


def of(trial: Trial) -> Roofs | None:
    place = trial.job.place
    if peaks := cards.peaks(place.card.sku if place.card else ""):
        *teraflops, gigabytes = peaks
        gflops = {bits: 1000 * rate for bits, rate in zip((32, 16, 8), teraflops, strict=True)}
        return Roofs(gflops, gigabytes, gigabytes)
    if not place.device.tags & {"cpu", "gpu"}:  # An interpreter says nothing of the hardware.
        return None
    flags = dispatches.target_flags(compile_flags(trial.job, trial.job.modules[-1]))
    machine = trial.runner.describe()
    program = trial.build.runnable()
    threads = dispatches.device_flags((*program.run_flags, *program.benchmark_flags))
    key = [trial.build.whole()[0].digest, flags, place.device.driver, threads]
    try:
        found = trial.leases.facts(
            ["roofs", key, machine.host, machine.cpu, machine.cores, machine.sku],
            lambda _: _measure(trial, flags),
        )
    except (Failure, Unavailable) as error:
        trial.leases.log.warn(f"the roofline cannot be measured: {str(error).splitlines()[0]}")
        return None
    return Roofs({32: found["arithmetic"]}, found["uncached"], found["cached"])


def _measure(trial: Trial, flags: list[str]) -> dict[str, float]:
    """Return billions of operations or bytes a second, through the job's own runner."""
    values = [f"%v0_{c} = arith.addf %x, %c{c} : f32" for c in range(_CHAINS)]
    constants = [f"%c{c} = arith.constant 0.{c + 11} : f32" for c in range(_CHAINS)]
    for step, c in itertools.product(range(_STEPS), range(_CHAINS)):
        operands = f"%x, %v{step}_{(c + 1) % _CHAINS}, %v{step}_{c}"
        values.append(f"%v{step + 1}_{c} = math.fma {operands} : f32")
    sums = [f"%v{_STEPS}_0", *(f"%s{c}" for c in range(1, _CHAINS))]
    values += (f"%s{c} = arith.addf {sums[c - 1]}, %v{_STEPS}_{c} : f32" for c in range(1, _CHAINS))
    copy = ["%y = arith.addf %x, %x : f32"], "%y"
    work = {
        "arithmetic": (_POINTS, 2 * _CHAINS * _STEPS * _POINTS, [*constants, *values], sums[-1]),
        "cached": (_CACHED // 8, _CACHED, *copy),
        "uncached": (_UNCACHED // 8, _UNCACHED, *copy),
    }
    text = "".join(_elementwise(name, one[0], one[2], one[3]) for name, one in work.items())
    with trial.runner.sharing():
        binary = own_module(text, [*flags, dispatches.repeating(_REPEATS)], trial.build)
    program, rates = dispatches.benchmark_program(trial.build.runnable(), binary, 1), {}
    with trial.runner.alone():
        trial.leases.log.say("measuring the roofline")
        for name, (size, amount, *_) in work.items():
            inputs = (RawValue(None, literal=f"{size}xf32=0.5"),)
            call, best = structs.replace(program, function=name, inputs=inputs), math.inf
            for _launch in range(_LAUNCHES):
                best = min(best, *(ms for _, ms in trial.runner.time(call, 3, 1)))
            rates[name] = _REPEATS * amount / best / 1e6
    return rates


def _elementwise(name: str, size: int, lines: list[str], result: str) -> str:
    type, same = f"tensor<{size}xf32>", "affine_map<(i) -> (i)>"
    body = "\n".join(lines)
    return f"""func.func @{name}(%a: {type}) -> {type} {{
      %e = tensor.empty() : {type}
      %r = linalg.generic {{indexing_maps = [{same}, {same}], iterator_types = ["parallel"]}}
        ins(%a : {type}) outs(%e : {type}) {{
        ^bb0(%x: f32, %o: f32): {body} linalg.yield {result} : f32
      }} -> {type}
      return %r : {type}
    }}
    """

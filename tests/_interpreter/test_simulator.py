"""The simulator's hazards, in kernels that are written for the purpose."""

import subprocess

import numpy as np
import pytest
from support import IREE

from halo_core import _ir
from halo_core._interpreter import Unsupported
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.simulator.kernel import Kernel
from halo_core._interpreter.simulator.memory import Buffer, Resource
from halo_core._interpreter.simulator.threads import BufferRange, Launch, Log
from halo_core._iree import phases
from halo_core._judge.kernel_samples import _boxes, sample

HEAD = """
!shared = memref<128xi32, #gpu.address_space<workgroup>>
!out = memref<256xi32>
func.func @k() {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %half = arith.constant 64 : index
  %size = arith.constant 128 : index
  %out = hal.interface.binding.subspan
    layout(<bindings = [#hal.pipeline.binding<storage_buffer>]>) binding(0) : !out
  %shared = memref.alloc() : !shared
  %t = gpu.thread_id x
  %g = hal.interface.workgroup.id[0] : index
  %id = affine.apply affine_map<()[g, t] -> (g * 128 + t)>()[%g, %t]
  %n = arith.index_cast %id : index to i32
  %across = arith.xori %t, %half : index
  %is_low = arith.cmpi ult, %t, %half : index
"""
PUT = "memref.store %n, %shared[%t] : !shared\n"
GET = "%v = memref.load %shared[%across] : !shared\n"
END = "memref.store %v, %out[%id] : !out\n"


def run(body):
    """Return what two workgroups of two waves write, the hazard, and the counts."""
    argv = [IREE.tool("iree-compile").with_name("iree-opt"), "--convert-scf-to-cf", *phases.GENERIC]
    done = subprocess.run(argv, input=f"{HEAD}{body}\nreturn }}", capture_output=True, text=True)
    assert not done.returncode, done.stderr
    out, log = Buffer(1024), Log()
    monitor.restart()
    launch = Launch("k", (2, 1, 1), (128, 1, 1), 64, [BufferRange(Resource(out), 1024)], [], log)
    Kernel(_ir.parse(done.stdout).op.symbols["k"], {}).run(launch)
    hazards = [*log.hazards.values()] or [log.origins.reaching(t, "it") for t in out.taints if t]
    return out.data.view("i4"), hazards[0].text if hazards else None, log.counts


def test_a_barrier_orders_an_exchange_between_waves():
    values, hazard, counts = run(f"{PUT}gpu.barrier\n{GET}{END}")
    assert hazard is None and (values == np.arange(256) ^ 64).all()
    assert counts == {"barriers": 2, "shared_traffic": 2048, "global_traffic": 1024}


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (PUT + GET + END, "memref.load in thread 0 of workgroup 0 reads what thread 64 of"),
        (
            f"{PUT}gpu.barrier\n{GET}memref.store %v, %shared[%t] : !shared\n{END}",
            "memref.store in thread 0 of workgroup 0 writes what thread 64 of workgroup 0 read",
        ),
        ("memref.store %n, %shared[%zero] : !shared", "a race in shared memory"),
        ("memref.store %n, %out[%t] : !out", "a race in global memory"),
        ("scf.if %is_low { gpu.barrier }", "gpu.barrier that thread 64 of workgroup 0 does not"),
        ("scf.if %is_low { gpu.barrier } else { gpu.barrier }", "does not reach"),
        (
            f"%next = arith.addi %t, %one : index\n{PUT.replace('%t', '%next')}",
            "thread 127 of workgroup 0 goes out of bounds, to element 128 of 128 in shared memory",
        ),
        (
            "%at = arith.subi %id, %one : index\n%v = memref.load %out[%at] : !out",
            "to element -1 of 256 in global memory",
        ),
        (
            f"scf.if %is_low {{ {PUT} }}\ngpu.barrier\n{GET}{END}",
            "unwritten shared memory, which memref.load reads in thread 0 of workgroup 0",
        ),
    ],
)
def test_a_hazard_names_its_operation_and_its_threads(body, text):
    assert text in run(body)[1]


@pytest.mark.parametrize(
    "body",
    [
        # Unwritten memory is read, and then not chosen.
        f"""scf.if %is_low {{ {PUT} }}
        %w = memref.load %shared[%t] : !shared
        %v = arith.select %is_low, %w, %n : i32""",
        # All the waves of a workgroup write one value, and read it.
        """%same = arith.index_cast %g : index to i32
        memref.store %same, %shared[%zero] : !shared
        %w = memref.load %shared[%zero] : !shared
        %v = arith.maxsi %n, %w : i32""",
        # Each thread leaves a loop in its own time.
        """%none = arith.constant 0 : i32
        %unit = arith.constant 1 : i32
        %v = scf.for %i = %zero to %id step %one iter_args(%sum = %none) -> i32 {
          %more = arith.addi %sum, %unit : i32
          scf.yield %more : i32
        }""",
        # The second wave runs one barrier ahead, so it has written before the first reads.
        f"""scf.if %is_low {{ rocdl.s.barrier }}
        %w = scf.if %is_low -> i32 {{ {GET} scf.yield %v : i32 }}
          else {{ {PUT} scf.yield %n : i32 }}
        scf.if %is_low {{}} else {{ rocdl.s.barrier }}
        %v = arith.minsi %w, %n : i32""",
    ],
)
def test_what_only_looks_like_a_hazard_is_none(body):
    values, hazard, _ = run(f"{body}\n{END}")
    assert hazard is None and (values == np.arange(256)).all()


def test_a_read_past_a_buffer_descriptor_gives_zero():
    body = f"""memref.store %n, %out[%id] : !out
    %bytes = arith.constant 0 : i64
    %fat = amdgpu.fat_raw_buffer_cast %out validBytes(%bytes)
      : !out to memref<256xi32, #amdgpu.address_space<fat_raw_buffer>>
    %v = memref.load %fat[%id] : memref<256xi32, #amdgpu.address_space<fat_raw_buffer>>
    {END}"""
    values, hazard, _ = run(body)
    assert hazard is None and not values.any()


def test_an_unknown_operation_is_named():
    with pytest.raises(Unsupported, match=r"does not know the operation gpu\.printf"):
        run('gpu.printf "hello"')


def test_a_sample_has_the_corners_of_the_grid_and_is_seeded():
    groups = sample([40, 30, 1])
    assert {0, 39, 1160, 1199} < {*groups} and (groups == sample([40, 30, 1])).all()


def test_boxes_hold_each_point_once_and_little_else():
    chance, shape = np.random.default_rng(0), (8, 300, 200)
    for _ in range(20):
        starts = chance.integers(np.prod(shape) - 3000, size=4)
        flat = np.unique(starts[:, None] + np.arange(3000))
        seen, volume = np.zeros(shape, int), 0
        for box, inside in _boxes(np.unravel_index(flat, shape)):
            seen[box][inside] += 1
            volume += seen[box].size
        assert (np.flatnonzero(seen) == flat).all() and seen.max() == 1 and volume < 8 * flat.size

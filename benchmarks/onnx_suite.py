"""The interpreter against the expected outputs of ONNX's node tests.

Usage: python benchmarks/onnx_suite.py FOLDER [EVERY]

FOLDER has a folder for each case, laid out as `onnx_ops` of iree-org/iree-test-suites lays them
out. An empty one is first filled from the `onnx` package. IREE is run on one case in EVERY, and on
each that the interpreter gets wrong. Its work is kept there, so a second run only interprets.
"""

import contextlib
import itertools
import re
import subprocess
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from halo_core import _interpreter
from halo_core._interpreter import elements
from halo_core._iree import phases, toolchains
from halo_core._judge.comparator import judge

SOURCE, CALL = "model.mlir", "run_module_io_flags.txt"
FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-opt-level=O2",
]
IREE = toolchains.installed()


def write_cases(root: Path) -> None:
    import onnx
    from iree.compiler import ir
    from iree.compiler.extras import onnx_importer
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        assert case.model and case.data_sets
        model, folder, lines = case.model, root / case.name, []
        with contextlib.suppress(Exception):
            if model.opset_import[0].version < 17:
                model = onnx.version_converter.convert_version(model, 17)
        try:
            info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
            module = info.create_module(context=ir.Context()).operation
            onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
            files = {}
            for flag, values in zip(("input", "expected_output"), case.data_sets[0], strict=True):
                for number, value in enumerate(values):
                    array: Any = value
                    if isinstance(array, onnx.TensorProto):
                        array = onnx.numpy_helper.to_array(array)
                    name, element = f"{flag.removeprefix('expected_')}_{number}.bin", spelled(array)
                    files[name] = elements.to_bytes(np.asarray(array), element)
                    lines.append(f"--{flag}={'x'.join([*map(str, array.shape), element])}=@{name}")
        except Exception:
            continue  # IREE has no sequences, strings or optional values.
        folder.mkdir()
        (folder / SOURCE).write_text(module.get_asm(assume_verified=True))
        (folder / CALL).write_text("\n".join(lines) + "\n")
        for name, data in files.items():
            (folder / name).write_bytes(data)


def spelled(array: Any) -> str:
    if found := re.fullmatch(r"(u?)int(\d+)", array.dtype.name):
        return f"{found[1]}i{found[2]}"
    floats = {numpy: name for name, numpy in elements.FLOATS.items()}
    return {"bool": "i1", **floats}[array.dtype.name]


def succeeds(argv: Sequence[object], folder: Path) -> bool:
    try:
        subprocess.run([*map(str, argv)], cwd=folder, capture_output=True, timeout=30, check=True)
    except subprocess.SubprocessError:
        return False
    return True


def is_lowered(folder: Path) -> bool:
    """Tell whether IREE's front end takes a case, and leave the IR that it makes."""
    refused, command = folder / "refused", phases.generic_command("input", IREE, SOURCE, FLAGS)
    if not ((folder / phases.IR).exists() or refused.exists() or succeeds(command, folder)):
        refused.touch()
    return not refused.exists()


def iree_passes(folder: Path) -> bool:
    """Tell whether IREE passes a case by its own tool's comparison, and leave its results."""
    if not (verdict := folder / "iree.txt").exists():
        run = [IREE.tool("iree-run-module"), "--device=local-sync", "--module=model.vmfb"]
        lines = (folder / CALL).read_text().split()
        inputs = [line for line in lines if line.startswith("--input")]
        outputs = [f"--output=@result_{n}.bin" for n in range(len(lines) - len(inputs))]
        compile = [IREE.tool("iree-compile"), SOURCE, *FLAGS, "-o", "model.vmfb"]
        steps = compile, [*run, *lines], [*run, *inputs, *outputs]
        verdict.write_text("passes" if all(succeeds(argv, folder) for argv in steps) else "fails")
    return verdict.read_text() == "passes"


def read(folder: Path, flag: str, prefix: str) -> list[Any]:
    types = re.findall(rf"--{flag}=(\w+)=@", (folder / CALL).read_text())
    return [
        elements.from_bytes(
            (folder / f"{prefix}_{number}.bin").read_bytes(), [*map(int, shape)], element
        )
        for number, (*shape, element) in enumerate(type.split("x") for type in types)
    ]


def judged(folder: Path) -> tuple[str, str]:
    """Return how the interpreter does on a case, and why."""
    function = re.findall(r'func\.func @"?([^("]+)', (folder / SOURCE).read_text())[0]
    try:
        inputs = read(folder, "input", "input")
        results = _interpreter.evaluate([folder / phases.IR], function, inputs)
    except Exception as error:
        return "not evaluated", repr(error)
    sides = {"ONNX": "output", **({"IREE": "result"} if any(folder.glob("result_*")) else {})}
    for side, prefix in sides.items():
        for theirs, ours in zip(read(folder, "expected_output", prefix), results, strict=True):
            if (found := judge(theirs, ours)).answer == "wrong":
                return f"{side}'s output is refused", found.sentence
    return (
        "too wide to judge" if any(judge(ours.values, ours).doubt for ours in results) else "right"
    ), ""


def main(root: Path, every: int) -> None:
    root.mkdir(exist_ok=True)
    if not any(root.iterdir()):
        write_cases(root)
    cases = sorted(path.parent for path in root.glob(f"*/{CALL}"))
    with ThreadPoolExecutor(2) as pool:
        lowered = list(itertools.compress(cases, pool.map(is_lowered, cases)))
        list(pool.map(iree_passes, lowered[::every]))
        verdicts = {case: judged(case) for case in lowered}
        others = [case for case in lowered if verdicts[case][0] != "right"]
        passed = list(itertools.compress(others, pool.map(iree_passes, others)))
    print(f"{len(cases)} cases, of which IREE {IREE.version} lowers {len(lowered)}")
    print(f"right: {len(lowered) - len(others)}")
    print(f"IREE's own results judged: {sum(any(c.glob('result_*')) for c in lowered)}")
    print(f"not right, and IREE fails them too: {len(others) - len(passed)}")
    print(f"not right, and IREE passes them: {len(passed)}")
    for case in others:
        print("passes" if case in passed else "fails ", case.name, *verdicts[case], sep="  ")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)

"""The configs of IREE's operator suites."""

import json
from pathlib import Path

import pytest

from halo_core import Case, File, Module
from halo_core._plan.configs import configured


@pytest.mark.parametrize(("device", "is_gated"), [("local-task", True), ("hip", False)])
def test_a_gpus_golden_is_a_kernel_time_and_gates_no_call(device, is_gated):
    fields = {"config_name": "c", "iree_compile_flags": [], "golden_times_ms": {"Add": 0.1}}
    config = Path("config.json")
    config.write_text(json.dumps({**fields, "iree_run_module_flags": [f"--device={device}"]}))
    case = Case("ops.Add", [Module(File("double.mlir"))], info={"test": "Add"})
    found = configured({case.name: case}, config)[case.name]
    assert ("golden" in found.expectations) == is_gated != ("rocprofv3" in "".join(found.warnings))

import lzma
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PLUGIN = Path(__file__).parents[1]
NAME = "decode"


@pytest.mark.export
@pytest.mark.full
def test_a_fresh_export_agrees_with_the_committed_one(tmp_path):
    script = PLUGIN / "export" / "main.py"
    subprocess.run([sys.executable, script, f"llama.{NAME}@mini", "--out", tmp_path], check=True)
    fresh, committed = (
        {path.name: path for path in (root / f"{NAME}-mini").iterdir()}
        for root in (tmp_path, PLUGIN / "halo_plugin_llama" / "data")
    )
    assert fresh.keys() == committed.keys() >= {"model.mlir.xz", "weights.json", "output0.npy"}
    for name, path in fresh.items():
        if path.suffix == ".npy":
            new, old = np.load(path), np.load(committed[name])
            # CPUs differ in the last bits of f32, which can move an f16 value by one step.
            np.testing.assert_allclose(new, old, rtol=1e-3, atol=1e-3, err_msg=name)
        elif path.suffix == ".xz":
            new, old = (lzma.decompress(file.read_bytes()) for file in (path, committed[name]))
            assert new.splitlines() == old.splitlines()
        elif name == "weights.json":
            assert path.read_text() == committed[name].read_text()

"""Values from a seed."""

import hashlib
import json
import tracemalloc
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from halo_core._build import seeded


def test_the_bytes_never_change_since_committed_references_rest_on_them():
    types = ("f32", "f16", "bf16", "f8E4M3FNUZ", "i8")
    data = b"".join(seeded.array(f"300001x{type}", -3, 3, 7, "w").tobytes() for type in types)
    pinned = "14b24f4010bbd4787d47163e6a52215c0082f81a0b8911436b04e7750210950a"
    assert hashlib.sha256(data).hexdigest() == pinned


def test_weights_are_a_true_safetensors_file_with_a_stream_for_each_key():
    tensors = {"été": ["3xf16", 1, 2], "a": ["64x64xi8", -2, 2], "b": ["64x64xi8", -2, 2]}
    Path("recipe.json").write_text(json.dumps({"seed": 1, "tensors": tensors}))
    seeded.write_weights(Path(), Path("recipe.json"))
    assert "été".encode() in Path("weights.safetensors").read_bytes()
    loaded = load_file("weights.safetensors")
    assert np.array_equal(loaded["été"], seeded.array("3xf16", 1, 2, 1, "été"))
    assert set(loaded["a"].flat) == {-2, -1, 0, 1, 2}
    assert not np.array_equal(loaded["a"], loaded["b"])


def test_no_tensor_is_ever_held_whole():
    tracemalloc.start()
    seeded.write_safetensors(Path("w.safetensors"), {"w": ["4096x4096xf32", -1, 1]}, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("w.safetensors").stat().st_size / 4

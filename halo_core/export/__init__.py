"""Turn a PyTorch module into the files of a case. Needs the `export` extra; see docs/export.md.

export(model, [torch.randn(1, 8)], HERE / "linear")      # once, in a script
yield exported_case("toy.linear", HERE / "linear")       # in the plugin, without torch
"""

from halo_core.export._folder import export, export_mlir, import_program
from halo_core.export._script import run_script
from halo_core.export._streamed import streamed_reference
from halo_core.export._tensors import (
    Examples,
    as_torch,
    from_numpy,
    run_in_float32,
    to_numpy,
    type_of,
)
from halo_core.export._weights import Own, Published, Seeded, no_weights

__all__ = [
    "Examples",
    "Own",
    "Published",
    "Seeded",
    "as_torch",
    "export",
    "export_mlir",
    "from_numpy",
    "import_program",
    "no_weights",
    "run_in_float32",
    "run_script",
    "streamed_reference",
    "to_numpy",
    "type_of",
]

"""Computing one operation of the torch dialect by PyTorch's operator of that name."""

import re
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from halo_core import Operation, UsageError
from halo_core.export import from_numpy, to_numpy
from halo_plugin_torch._models import explained

# An MLIR file is data, so it gets no operator that reaches outside its operands.
_IMPURE = re.compile(r"rand|bernoulli|normal$|uniform|multinomial|file|save|[Pp]rint|Python")


def compute(operation: Operation) -> list[Any]:
    _, namespace, name, *overload = operation.name.split(".")
    if _IMPURE.search(name):
        raise UsageError("it does not depend on its operands alone.")
    operands = tree_map_only(np.ndarray, lambda a: from_numpy(a.copy()), list(operation.operands))
    with explained("PyTorch refuses it"), torch.no_grad():
        operator = getattr(getattr(getattr(torch.ops, namespace), name), *overload or ["default"])
        pairs = list(zip(operator._schema.arguments, operands, strict=False))
        keywords = {argument.name: value for argument, value in pairs if argument.kwarg_only}
        results = operator(*(value for one, value in pairs if not one.kwarg_only), **keywords)
    if "empty" in name:  # Whatever it holds must not differ from one evaluation to the next.
        results = torch.zeros_like(results)
    results = tree_map_only(torch.Tensor, to_numpy, results)
    return [results] if operation.result_count == 1 else list(results or ())

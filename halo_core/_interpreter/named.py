"""The indexing maps of `linalg`'s named operations, which the IR leaves implicit."""

import re
from typing import Any

import numpy as np

from halo_core._interpreter import constants
from halo_core._interpreter.errors import Unsupported
from halo_core._ir import AffineMap, Binary, Dim, Expr, Op
from halo_core._ir.affine import dims_of, identity

# Each operand's axes; an empty one is a scalar.
PRODUCTS = {
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "quantized_matmul": "mk,kn,,,mn",
    "mmt4d": "mkac,nkbc,mnab",
    "batch_matvec": "zmk,zk,zm",
    "batch_vecmat": "zk,zkn,zn",
    "batch_matmul": "zmk,zkn,zmn",
    "batch_matmul_transpose_a": "zkm,zkn,zmn",
    "batch_matmul_transpose_b": "zmk,znk,zmn",
    "batch_reduce_matmul": "zmk,zkn,mn",
    "quantized_batch_matmul": "zmk,zkn,,,zmn",
    "batch_mmt4d": "zmkac,znkbc,zmnab",
}
_LAYOUTS = {
    "conv_1d": ["", "_ncw_fcw", "_nwc_wcf"],
    "conv_2d": ["", "_nchw_fchw", "_ngchw_fgchw", "_ngchw_gfchw", "_nhwc_fhwc", "_nhwc_hwcf"],
    "conv_2d_nhwgc": ["_gfhwc"],
    "conv_3d": ["", "_ncdhw_fcdhw", "_ndhwc_dhwcf"],
    "depthwise_conv_1d": ["_ncw_cw", "_nwc_wc", "_nwc_wcm"],
    "depthwise_conv_2d": ["_nchw_chw", "_nhwc_hwc", "_nhwc_hwcm"],
    "depthwise_conv_3d": ["_ncdhw_cdhw", "_ndhwc_dhwc", "_ndhwc_dhwcm"],
    **{
        f"pooling_{layout}": ["_sum", "_max", "_min", "_max_unsigned", "_min_unsigned"]
        for layout in ("ncw", "nwc", "nchw", "nhwc", "ndhwc")
    },
}
WINDOWS = [a + b + q for a, ends in _LAYOUTS.items() for b in ends for q in ("", "_q")]


def maps_of(op: Op) -> list[AffineMap]:
    """Return one map for each operand."""
    name, attributes = op.name.partition(".")[2], op.attributes
    ranks = [len(type.shape) for type in op.operand_types]
    if "indexing_maps" in attributes:
        return list(attributes["indexing_maps"])
    if name in PRODUCTS:
        letters = sorted(set(PRODUCTS[name]) - {","})
        return [tuple(Dim(letters.index(a)) for a in axes) for axes in PRODUCTS[name].split(",")]
    if name in WINDOWS:
        steps = (attributes.get(key) for key in ("strides", "dilations"))
        return _window_maps(name, *(constants.array(each) if each else 1 for each in steps))
    whole = identity(max(ranks))
    if name == "transpose":
        return [whole, tuple(map(Dim, attributes["permutation"]))]
    if name in ("broadcast", "reduce"):
        rest = tuple(dim for dim in whole if not dims_of(dim) & set(attributes["dimensions"]))
        return [whole if rank == len(whole) else rest for rank in ranks]
    if set(ranks) <= {0, len(whole)}:
        return [identity(rank) for rank in ranks]
    raise Unsupported(f"the interpreter does not know the indexing of {op.name}.")


def _window_maps(name: str, strides: Any, dilations: Any) -> list[AffineMap]:
    """Read the maps of a convolution or a pooling from the layouts in its name."""
    if found := re.search(r"_(n\w*?w[a-z]*)_([a-z]+)", name):
        image, kernel = found.groups()
    else:
        image = kernel = "dhw"[-int(name[5]) :]
    spatial = [axis for axis in image if axis in "dhw"]
    output = image.replace("c", "f")
    if name.startswith("pooling"):
        kernel, output = "".join(spatial), image
    elif name.startswith("depthwise"):
        output = image + "m" * kernel.endswith("m")
    kernel = "".join(axis.upper() if axis in spatial else axis for axis in kernel)
    dims = {axis: Dim(n) for n, axis in enumerate(dict.fromkeys(output + kernel + image))}
    read: dict[str, Expr] = dict(dims)
    for axis, stride, dilation in np.broadcast(spatial, strides, dilations):
        steps = Binary("*", dims[axis], int(stride))
        read[axis] = Binary("+", steps, Binary("*", dims[axis.upper()], int(dilation)))
    zero_points: list[AffineMap] = [(), ()] if name.endswith("_q") else []
    window, result = (tuple(dims[axis] for axis in axes) for axes in (kernel, output))
    return [tuple(read[axis] for axis in image), window, *zero_points, result]

"""The references against textbook formulas, and the tolerances against plausible bugs."""

import tracemalloc

import numpy as np
import pytest

from halo_core import Output, testing
from halo_plugin_kernels import _checks, _data, _names, _reference, _sampling, _shapes


def generate(folder, name):
    kernel = _names.parse(name)
    _data.write(folder, name)
    inputs = {
        role: np.fromfile(folder / f"{role}.bin", _shapes.ELEMENTS[type.element].numpy)
        .reshape(type.shape)
        .astype(float)
        for role, type in kernel.inputs.items()
    }
    return kernel, inputs


def matmul(kernel, lhs, rhs):
    left, right = "km" if kernel.ta else "mk", "nk" if kernel.tb else "kn"
    return np.einsum(f"...{left},...{right}->...mn", lhs, rhs)


def attention(kernel, query, key, value, mask=True):
    if kernel.gqa > 1:
        key, value = key[:, None], value[:, None]
    if kernel.causal and mask is True:
        mask = np.tri(kernel.q, kernel.k, kernel.k - kernel.q)
    scores = np.where(mask, query @ key.swapaxes(-1, -2) / kernel.d**0.5, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ value


def conv(kernel, image, filter):
    axes, step = (2, 3) if kernel.nchw else (1, 2), kernel.stride
    windows = np.lib.stride_tricks.sliding_window_view(image, (kernel.r, kernel.s), axes)
    if kernel.nchw:
        return np.einsum("nchwrs,fcrs->nfhw", windows[:, :, ::step, ::step], filter)
    return np.einsum("nhwcrs,rscf->nhwf", windows[:, ::step, ::step], filter)


def textbook(kernel, inputs, **changes):
    return globals()[kernel.op](kernel, **inputs | changes)


def accepts(name, result):
    element = _shapes.ELEMENTS[_names.parse(name).result.element]
    return testing.accepts(testing.case(name), [result.astype(element.numpy)])


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "matmul.70x45x33_f32",
        "matmul.70x45x33_bf16_ta",
        "matmul.30x45x33_i8_tb_batch3",
        "attention.3x30x41x40_f16",
        "attention.4x20x41x8_f8_causal_gqa2",
        "attention.6x20x19x8_f32_masked_gqa3",
        "conv.2x7x6x19x40x3x2_f16",
        "conv.2x7x6x19x40x2x3_i8_nchw_stride2",
    ],
)
def test_the_reference_is_the_textbook_formula(name, sampled, tmp_path, monkeypatch):
    monkeypatch.setattr(_reference, "_BLOCK", 16)
    if sampled:
        monkeypatch.setattr(_sampling, "MOST_ELEMENTS", 560)
    kernel, inputs = generate(tmp_path, name)
    wanted = textbook(kernel, inputs)
    assert wanted.shape == kernel.result.shape
    if sampled:
        with np.load(tmp_path / "expected.npz") as sample:
            assert sample["values"].size < wanted.size
            found, wanted = sample["values"], wanted.reshape(-1)[sample["index"]]
    else:
        found = np.fromfile(tmp_path / "expected.bin", "i4" if kernel.type == "i8" else "f8")
    np.testing.assert_allclose(found.reshape(wanted.shape), wanted, atol=1e-12, rtol=0)


@pytest.mark.parametrize("total", [65, 100, 4096, 10**9])
def test_a_sample_holds_both_ends_and_leaves_no_wide_gap(total):
    rows = _sampling.pick(total, 64)
    assert (len(rows), rows[:16], rows[-16:]) == (64, [*range(16)], [*range(total - 16, total)])
    assert 0 < np.diff(rows).min() <= np.diff(rows).max() <= total / 16


def test_the_reference_never_holds_a_large_operand_or_the_result(tmp_path):
    tracemalloc.start()
    _data.write(tmp_path, "matmul.32768x32768x8_f16")  # The result is 4 GiB.
    _data.write(tmp_path, "matmul.1x4096x6144_i8")  # The right side is 192 MiB as float64.
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 << 20


@pytest.mark.parametrize(
    "name",
    [
        *(f"matmul.9x7x64_{type}" for type in ("f32", "f16", "bf16", "f8", "i8")),
        "matmul.1x1x1_f32",
        "matmul.2x2x53248_f16",
        "conv.1x4x4x8x4x3x3_f16",
    ],
)
def test_one_missing_product_fails(name, tmp_path):
    kernel, inputs = generate(tmp_path, name)
    assert accepts(name, textbook(kernel, inputs))
    next(iter(inputs.values())).flat[-1] = 0
    assert not accepts(name, textbook(kernel, inputs))


def test_less_precision_than_the_types_promise_fails(tmp_path):
    kernel, inputs = generate(tmp_path, name := "matmul.16x16x1024_f32")
    as_tf32 = {role: values.astype(np.float16).astype(float) for role, values in inputs.items()}
    assert not accepts(name, textbook(kernel, as_tf32))
    kernel, inputs = generate(tmp_path, name := "matmul.16x16x1024_f16")
    products = inputs["lhs"][:, :, None] * inputs["rhs"]
    assert accepts(name, products.cumsum(1, dtype=np.float32)[:, -1])
    assert not accepts(name, products.cumsum(1, dtype=np.float16)[:, -1])


@pytest.mark.parametrize("type", ["f32", "f16", "bf16", "f8"])
@pytest.mark.slow
def test_attention_bugs_fail(type, tmp_path):
    kernel, inputs = generate(tmp_path, name := f"attention.4x64x1024x64_{type}_causal_gqa2")
    right, causal = textbook(kernel, inputs), np.tri(64, 1024, 960)
    assert accepts(name, right)
    one_row = right.copy()
    one_row[-1, -1, -1] = 0
    bugs = {
        "exp2 for exp": textbook(kernel, inputs, query=inputs["query"] * np.log(2)),
        "the diagonal is hidden": textbook(kernel, inputs, mask=np.tri(64, 1024, 959)),
        "a tile of keys is lost": textbook(kernel, inputs, mask=causal * (np.arange(1024) > 7)),
        "the wrong key head": textbook(kernel, inputs, key=inputs["key"][::-1]),
        "one row is not written": one_row,
    }
    assert [bug for bug, result in bugs.items() if accepts(name, result)] == []


@pytest.mark.slow
def test_a_sampled_reference_catches_a_wrong_remainder_lane_or_band(tmp_path):
    kernel, inputs = generate(tmp_path, name := "matmul.4099x1024x4_f32")
    assert not _sampling.is_whole(kernel)
    right = textbook(kernel, inputs)
    assert accepts(name, right)
    for place in (np.s_[-1, -1], np.s_[13::16, 5], np.s_[2000:2008, 700]):
        wrong = right.copy()
        wrong[place] += 0.01
        assert not accepts(name, wrong)


def test_row_relative_judges_each_row_by_its_own_size():
    expected = np.array([[100.0, 100.0], [1.0, 1.0], [0.0, 0.0]])
    for row, error in enumerate([0.005, 0.5, 5]):
        actual = expected.copy()
        actual[row, 1] += 0.5
        output = Output(actual=actual, expected=expected, element="f32")
        finding = _checks.row_relative(output, limit=0.01, floor=0.1)
        assert (finding.error, finding.worst) == (pytest.approx(error), 2 * row + 1)

"""The SD3 files that IREE's CI publishes, with its flags and thresholds."""

from collections.abc import Iterator, Sequence

from halo_core import Case, Module, Tensor, Url

ROOT = "https://sharkpublic.blob.core.windows.net/sharkpublic/sai"
DEFAULT_ATOL = 1e-4  # What iree-run-module allows an f32 result when given no threshold.


def _hip_flags(padding: str = "") -> list[str]:
    passes = "iree-preprocessing-transpose-convolution-pipeline,"
    passes += f"iree-preprocessing-pad-to-intrinsics{padding}"
    return [
        "--iree-opt-level=O3",
        "--iree-opt-const-eval=false",
        "--iree-rocm-waves-per-eu=2",
        "--iree-llvmgpu-prefetch-num-stages=2",
        "--iree-execution-model=async-external",
        f"--iree-preprocessing-pass-pipeline=builtin.module({passes})",
    ]


def _cpu_flags(level: str) -> list[str]:
    return [
        "--iree-llvmcpu-target-cpu-features=host",
        f"--iree-opt-level={level}",
        "--iree-opt-data-tiling",
    ]


def _case(
    name: str,
    *,
    folder: str,
    function: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    cpu_flags: Sequence[str],
    hip_flags: Sequence[str],
    cpu_atol: float,
    hip_atol: float,
) -> Case:
    def tensors(kind: str, types: Sequence[str]) -> list[Tensor]:
        url = f"{ROOT}/{folder}/inference_{kind}"
        return [Tensor(type, Url(f"{url}.{n}.bin")) for n, type in enumerate(types)]

    return Case(
        f"{name}@upstream",
        [Module(Url(f"{ROOT}/{folder}/model.mlir"), {"cpu": cpu_flags, "hip": hip_flags})],
        function=function,
        parameters={"model": Url(f"{ROOT}/{folder}/real_weights.irpa")},
        inputs=tensors("input", inputs),
        expected=tensors("output", outputs),
        checks={"allclose": {"atol": cpu_atol, "rtol": 0.0}},
        overrides={"hip": {"checks": {"allclose": {"atol": hip_atol, "rtol": 0.0}}}},
        requires=["cpu or hip", "not vmvx"],
        images=[0] if function == "decode" else [],
        description=f"IREE's published {folder}",
    )


def cases() -> Iterator[Case]:
    yield _case(
        "sd3.clip",
        folder="sd3-prompt-encoder",
        function="encode_tokens",
        inputs=["1x77x2xi64"] * 6,
        outputs=["2x154x4096xf32", "2x2048xf32"],
        cpu_flags=_cpu_flags("O1"),
        hip_flags=_hip_flags("{pad-target-type=conv}"),
        cpu_atol=0.15,
        hip_atol=0.15,
    )
    yield _case(
        "sd3.mmdit",
        folder="sd3-mmdit",
        function="run_forward",
        inputs=["2x16x128x128xf16", "2x154x4096xf16", "2x2048xf16", "2xf16"],
        outputs=["2x16x128x128xf32"],
        cpu_flags=_cpu_flags("O3"),
        hip_flags=[*_hip_flags(), "--iree-vm-target-truncate-unsupported-floats"],
        cpu_atol=DEFAULT_ATOL,
        hip_atol=DEFAULT_ATOL,
    )
    yield _case(
        "sd3.vae",
        folder="sd3-vae",
        function="decode",
        inputs=["1x16x128x128xf16"],
        outputs=["3x1024x1024xf32"],
        cpu_flags=_cpu_flags("O3"),
        hip_flags=_hip_flags(),
        cpu_atol=0.01,
        hip_atol=0.7,
    )

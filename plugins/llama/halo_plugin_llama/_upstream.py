"""The Llama 3.1 8B files that IREE's CI publishes, with its flags. None has expected outputs."""

from collections.abc import Iterable, Iterator

from halo_core import Case, Generated, Module, Tensor, Url, seeded_tensor, seeded_weights

HOST = "https://sharkpublic.blob.core.windows.net/sharkpublic"
TORCH_MODELS = f"{HOST}/iree-test-suites/torch-models"
SHARKTANK = f"{HOST}/halo-models/llm-dev/llama3_8b_random"

BATCH, VOCABULARY = 4, 128256
FINITE: dict[str, dict[str, float]] = {"finite": {}}  # The model is too large to interpret.
PAGES, TOKENS_PER_PAGE, PAGE_SIZE = 34, 32, 2097152

BASE_FLAGS = ["--iree-opt-level=O3", "--iree-stream-resource-memory-model=discrete"]
REPLAY_FLAGS = ["--iree-hal-indirect-command-buffers=true", "--iree-hal-memoization=true"]
MODEL_FLAGS = [
    *BASE_FLAGS,
    *REPLAY_FLAGS,
    "--iree-dispatch-creation-propagate-collapse-across-expands=true",
    "--iree-rocm-enable-tensor-ukernels",
    "--iree-rocm-specialize-dispatches",
]
SCHEDULER_FLAGS = [*BASE_FLAGS, *REPLAY_FLAGS, "--iree-dispatch-creation-enable-split-reduction"]

F16 = Module(Url(f"{TORCH_MODELS}/llama_8b_fp16/bs4-2025-10-22.mlir"), MODEL_FLAGS)
FP8 = Module(Url(f"{TORCH_MODELS}/llama_8b_fp8/bs4.mlir"), MODEL_FLAGS)
SCHEDULER = Module(Url(f"{TORCH_MODELS}/llama_8b_fp16/greedy_scheduler.mlir"), SCHEDULER_FLAGS)

PAGED = [
    # case, phase, module, cache element, sequence length
    ("llama.prefill", "prefill", F16, "f16", 128),
    ("llama.prefill_2048", "prefill", F16, "f16", 2048),
    ("llama.prefill_fp8", "prefill", FP8, "f8E4M3FNUZ", 128),
    ("llama.prefill_fp8_2048", "prefill", FP8, "f8E4M3FNUZ", 2048),
    ("llama.decode", "decode", F16, "f16", 128),
    ("llama.decode_2048", "decode", F16, "f16", 2048),
    ("llama.decode_fp8", "decode", FP8, "f8E4M3FNUZ", 128),
    ("llama.decode_fp8_2048", "decode", FP8, "f8E4M3FNUZ", 2048),
]
SHARKTANK_INPUTS = {
    "prefill": ["token_ids", "seq_lens", "seq_block_ids", "cache_state"],
    "decode": ["next_tokens", "seq_lens", "start_positions", "seq_block_ids", "cache_state"],
}


def _integers(shape: str, values: Iterable[int]) -> str:
    return f"{shape}xi64={' '.join(map(str, values))}"


def _paged_inputs(phase: str, element: str, length: int) -> list[Tensor | str]:
    """Return inputs of IREE's shapes, which hold whole sequences where its CI passes zeros."""
    blocks = length // TOKENS_PER_PAGE
    # Page 0 is reserved. Long sequences outgrow the cache, and share its pages.
    pages = [1 + n % (PAGES - 1) for n in range(BATCH * blocks)]
    decoding = phase == "decode"
    return [
        seeded_tensor(f"{BATCH}x{1 if decoding else length}xi64", 0, VOCABULARY - 1),
        _integers(f"{BATCH}", [length] * BATCH),
        *([_integers(f"{BATCH}", [length - 1] * BATCH)] if decoding else []),
        _integers(f"{BATCH}x{blocks}", pages),
        seeded_tensor(f"{PAGES}x{PAGE_SIZE}x{element}"),
    ]


def cases() -> Iterator[Case]:
    for name, phase, module, element, length in PAGED:
        recipe = Generated("halo_plugin_llama._recipe:from_mlir", {"mlir": module.source})
        yield Case(
            f"{name}@upstream",
            [module],
            function=f"{phase}_bs{BATCH}",
            parameters={"model": seeded_weights(recipe)},
            inputs=_paged_inputs(phase, element, length),
            requires="gfx942",
            checks=FINITE,
            info={"tokens": BATCH * (length if phase == "prefill" else 1)},
            description=f"IREE's published Llama 3.1 8B, {length} tokens, {element} cache",
        )
    for phase, inputs in SHARKTANK_INPUTS.items():
        yield Case(
            f"llama.{phase}_sharktank@upstream",
            [Module(Url(f"{SHARKTANK}/8b_f16_random.mlir"), BASE_FLAGS)],
            function=f"{phase}_bs{BATCH}",
            parameters={"model": Url(f"{SHARKTANK}/real_weights.irpa")},
            inputs=[Url(f"{SHARKTANK}/toy_llama_inputs/{phase}_{name}.npy") for name in inputs],
            requires="hip",
            checks=FINITE,
            run_flags=["--hip_use_streams=true"],
            info={"tokens": BATCH * (128 if phase == "prefill" else 1)},
            description="IREE's older Llama 3.1 8B export, with its own weights and inputs",
        )
    yield Case(
        "llama.greedy@upstream",
        [F16, SCHEDULER],
        function="test_greedy_decoder",
        parameters={"model": Url(f"{TORCH_MODELS}/llama_8b_fp16/8b_fp16.irpa")},
        requires="gfx942",
        checks=FINITE,
        description="IREE's published greedy decoding test, with trained weights",
    )

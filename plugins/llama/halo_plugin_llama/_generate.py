"""The `llama.generate` cases: a prefill, then greedy decode steps that update the KV cache."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from halo_core import Case, Generated, Url, UsageError, exported_case
from halo_plugin_llama._exported import DATA, MODELS

LENGTH = 1024  # Of each edition's stored sequence, and of the default cache.
LARGEST_CACHE = 131072  # Llama 3.1's context.
STORY = 32  # The tokens of `small`'s sequence that are text; PyTorch generated the rest.
TOKENIZER = Url(
    "hf://HuggingFaceTB/SmolLM2-135M-Instruct/tokenizer.json",
    "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
)
# The default prompt length, and the limits on the logits' relative RMS and largest error.
EDITIONS = {"mini": (32, 0.005, 0.025), "small": (STORY, 1e-4, 0.005), "full": (128, 0.012, 0.05)}
FLAGS = {"hip": ["--iree-opt-level=O3"]}

_FORM = "llama.generate_PROMPTxNEW[_cacheN], such as llama.generate_100x20"
_SHAPE = re.compile(r"([0-9]{1,9})x([0-9]{1,9})(?:_cache([0-9]{1,9}))?")


class Lengths(NamedTuple):
    prompt: int
    new: int = 32
    cache: int = LENGTH


def cases(targets: Sequence[str]) -> Iterator[Case]:
    named = dict(filter(None, map(_parse, targets)))
    for edition, (prompt, *_) in EDITIONS.items():
        model = exported_case(
            f"llama.generate@{edition}",
            DATA / f"generate-{edition}",
            flags=FLAGS,
            parameters=exported_case("weights", DATA / f"decode-{edition}").parameters,
        )
        for name, lengths in {"llama.generate": Lengths(prompt), **named}.items():
            yield _case(model, name, lengths)


def _parse(target: str) -> tuple[str, Lengths] | None:
    """Return the name and the lengths in a target such as `llama.generate_100x20@small`."""
    found = re.match(r"(llama\.generate_([-0-9][^@*?\[]*))", target)
    if not found:
        return None
    if not (shape := _SHAPE.fullmatch(found[2])):
        raise UsageError(f"{target} is not of the form {_FORM}.")
    lengths = prompt, new, cache = Lengths(*(int(size) for size in shape.groups() if size))
    if not prompt or not new:
        raise UsageError(f"{target}: the prompt and the new tokens are each at least 1.")
    if cache > LARGEST_CACHE:
        raise UsageError(f"{target}: a cache holds at most {LARGEST_CACHE} tokens.")
    if prompt + new > min(cache, LENGTH):
        limit = f"the cache holds {cache}" if cache <= LENGTH else f"the reference has {LENGTH}"
        raise UsageError(f"{target} needs {prompt + new} tokens, and {limit}.")
    return found[1], lengths


def _case(model: Case, name: str, lengths: Lengths) -> Case:
    (prompt, new, cache), is_trained = lengths, model.edition == "small"
    _, limit, atol = EDITIONS[model.edition]
    stored = {"tokens": model.inputs[0], "logits": model.expected[0], "greedy": model.expected[1]}
    sizes = {"prompt": prompt, "new": new, "given": STORY if is_trained else LENGTH}
    files = Generated("halo_plugin_llama._sequence:write", stored | sizes)
    inputs: list[Any] = [files / "prompt.npy", files / "forced.npy", f"i64={cache}", "i64=1"]
    expected: list[Any] = [None, files / "logits.npz"]  # Seeded weights give near ties.
    checks: list[Any] = [{}, {"relative_rms": {"limit": limit}, "allclose": {"atol": atol}}]
    if is_trained:
        table = Generated("halo_plugin_llama._sequence:write_spellings", {"vocabulary": TOKENIZER})
        expected[0], checks[0] = files / "tokens.npy", {"allclose": {"atol": 0}}
        params = {"spellings": table, "tokens": expected[0]}
        inputs.append(table)
        expected.append(Generated("halo_plugin_llama._sequence:write_text", params))
        checks.append({"same_text": {}})
    # The prefill with its one token, and the decode steps without the prefill.
    calls = {"first_token": [inputs[0], "1xi64=-1", *inputs[2:]]}
    if new > 1:
        calls["decode"] = [*inputs[:3], "i64=0", *inputs[4:]]
    return attrs.evolve(
        model,
        name=f"{name}@{model.edition}",
        inputs=inputs,
        expected=expected,
        checks=checks,
        timed_calls=calls,
        info={"prompt_tokens": prompt, "new_tokens": new, "cache_tokens": cache},
        description=f"{MODELS[model.edition]}, a prompt of {prompt} tokens and {new} new",
    )

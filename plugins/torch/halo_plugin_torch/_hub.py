"""A transformers or timm model of the hub, with inputs that suit it. None of its code is run."""

import contextlib
import inspect
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from halo_core import UsageError
from halo_plugin_torch import _torchvision

_TOKENS, _DECODED, _SAMPLES, _PIXELS = 64, 16, 16_000, 224


def load(repository: str, commit: str) -> tuple[torch.nn.Module, Mapping[str, torch.Tensor]]:
    def read(name: str) -> Any:
        return json.loads(Path(hf_hub_download(repository, name, revision=commit)).read_bytes())

    config, random = read("config.json"), torch.Generator().manual_seed(0)
    if "architecture" in config and "model_type" not in config:
        with _torchvision.stand_in():
            import timm

        module = timm.create_model(f"hf-hub:{repository}@{commit}", pretrained=True)
        described: Any = module.pretrained_cfg
        return module, {"x": torch.randn(1, *described["input_size"], generator=random)}
    model, processor = _from_transformers(repository, commit, config), dict[str, Any]()
    with contextlib.suppress(EntryNotFoundError):
        processor = (
            read("preprocessor_config.json") if "input_ids" not in model.main_input_name else {}
        )
    return model, dict(_inputs(model, processor, random))


def _from_transformers(repository: str, commit: str, config: Mapping[str, Any]) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        cause = "needs code from the hub, which halo never runs" if "auto_map" in config else None
        raise UsageError(
            f"it {cause or 'is neither a transformers model nor a timm model'}. "
            "Build it in a script of your own, and name that as model.py:NAME."
        )
    classes = (getattr(transformers, name, None) for name in config.get("architectures") or ())
    known = (one for one in classes if inspect.isclass(one) and issubclass(one, torch.nn.Module))
    kind: Any = next(known, transformers.AutoModel)
    # The config may name an attention kernel of the hub's, which is code too.
    options = {"revision": commit, "trust_remote_code": False, "dtype": torch.float32}
    try:
        model = kind.from_pretrained(repository, attn_implementation="sdpa", **options)
    except ValueError:
        model = kind.from_pretrained(repository, attn_implementation="eager", **options)
    for part in (part for part in model.modules() if hasattr(part, "config")):
        part.config.use_cache = False  # A cache is no tensor, and so cannot be a result.
    return model


def _inputs(
    model: Any, processor: Mapping[str, Any], random: torch.Generator
) -> Iterator[tuple[str, torch.Tensor]]:
    config, taken = model.config, inspect.signature(model.forward).parameters
    text, vision = config.get_text_config(), _part(config, "vision_config", "encoder")
    wanted = (
        {model.main_input_name}
        if isinstance(model.main_input_name, str)
        else {*model.main_input_name}
    )
    if hasattr(config, "vision_config"):
        wanted |= {"input_ids", "pixel_values"} & taken.keys()

    def tokens(count: int) -> torch.Tensor:
        count = min(count, getattr(text, "max_position_embeddings", count))
        return torch.randint(text.vocab_size, (1, count), generator=random)

    for name in sorted(wanted):
        if name == "input_ids":
            yield name, (ids := tokens(_TOKENS))
            yield from [("attention_mask", torch.ones_like(ids))] * ("attention_mask" in taken)
        elif name == "pixel_values":
            shape = (1, getattr(vision, "num_channels", 3), *_picture(vision, processor))
            yield name, torch.randn(shape, generator=random)
        elif name == "input_features" and hasattr(config, "num_mel_bins"):
            frames = 2 * config.max_source_positions
            yield name, torch.randn(1, config.num_mel_bins, frames, generator=random)
        elif name == "input_values":
            yield name, torch.randn(1, _SAMPLES, generator=random)
        else:
            raise UsageError(
                f"halo cannot make up its {name}. Give them in a script, model.py:NAME."
            )
    if config.is_encoder_decoder and "decoder_input_ids" in taken:
        yield "decoder_input_ids", tokens(_DECODED)


def _part(config: Any, *names: str) -> Any:
    return next((getattr(config, name) for name in names if hasattr(config, name)), config)


def _picture(vision: Any, processor: Mapping[str, Any]) -> tuple[int, int]:
    size = processor.get("crop_size") or processor.get("size")
    if isinstance(size, Mapping):
        size = (size["height"], size["width"]) if "height" in size else None
    size = size or getattr(vision, "image_size", _PIXELS)
    return (size, size) if isinstance(size, int) else (size[0], size[1])

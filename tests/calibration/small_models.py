"""Builds and saves small copies of the architectures of transformers, diffusers and timm, as each initialises them."""

import copy
import importlib
import inspect
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

Settings = dict[str, Any]
Maker = Callable[[], Any]

SMALL = 8_000_000  # Values. The first candidate this small is taken,
LARGEST = 32_000_000  # else the smallest, up to this size.
WIDTH = re.compile(
    r"(hidden|intermediate|embed|embeddings?|ffn|ff|mlp|proj|projection|head|model|inner|output|feature)_(size|dim)s?$"
    r"|(^|_)(dims?|ch|channels?|width|rank|filters|d_(model|ff|kv|inner|embed|head|latents)|n_(embd|inner))$"
    r"|^dim_|hidden_size|_dim_"
)
DEPTH = re.compile(r"(^|_)(layers?|depths?|blocks|layers_per_block)$")
HEADS = re.compile(r"(?<!d_)(?<!dim_)heads?$")
CAPS = {
    re.compile(r"vocab(ulary)?_size|vocab$|codebook_size|num_embed(dings)?$|buckets$"): 1024,
    re.compile(r"max_.*(positions?|position_embeddings|seq_len)$|^n_(positions|ctx)$"): 512,
    re.compile(r"experts_per_tok|top_?k$|^moe_k$"): 2,
    re.compile(r"experts$"): 8,
    re.compile(r"^(n_group|topk_group)$"): 1,
}
# For settings that have no default, or None.
UNSET: Settings = dict(vocab_size=1024, head_dim=16, num_key_value_heads=2, prediction_length=8, n_routed_experts=8)
UNSET |= dict(n_shared_experts=1, num_experts_per_tok=2, in_channels=32, out_channels=32, patch_size=2, sample_size=16)
UNSET |= dict(latent_channels=4, text_encoder_dim=64, text_encoder_1_dim=64, conditioning_dim=64, caption_channels=64)
UNSET |= dict(projector_scale_factors=[1.0])
PIPELINES = ["DDPM", "DiT", "Flux", "PixArtAlpha", "StableDiffusion", "StableDiffusion3", "StableDiffusionXL", "Wan"]
TASKS = ["IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "MASKED_LM", "CAUSAL_LM", "CTC"]
TASKS += ["OBJECT_DETECTION", "IMAGE_CLASSIFICATION", "PRETRAINING"]
SIZE_WORDS = ["zepto", "atto", "femto", "pico", "nano", "xx", "tiny", "_t", "xs", "mini", "small", "_s", "b0"]


@dataclass(frozen=True)
class Plan:
    divisor: int  # Of every width alike, which keeps their ratios.
    depth: int | None = 4
    heads: int | None = None  # If set, there are fewer heads, which keep their size.
    multiple: int = 1  # Group norms need widths that are multiples of 32.
    spared: str = ""  # A key that keeps its value.


def shrunk(settings: Settings, plan: Plan) -> Settings:
    """Divides the widths and caps the counts, in nested settings too."""

    def entry(key: str, value: Any) -> Any:
        if key in (plan.spared, "id2label", "label2id"):
            return value
        if isinstance(value, dict):
            return shrunk(value, plan)
        if isinstance(value, (list, tuple)):
            is_per_layer = len(value) in depths and len(value) > 4
            return type(value)(entry(key, item) for item in (value[: plan.depth] if is_per_layer else value))
        if type(value) is not int:
            return value
        if re.search(r"(token_id|token_index|_idx|pad_index)$", key) and value >= 1024:
            return 512 + value % 512
        for pattern, cap in [*CAPS.items(), (DEPTH, plan.depth), (HEADS, plan.heads)]:
            if pattern.search(key):
                return min(value, cap or value)
        if WIDTH.search(key) and value >= 32 and not (plan.heads and "head" in key):
            return max(value // plan.divisor // plan.multiple * plan.multiple, plan.multiple, 2)
        return value

    depths = [value for key, value in settings.items() if DEPTH.search(str(key)) and type(value) is int]
    return {key: entry(str(key), value) for key, value in settings.items()}


def changed_keys(before: Settings, after: Settings) -> Iterator[str]:
    for key, value in before.items():
        if isinstance(value, dict):
            yield from changed_keys(value, after[key])
        elif value != after[key]:
            yield key


def completed(settings: Settings) -> Settings:
    """Fills in what has no default, and leaves out what the library derives."""
    return {
        key: completed(value) if isinstance(value, dict) else UNSET.get(key, value) if value in (None, []) else value
        for key, value in settings.items()
        if not re.search(r"per_layer_config|layer_types$|layers_block_type|feature_levels|projector_in_", str(key))
    }


def variants(settings: Settings, width: int) -> Iterator[Settings]:
    """Several ways to shrink, since each architecture refuses some."""
    least = 1 << max((width // 128).bit_length() - 1, 0)
    ways = [(least, None), (least * 2, None), (least, 2), (least * 4, None), (least * 4, 2)]
    plans = [Plan(divisor, depth, heads) for depth in (4, None) for divisor, heads in ways]
    plans += [Plan(max(least // 2, 1), 2, 2), Plan(1, 2, 2), Plan(1, 2), Plan(1, None)]
    plans += [Plan(least, multiple=32), Plan(least * 2, 2, multiple=32)]
    whole = completed(settings)
    for start in (settings, whole):
        yield from (shrunk(copy.deepcopy(start), plan) for plan in plans)
    for key in dict.fromkeys(changed_keys(whole, shrunk(whole, Plan(least)))):
        yield shrunk(copy.deepcopy(whole), Plan(least, spared=key))


def widest(settings: Settings) -> int:
    own = [v for k, v in settings.items() if type(v) is int and re.search("hidden_size$|d_model|n_embd|^dim$", str(k))]
    return max([*own, *(widest(v) for v in settings.values() if isinstance(v, dict)), 0])


def transformers_makers(name: str, model: Any = None) -> Iterator[Maker]:
    hf = importlib.import_module("transformers")
    auto = importlib.import_module("transformers.models.auto.modeling_auto")
    config = hf.CONFIG_MAPPING[name]
    tables = [getattr(auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in TASKS] + [auto.MODEL_MAPPING_NAMES]
    listed = [t[name] if isinstance(t[name], str) else t[name][0] for t in tables if name in t]
    classes = [model] if model else [getattr(hf, title) for title in listed if hasattr(hf, title)]
    if not classes:  # A part of a larger model, or one with no Auto class.
        module = importlib.import_module(config.__module__.replace("configuration_", "modeling_"))
        classes = [c for c in vars(module).values() if getattr(c, "config_class", None) is config]
        classes = [c for c in classes if "pretrainedmodel" not in c.__name__.lower()]
    if not classes:
        raise LookupError("a config with no model class of its own")
    defaults = config().to_dict()
    for settings in variants(defaults, widest(defaults) or 512):
        yield partial(lambda s: classes[0](config.from_dict(copy.deepcopy(s))), settings)


def diffusers_makers(name: str) -> Iterator[Maker]:
    model = getattr(importlib.import_module("diffusers.models"), name)
    parameters = list(inspect.signature(model.__init__).parameters.values())[1:]
    defaults = {p.name: None if p.default is p.empty else p.default for p in parameters if p.kind < p.VAR_POSITIONAL}
    defaults |= {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY and p.default is not p.empty}
    for settings in variants(defaults, widest(defaults) or 1024):
        yield partial(model, **settings)
        if "norm_num_groups" in settings:
            yield partial(model, **settings | {"norm_num_groups": 4})


def family_of(variant: str) -> str:
    """timm's module and the first word of the name, as in `resnet.seresnext`."""
    module = importlib.import_module("timm.models").model_entrypoint(variant).__module__.rpartition(".")[2]
    return f"{module}.{re.split('[^a-z]', variant.removeprefix('tf_'))[0]}"


def timm_makers(name: str) -> Iterator[Maker]:
    timm = importlib.import_module("timm")

    def size_hint(variant: str) -> tuple[int, list[int]]:
        rank = next((i for i, word in enumerate(SIZE_WORDS) if word in variant), len(SIZE_WORDS))
        return rank, [int(number) for number in re.findall(r"\d+", variant)]

    def make(variant: str, **arguments: Any) -> Any:
        model = timm.create_model(variant, **arguments)
        model.model_args = arguments
        return model

    smallest = sorted((variant for variant in timm.list_models() if family_of(variant) == name), key=size_hint)
    yield from (partial(make, variant) for variant in smallest[:3])
    for arguments in ({"depth": 2}, {"depths": (1, 1, 2, 1)}, {"layers": (1, 1, 2, 1)}):
        yield from (partial(make, variant, **arguments) for variant in smallest[:1])


def smallest_model(makers: Iterator[Maker], enough: int = SMALL) -> Any:
    """Sizes the candidates up without memory, and builds one."""
    sized: list[tuple[bool, bool, int, Maker]] = []
    errors: list[Exception] = []
    for make in makers:
        try:
            with torch.device("meta"):
                model = make()
        except Exception as error:
            errors.append(error)
            continue
        size = sum(tensor.numel() for tensor in (*model.parameters(), *model.buffers()))
        has_vanished_width = any(parameter.numel() == 0 for parameter in model.parameters())
        sized.append((size > LARGEST, has_vanished_width, size, make))
        if size <= enough and not has_vanished_width:
            break
    if not sized:
        raise errors[0] if errors else LookupError("no variant")
    *_, size, make = min(sized, key=lambda candidate: candidate[:3])
    if size > LARGEST:
        raise ValueError(f"{size:,} values at the least")
    if not size:
        raise ValueError("no weights")
    torch.manual_seed(0)
    model = make()
    return model.to(torch.bfloat16) if size > SMALL // 6 else model  # Saves disk, and tries both precisions.


def pipeline(name: str) -> Any:
    """With every model that its signature names, a scheduler, and no tokenizer."""
    diffusers, hf = importlib.import_module("diffusers"), importlib.import_module("transformers")
    parts: Settings = {}
    for part in list(inspect.signature(getattr(diffusers, name).__init__).parameters.values())[1:]:
        kind = part.annotation
        if part.name == "scheduler":
            parts[part.name] = kind() if hasattr(kind, "from_config") else diffusers.DDIMScheduler()
        elif inspect.isclass(kind) and issubclass(kind, diffusers.ModelMixin):
            parts[part.name] = smallest_model(diffusers_makers(kind.__name__))
        elif part.name.startswith("text_encoder") and issubclass(kind, hf.PreTrainedModel):
            parts[part.name] = smallest_model(transformers_makers(kind.config_class.model_type, kind))
        elif part.default is part.empty:
            parts[part.name] = None
    return getattr(diffusers, name)(**parts)


def names(library: str) -> list[str]:
    module = importlib.import_module(library)
    if library == "transformers":
        return sorted(module.CONFIG_MAPPING.keys())
    if library == "timm":
        return sorted({family_of(variant) for variant in module.list_models()})
    classes = {name: getattr(module.models, name) for name in dir(module.models) if name[0].isupper()}
    models = sorted(n for n, c in classes.items() if inspect.isclass(c) and module.ModelMixin in c.__mro__[1:])
    return models + [f"{name}Pipeline" for name in PIPELINES]


def save(library: str, name: str, folder: Path) -> list[str]:
    """Returns the names of the tensors that the library left uninitialised."""
    logging.disable(logging.CRITICAL)
    torch.use_deterministic_algorithms(True, warn_only=True)  # Makes torch.empty fill with NaN.
    if library == "timm":
        model = smallest_model(timm_makers(name), LARGEST)
        folder.mkdir(parents=True, exist_ok=True)
        # timm cannot write shared tensors as safetensors.
        is_shared = len(list(model.named_parameters(remove_duplicate=False))) > len(list(model.parameters()))
        hub = importlib.import_module("timm.models._hub")
        hub.save_for_hf(model, folder, model_args=model.model_args, safe_serialization=not is_shared)
    elif name.endswith("Pipeline"):
        pipeline(name).save_pretrained(folder)
        return []
    else:
        model = smallest_model(transformers_makers(name) if library == "transformers" else diffusers_makers(name))
        model.save_pretrained(folder)
    return [key for key, tensor in model.state_dict().items() if torch.is_tensor(tensor) and tensor.isnan().any()]

"""Scores `lens analyze` on what people make of healthy models: cast, pruned, quantized, fresh and briefly trained ones.

The published models are the calibration set. The program is $LENS, else `lens`. Exits 1 if a variant has an error.
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

sys.path.append(str(Path(__file__).parents[1] / "acceptance"))
from builders import TOKENS, llama
from real_models import CALIBRATION
from support import lens

State = dict[str, torch.Tensor]


def is_layer_matrix(name: str, tensor: torch.Tensor) -> bool:
    is_table = any(word in name for word in ("emb", "wte", "wpe", "shared", "relative"))
    return name.endswith("weight") and tensor.ndim >= 2 and tensor.is_floating_point() and not is_table


def cast(dtype: torch.dtype, state: State) -> State:
    def applies(name: str, tensor: torch.Tensor) -> bool:
        return is_layer_matrix(name, tensor) if dtype.itemsize == 1 else tensor.is_floating_point()

    return {name: tensor.to(dtype) if applies(name, tensor) else tensor for name, tensor in state.items()}


def pruned(keep: Callable[[torch.Tensor], torch.Tensor], state: State) -> State:
    """`keep` gives the mask for a matrix of magnitudes."""
    return {
        name: (t.flatten(1) * keep(t.flatten(1).float().abs())).view(t.shape) if is_layer_matrix(name, t) else t
        for name, t in state.items()
    }


def largest(share: float, values: torch.Tensor) -> torch.Tensor:
    return values > values.flatten().kthvalue(max(1, int((1 - share) * values.numel()))).values


def two_of_four(values: torch.Tensor) -> torch.Tensor:
    if values.shape[1] % 4:
        return torch.ones_like(values, dtype=torch.bool)
    return (values.view(-1, 4).argsort(1).argsort(1) >= 2).view(values.shape)


def scaled_fp8(state: State) -> State:
    result = dict(state)
    for name, tensor in state.items():
        if is_layer_matrix(name, tensor) and tensor.ndim == 2:
            scale = tensor.float().abs().amax(1, keepdim=True).clamp(min=1e-12) / 448
            result |= {name: (tensor / scale).clamp(-448, 448).to(torch.float8_e4m3fn), name + "_scale": scale}
    return result


VARIANTS: dict[str, Callable[[State], State]] = {
    "F16": partial(cast, torch.float16),
    "BF16": partial(cast, torch.bfloat16),
    "FP8": partial(cast, torch.float8_e4m3fn),
    "FP8 with scales": scaled_fp8,
    "50% pruned": partial(pruned, partial(largest, 0.5)),
    "90% pruned": partial(pruned, partial(largest, 0.1)),
    "2:4": partial(pruned, two_of_four),
    "30% of rows pruned": partial(pruned, lambda values: largest(0.7, values.sum(1, keepdim=True))),
    "30% of columns pruned": partial(pruned, lambda values: largest(0.7, values.sum(0, keepdim=True))),
}


def briefly_trained() -> Iterator[tuple[str, State]]:
    for rate, decay in [(1e-5, 0.0), (1e-3, 0.01), (1e-2, 0.1)]:
        model = llama(hidden_size=128, intermediate_size=352)
        optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=decay)
        for step in range(301):
            if step in (0, 1, 30, 300):
                yield f"Llama at a rate of {rate}, step {step}", model.state_dict()
            ids = torch.stack([TOKENS[(4 * step + i) % len(TOKENS)]["input_ids"] for i in range(4)])
            optimizer.zero_grad()
            model(ids, labels=ids).loss.backward()
            optimizer.step()


def checkpoints(models: list[str]) -> Iterator[tuple[str, State]]:
    yield from briefly_trained()
    for model in models:
        state = load_file(hf_hub_download(model, "model.safetensors"))
        for name, change in VARIANTS.items():
            yield f"{model}, {name}", change(state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=CALIBRATION)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the checkpoints that have an alarm here")
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for title, state in checkpoints(args.models):
            counts["checkpoints"] += 1
            save_file(state, path := Path(scratch, "model.safetensors"))
            alarms = lens("analyze", path).alarms
            for finding in alarms:
                counts[finding["severity"] + "s"] += 1
                print(
                    f"{title}: {finding['severity']} {finding['rule']} {finding['tensors'][:2]}: {finding['message']}"
                )
            if alarms and args.keep:
                args.keep.mkdir(exist_ok=True)
                shutil.move(path, args.keep / (title.replace("/", "-") + ".safetensors"))
    print(f"{counts['checkpoints']} checkpoints: {counts['errors']} errors, {counts['warnings']} warnings")
    sys.exit(counts["errors"] > 0)


if __name__ == "__main__":
    main()

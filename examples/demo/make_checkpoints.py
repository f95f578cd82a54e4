"""Trains a small Llama-style character model, and saves it once whole and twice damaged.

The three files are committed, so only a change to them needs this script and torch.
"""

import argparse
import random
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

SEED = 0
LAYERS, WIDTH, HEADS, MLP_WIDTH = 4, 32, 4, 96
STEPS, BATCH, CONTEXT = 600, 16, 48


def make_text(sentences: int) -> str:
    """Sentences from a small grammar, so that there is spelling and word order to learn."""
    choose = random.Random(SEED).choice
    adjectives = ["quick", "lazy", "brave", "quiet", "young", "wise"]
    animals = ["fox", "jackal", "heron", "badger", "otter", "magpie", "zebra"]
    verbs = ["follows", "watches", "greets", "avoids", "outruns"]
    places = ["by the river", "in the forest", "under the bridge", "on the hill"]
    return "".join(
        f"the {choose(adjectives)} {choose(animals)} {choose(verbs)} a {choose(animals)} {choose(places)}. "
        for _ in range(sentences)
    )


def rotate(heads: Tensor) -> Tensor:
    """Applies rotary position embeddings to a tensor of shape (batch, head, position, channel)."""
    first, second = heads.chunk(2, dim=-1)
    positions, pairs = first.shape[-2:]
    angles = torch.outer(torch.arange(positions), 100.0 ** (-torch.arange(pairs) / pairs))
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))

    def forward(self, hidden: Tensor) -> Tensor:
        query, key, value = (
            project(hidden).unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        mixed = functional.scaled_dot_product_attention(rotate(query), rotate(key), value, is_causal=True)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(WIDTH, MLP_WIDTH, bias=False)
        self.up_proj = nn.Linear(WIDTH, MLP_WIDTH, bias=False)
        self.down_proj = nn.Linear(MLP_WIDTH, WIDTH, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.down_proj(functional.silu(self.gate_proj(hidden)) * self.up_proj(hidden))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.self_attn = Attention()
        self.mlp = Mlp()
        self.input_layernorm = nn.RMSNorm(WIDTH)
        self.post_attention_layernorm = nn.RMSNorm(WIDTH)

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.self_attn(self.input_layernorm(hidden))
        return hidden + self.mlp(self.post_attention_layernorm(hidden))


class LanguageModel(nn.Module):
    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.model = nn.Sequential()
        self.model.embed_tokens = nn.Embedding(vocabulary_size, WIDTH)
        self.model.layers = nn.Sequential(*(Layer() for _ in range(LAYERS)))
        self.model.norm = nn.RMSNorm(WIDTH)
        self.lm_head = nn.Linear(WIDTH, vocabulary_size, bias=False)
        nn.init.normal_(self.model.embed_tokens.weight, std=0.1)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.lm_head(self.model(tokens))


def train(text: str) -> dict[str, Tensor]:
    alphabet = sorted(set(text))
    windows = torch.tensor([alphabet.index(character) for character in text]).unfold(0, CONTEXT + 1, 1)
    model = LanguageModel(len(alphabet))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(STEPS + 1):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        loss = functional.cross_entropy(model(batch[:, :-1]).transpose(1, 2), batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step:3}  loss {loss.item():.3f}")
    return dict(model.state_dict())


def with_dead_layer(state: dict[str, Tensor]) -> dict[str, Tensor]:
    name = "model.layers.2.mlp.down_proj.weight"
    return state | {name: torch.zeros_like(state[name])}


def with_spike(state: dict[str, Tensor]) -> dict[str, Tensor]:
    name = "model.layers.1.self_attn.q_proj.weight"
    weight = state[name].clone()
    weight[7, 19] = 1e6
    return state | {name: weight}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # Sums would otherwise depend on the number of cores.
    state = train(make_text(sentences=2000))
    torch.save(state, folder / "clean.pth")
    torch.save(with_dead_layer(state), folder / "corrupted_zero.pth")
    torch.save(with_spike(state), folder / "corrupted_spike.pth")


if __name__ == "__main__":
    main()

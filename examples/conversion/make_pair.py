"""Saves one tiny model twice: in Hugging Face's layout, and stacked, fused and [in, out] as JAX code keeps it.

python make_pair.py FOLDER
lens diff FOLDER/hf.safetensors FOLDER/jax.safetensors --config jax-to-hf.yaml
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

LAYERS, WIDTH, HIDDEN, VOCABULARY = 3, 32, 48, 100
HEADS, KV_HEADS, HEAD_SIZE = 4, 2, 8

State = dict[str, NDArray[np.float32]]


def make_jax(seed: int) -> State:
    shapes = {
        "embedder.embedding": (VOCABULARY, WIDTH),
        "layers.attn_norm.scale": (LAYERS, WIDTH),
        "layers.attn.qkv.kernel": (LAYERS, WIDTH, HEADS + 2 * KV_HEADS, HEAD_SIZE),
        "layers.attn.out.kernel": (LAYERS, HEADS, HEAD_SIZE, WIDTH),
        "layers.mlp.wi.kernel": (LAYERS, WIDTH, 2 * HIDDEN),
        "layers.mlp.wo.kernel": (LAYERS, HIDDEN, WIDTH),
        "final_norm.scale": (WIDTH,),
    }
    random = np.random.default_rng(seed)
    return {name: random.normal("norm" in name, 0.02, shape).astype(np.float32) for name, shape in shapes.items()}


def convert(jax: State) -> State:
    """The converter that `lens diff` is to check."""
    hf = {"model.embed_tokens.weight": jax["embedder.embedding"], "model.norm.weight": jax["final_norm.scale"]}
    for i in range(LAYERS):
        q, k, v = np.split(jax["layers.attn.qkv.kernel"][i], [HEADS, HEADS + KV_HEADS], axis=1)
        gate, up = np.split(jax["layers.mlp.wi.kernel"][i], 2, axis=1)
        layer = {
            "input_layernorm": jax["layers.attn_norm.scale"][i],
            "self_attn.q_proj": q.reshape(WIDTH, -1).T,
            "self_attn.k_proj": k.reshape(WIDTH, -1).T,
            "self_attn.v_proj": v.reshape(WIDTH, -1).T,
            "self_attn.o_proj": jax["layers.attn.out.kernel"][i].reshape(-1, WIDTH).T,
            "mlp.gate_proj": gate.T,
            "mlp.up_proj": up.T,
            "mlp.down_proj": jax["layers.mlp.wo.kernel"][i].T,
        }
        hf |= {f"model.layers.{i}.{name}.weight": np.ascontiguousarray(value) for name, value in layer.items()}
    return hf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    jax = make_jax(seed=0)
    save_file(jax, folder / "jax.safetensors")
    save_file(convert(jax), folder / "hf.safetensors")


if __name__ == "__main__":
    main()

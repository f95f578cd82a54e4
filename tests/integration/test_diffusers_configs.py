"""The configs of diffusers and timm against their tensors. The loader of diffusers says what is right."""

import json

import diffusers
import pytest
import torch
from builders import edit_json, mentions, quiet
from safetensors.torch import load_file, save_file
from support import lens, noise

HEADS = dict(num_attention_heads=2, attention_head_dim=16, num_layers=3)
FLUX = dict(in_channels=8, joint_attention_dim=24, pooled_projection_dim=20, axes_dims_rope=(4, 6, 6))
BLOCKS = dict(in_channels=3, out_channels=3, block_out_channels=[8, 16], norm_num_groups=4, layers_per_block=1)
UNET = dict(down_block_types=["DownBlock2D"] * 2, up_block_types=["UpBlock2D"] * 2, cross_attention_dim=24)
VAE = dict(down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, latent_channels=4)
MODELS = {
    "FluxTransformer2DModel": HEADS | FLUX | dict(num_single_layers=2),
    "PixArtTransformer2DModel": HEADS | dict(in_channels=4, sample_size=8, cross_attention_dim=24, caption_channels=40),
    "WanTransformer3DModel": HEADS | dict(in_channels=4, text_dim=24, ffn_dim=48, freq_dim=16),
    "UNet2DConditionModel": BLOCKS | UNET,
    "AutoencoderKL": BLOCKS | VAE,
}
KEYS = {
    "FluxTransformer2DModel": [
        *HEADS,
        "in_channels",
        "joint_attention_dim",
        "pooled_projection_dim",
        "num_single_layers",
    ],
    "PixArtTransformer2DModel": [*HEADS, "in_channels", "cross_attention_dim", "caption_channels"],
    "WanTransformer3DModel": [*HEADS, "in_channels", "text_dim"],
    "UNet2DConditionModel": ["in_channels", "out_channels", "block_out_channels", "cross_attention_dim"],
    "AutoencoderKL": ["in_channels", "block_out_channels", "latent_channels"],
}


def save(name, folder):
    getattr(diffusers, name)(**MODELS[name]).save_pretrained(folder)
    assert loads_whole(name, folder) and quiet(lens("analyze", folder))


def loads_whole(name, folder):
    try:
        _, info = getattr(diffusers, name).from_pretrained(folder, output_loading_info=True)
    except (RuntimeError, ValueError):
        return False
    return not info["missing_keys"]


@pytest.mark.parametrize(("name", "key"), [(name, key) for name, keys in KEYS.items() for key in keys])
def test_config_disagrees(tmp_path, name, key):
    save(name, tmp_path)
    value = MODELS[name][key]
    edit_json(tmp_path / "config.json", **{key: [2 * n for n in value] if isinstance(value, list) else 2 * value})
    run = lens("analyze", tmp_path, "--headers-only")
    assert not loads_whole(name, tmp_path) and run.code == 1 and mentions(run, key)


@pytest.mark.parametrize("part", ["to_q", "to_k", "to_v"])
def test_projection_is_missing_in_every_block(tmp_path, part):
    save("WanTransformer3DModel", tmp_path)
    path = tmp_path / "diffusion_pytorch_model.safetensors"
    save_file({name: t.clone() for name, t in load_file(path).items() if f"attn1.{part}" not in name}, path)
    assert not loads_whole("WanTransformer3DModel", tmp_path) and lens("analyze", tmp_path).findings("missing-tensor")


@pytest.mark.parametrize(("classes", "code"), [(10, 0), (0, 0), (12, 1)])
def test_timm_classifier(tmp_path, classes, code):
    state = {f"blocks.{i}.mlp.fc{j}.weight": noise(16, 16, seed=2 * i + j) for i in range(2) for j in (1, 2)}
    state |= {"head.weight": noise(10, 16), "head.bias": torch.zeros(10)}
    save_file(state, tmp_path / "model.safetensors")
    config = {"architecture": "vit", "num_classes": classes, "pretrained_cfg": {"classifier": "head"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    run = lens("analyze", tmp_path)
    assert run.code == code and bool(run.findings("config-mismatch")) == bool(code)

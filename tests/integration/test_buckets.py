"""Classification of real torch modules and optimizers, with the modules' own types as the oracle."""

import pytest
import torch
from support import lens
from torch import nn

NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.BatchNorm1d, nn.BatchNorm2d)
# With the options that give each its fullest state.
OPTIMIZERS = {
    "AdamW": {"amsgrad": True},
    "SGD": {"momentum": 0.9},
    "RMSprop": {"centered": True},
    "Adagrad": {},
    "Adadelta": {},
    "Adamax": {},
    "Adafactor": {},
    "NAdam": {},
    "ASGD": {},
    "Rprop": {},
}


def assorted_modules():
    return nn.ModuleDict(
        {
            "embed": nn.Embedding(20, 8),
            "features": nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8)),
            "transformer": nn.Transformer(8, 2, 2, 2, 16, batch_first=True),
            "rnn": nn.LSTM(8, 8, 2, bidirectional=True),
            "state": nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.RMSNorm(8)),
            "opt": nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)),
        }
    )


def expected_buckets(model):
    expected = {name: "buffer" for name, _ in model.named_buffers()}
    for prefix, module in model.named_modules():
        for name, _ in module.named_parameters(prefix, recurse=False):
            is_bias = "bias" in name.rpartition(".")[2]
            if isinstance(module, NORMS):
                expected[name] = "norm_shift" if is_bias else "norm_scale"
            elif isinstance(module, nn.Embedding):
                expected[name] = "embedding"
            else:
                expected[name] = "bias" if is_bias else "kernel"
    return expected


def analyze(saved, folder):
    torch.save(saved, folder / "saved.pt")
    return lens("analyze", folder / "saved.pt").tensors


@pytest.mark.parametrize("prefix", ["", "module.", "state_dict._orig_mod."])
def test_buckets_follow_module_types(tmp_path, prefix):
    model = assorted_modules()
    tensors = analyze(model.state_dict(prefix=prefix), tmp_path)
    found = {name.removeprefix(prefix): tensor["bucket"] for name, tensor in tensors.items()}
    assert found == expected_buckets(model)
    for name, component in {
        "features.0.weight": "conv",
        "features.1.running_var": "norm",
        "transformer.decoder.layers.1.multihead_attn.in_proj_weight": "attention",
        "transformer.encoder.layers.0.linear2.weight": "mlp",
    }.items():
        assert tensors[prefix + name]["component"] == component


@pytest.mark.parametrize("key", ["optimizer", "opt", "solver"])
def test_state_of_every_optimizer(tmp_path, key):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4))
    model(torch.ones(2, 4)).square().sum().backward()
    saved = {"model": model.state_dict()}
    for name, options in OPTIMIZERS.items():
        optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.01, **options)
        optimizer.step()
        saved[name] = {key: optimizer.state_dict()}
    tensors = analyze(saved, tmp_path)
    assert {name.partition(".")[0] for name in tensors} == set(saved)
    for name, tensor in tensors.items():
        assert (tensor["bucket"] == "optimizer") != name.startswith("model."), name

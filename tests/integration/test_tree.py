"""`lens tree` on files from the real writers."""

import json
import os
import subprocess

import pytest
import torch
from safetensors.torch import save_file
from support import LENS, lens, transformer


def leaves(node):
    return [leaf for child in node["children"] for leaf in leaves(child)] if node["children"] else [node]


def depth(node):
    return 1 + max(map(depth, node["children"])) if node["children"] else 0


def screen(*args):
    return subprocess.run([LENS, "tree", *map(str, args)], capture_output=True, text=True).stdout


@pytest.fixture
def model(tmp_path):
    save_file(transformer(torch.bfloat16, width=16), tmp_path / "m.safetensors", {"author": "nobody"})
    return tmp_path / "m.safetensors"


def test_totals_and_metadata(model):
    run = lens("tree", model)
    root, parameters = run.report["tree"], sum(t.numel() for t in transformer(width=16).values())
    assert (run.code, root["parameter_count"], root["bits_per_parameter"]) == (0, parameters, 16)
    assert [(total["type"], total["bytes"]) for total in root["types"]] == [("BF16", 2 * parameters)]
    assert run.checkpoint["coverage"]["tensors_read"] == 0
    assert "layers.[0-5] x6" in screen(model) and "author=nobody" in screen(model)


def test_depth_unfold_and_selection(model):
    assert depth(lens("tree", model, "--depth", 2).report["tree"]) == 2
    assert len(leaves(lens("tree", model, "--unfold").report["tree"])) == len(transformer(width=16))
    chosen = lens("tree", model, "--include", "**.up_proj.weight", "--exclude", "**.2.**").report["tree"]
    assert [(node["name"], node["count"]) for node in chosen["children"]] == [
        ("model.layers.[0-1,3-5].mlp.up_proj.weight", 5)
    ]
    for mistake in (["--depth", "1.5"], ["--include", "nothing"], [model]):
        assert lens("tree", model, *mistake).code == 2


def test_alternating_layers_make_two_folds(tmp_path):
    save_file({f"h.{i}.w": torch.ones(2 + i % 2) for i in range(40)}, tmp_path / "m.safetensors")
    assert [leaf["count"] for leaf in leaves(lens("tree", tmp_path / "m.safetensors").report["tree"])] == [20, 20]


def test_tied_tensors_count_once(tmp_path):
    table = torch.ones(10, 4)
    torch.save({"embed.weight": table, "head.weight": table}, tmp_path / "m.pth")
    root = lens("tree", tmp_path / "m.pth").report["tree"]
    assert (root["bytes"], root["parameter_count"]) == (160, 40)
    assert [(leaf["bytes"], leaf.get("tied_to")) for leaf in leaves(root)] == [(160, None), (0, "embed.weight")]
    assert "tied to embed.weight" in screen(tmp_path / "m.pth")
    assert lens("tree", tmp_path / "m.pth", "--exclude", "embed.*").report["tree"]["bytes"] == 160


def test_a_packed_weight_is_one_leaf(tmp_path):
    parts = {
        "weight": torch.ones(8, 16, dtype=torch.uint8),
        "weight_scale": torch.ones(8, 2).to(torch.float8_e4m3fn),
        "weight_scale_2": torch.tensor(1.0),
    }
    path = tmp_path / "m.safetensors"
    save_file({f"h.{i}.{name}": part.clone() for i in range(3) for name, part in parts.items()}, path)
    (leaf,) = leaves(lens("tree", path).report["tree"])
    assert (leaf["scheme"], leaf["shape"], leaf["count"], leaf["bytes"]) == ("nvfp4", [8, 32], 3, 3 * 148)
    assert {part["name"]: part["bytes"] for part in leaf["parts"]} == {name: 3 * t.nbytes for name, t in parts.items()}
    assert "weight_scale F8_E4M3" in screen(path)


def test_a_scheme_without_a_decoder_is_named(tmp_path):
    state = {"a.qweight": torch.ones(4, 64, dtype=torch.int32), "a.scales": torch.ones(1, 32).half()}
    save_file(state, tmp_path / "model.safetensors")
    config = {"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": config}))
    assert "not decodable" in screen(tmp_path) and "marlin" in screen(tmp_path)


def test_damage_sets_the_exit_code(model):
    os.truncate(model, model.stat().st_size - 10)
    run = lens("tree", model)
    assert run.code == 1 and run.findings("truncated") and any(leaf.get("lost") for leaf in leaves(run.report["tree"]))


def test_an_irregular_model_still_fits_a_screen(tmp_path):
    save_file({f"b{i}.c{j}.w": torch.ones(1 + i + j) for i in range(60) for j in range(9)}, tmp_path / "m.safetensors")
    assert len(screen(tmp_path / "m.safetensors").splitlines()) <= 45
    assert len(screen(tmp_path / "m.safetensors", "--depth", 2).splitlines()) > 600

"""`lens diff` of torch checkpoints against what torch's two exporters make of them."""

import shutil

import numpy as np
import onnx
import pytest
import torch
from builders import mentions
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from support import lens
from torch import nn
from torch.nn.utils import prune

pytestmark = pytest.mark.filterwarnings("ignore")


class Plain(nn.Module):
    """Everything in it can be compared."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(40, 16)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(16, 16, bias=bias), nn.LayerNorm(16)) for bias in (1, 1, 0))
        self.twice = nn.Linear(16, 16, bias=False)
        self.raw = nn.Parameter(torch.randn(16, 16))
        self.lstm = nn.LSTM(16, 8, 2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(16, 16, batch_first=True)
        self.groups = nn.GroupNorm(2, 6)
        self.head = nn.Linear(16, 40, bias=False)
        self.head.weight = self.embed.weight
        self.out = nn.Sequential(nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 40))

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        x = self.twice(self.twice(x).relu()).relu() @ self.raw
        x = self.groups(self.gru(self.lstm(x)[0])[0]) + torch.full((6, 16), -torch.inf).triu(1).exp()
        return self.out(self.head(x).mean(1))


class Folded(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv1d(8, 8, 3)
        self.conv, self.bn = nn.Conv1d(8, 8, 3), nn.BatchNorm1d(8)
        self.fresh = nn.Sequential(nn.Conv1d(8, 8, 1, bias=False), nn.BatchNorm1d(8))
        self.position = nn.Parameter(torch.randn(1, 8, 30))
        self.gain = nn.Parameter(torch.rand(8, 1))

    def forward(self, x):
        x = self.fresh(self.bn(self.conv(self.first(x).relu())).relu())
        return (x.relu() + self.position[:, :, :6]) * self.gain.sqrt()


def export(folder, model, example, dynamo):
    with torch.no_grad():
        for name, value in model.state_dict().items():
            # The layer norms stay equal, so that the exporter stores them once.
            if value.is_floating_point() and not name.startswith("fresh") and ".1." not in name:
                value += torch.rand_like(value) / 10
    torch.save(model.eval().state_dict(), folder / "model.pt")
    torch.onnx.export(model, (example,), folder / "model.onnx", dynamo=dynamo, verbose=False)
    return folder / "model.pt", folder / "model.onnx"


@pytest.fixture(scope="module", params=[False, True], ids=["traced", "dynamo"])
def exports(request, tmp_path_factory):
    torch.manual_seed(0)
    examples = {Plain: torch.zeros(2, 6, dtype=torch.long), Folded: torch.randn(2, 8, 10)}
    return {kind: export(tmp_path_factory.mktemp("export"), kind(), x, request.param) for kind, x in examples.items()}


def statuses(run):
    return {t["name"]: t["status"] for t in run.report["comparison"]["tensors"] if t["status"] != "identical"}


def edited(source, path, edit):
    edit(state := torch.load(source))
    torch.save(state, path)
    return path


def nudged(source, path, name):
    return edited(source, path, lambda state: state[name].view(-1)[1:2].add_(0.5))


def without_names(source, path):
    """As exports were before torch 1.13, and as some optimizers leave them."""
    model = onnx.load(source)
    numbers = {tensor.name: str(i) for i, tensor in enumerate(model.graph.initializer)}
    numbers |= {n.output[0]: f"9{i:03}" for i, n in enumerate(model.graph.node) if n.op_type == "Identity"}
    for tensor in model.graph.initializer:
        tensor.name = numbers[tensor.name]
    for node in model.graph.node:
        node.name = ""
        del node.metadata_props[:]
        for names in (node.input, node.output):
            names[:] = [numbers.get(name, name) for name in names]
    onnx.save_model(model, path)
    return path


def test_an_export_equals_its_source(exports, tmp_path):
    source, exported = exports[Plain]
    state = torch.load(source)
    wrapped = {"model": {f"net.{name}": value for name, value in state.items()}, "epoch": 3}
    torch.save(wrapped, tmp_path / "wrapped.pt")
    for pair in ((source, exported), (exported, source), (tmp_path / "wrapped.pt", exported), (exported, exported)):
        run = lens("diff", *pair)
        assert (run.code, statuses(run)) == (0, {})
    compared = {t["name"].partition("[")[0] for t in lens("diff", source, exported).report["comparison"]["tensors"]}
    assert compared == set(state)


def test_any_changed_weight_is_found_under_its_name(exports, tmp_path):
    source, exported = exports[Plain]
    for name in torch.load(source):
        run = lens("diff", nudged(source, tmp_path / "m.pt", name), exported)
        expected = {"embed.weight", "head.weight"} if name in ("embed.weight", "head.weight") else {name}
        assert run.code == 1 and {key.partition("[")[0] for key in statuses(run)} == expected
        assert set(statuses(run).values()) == {"changed"}


@pytest.mark.parametrize("op", ["MatMul", "Gemm"])
def test_weights_that_changed_places_fail(exports, tmp_path, op):
    source, exported = exports[Plain]
    model = onnx.load(exported)
    a, b = [node for node in model.graph.node if node.op_type == op][:2]
    a.input[1], b.input[1] = b.input[1], a.input[1]
    onnx.save_model(model, tmp_path / "m.onnx")
    for path in (tmp_path / "m.onnx", without_names(tmp_path / "m.onnx", tmp_path / "numbered.onnx")):
        run = lens("diff", source, path)
        assert run.code == 1 and mentions(run, "blocks.0.0.weight" if op == "MatMul" else "out.0.weight")


def test_a_wrong_layout_and_a_lost_tensor_fail(exports, tmp_path):
    source, exported = exports[Plain]
    flipped = edited(source, tmp_path / "m.pt", lambda s: s.update({"twice.weight": s["twice.weight"].T.contiguous()}))
    assert lens("diff", flipped, exported).flagged("tensor-transposed") == {"twice.weight"}
    more = edited(source, tmp_path / "m.pt", lambda state: state.update({"twice.bias": torch.ones(16)}))
    assert lens("diff", more, exported).flagged("tensor-removed") == {"twice.bias"}
    fewer = edited(source, tmp_path / "m.pt", lambda state: state.pop("out.2.weight"))
    assert lens("diff", fewer, exported).flagged("tensor-added") == {"out.2.weight"}


def test_an_export_without_names(exports, tmp_path):
    source, exported = exports[Plain]
    numbered = without_names(exported, tmp_path / "m.onnx")
    run = lens("diff", source, numbered)
    assert run.code == 2 and {name.partition(".")[0] for name in statuses(run)} == {"lstm", "gru", "raw"}
    for name in ("blocks.1.0.weight", "blocks.2.0.weight", "out.0.bias"):
        run = lens("diff", nudged(source, tmp_path / "m.pt", name), numbered)
        assert run.code == 1 and run.flagged("tensor-changed") == {name}
    assert lens("diff", exported, numbered).code == 0


def test_what_was_folded_is_not_comparable(exports, tmp_path):
    source, exported = exports[Folded]
    folded = {name for name in torch.load(source) if not name.startswith("first") and "num_batches" not in name}
    for other in (exported, without_names(exported, tmp_path / "m.onnx")):
        run = lens("diff", source, other)
        assert (run.code, run.alarms, statuses(run)) == (2, [], dict.fromkeys(folded))
        reasons = {t["name"]: t.get("reason") for t in run.report["comparison"]["tensors"]}
        assert "batch norm" in reasons["conv.weight"] and "batch norm" in reasons["bn.running_var"]
        run = lens("diff", nudged(source, tmp_path / "m.pt", "first.weight"), other)
        assert run.code == 1 and run.flagged("tensor-changed") == {"first.weight"}
    assert lens("diff", source, exported, "--include", "first.*").code == 0


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.cross = nn.MultiheadAttention(16, 2, batch_first=True)
        self.pruned = prune.l1_unstructured(nn.Linear(16, 16), "weight", 0.3)
        self.bare = nn.Parameter(torch.randn(16, 16))
        self.register_buffer("order", torch.randperm(16))

    def forward(self, x):
        memory = x.tanh()
        x = self.pruned(self.cross(x, memory, memory)[0]).relu()
        return torch.cat([nn.functional.linear(x[..., self.order], self.bare), torch.zeros(2, 6, 64)], -1)


@pytest.mark.parametrize("dynamo", [False, True])
def test_slices_masks_and_indexes(tmp_path, dynamo):
    torch.manual_seed(0)
    torch.save((model := Odd().eval()).state_dict(), source := tmp_path / "m.pt")
    torch.onnx.export(model, (torch.randn(2, 6, 16),), exported := tmp_path / "m.onnx", dynamo=dynamo, verbose=False)
    assert lens("analyze", exported).alarms == []
    run = lens("diff", source, exported)
    assert (run.code, run.alarms) == (2, []) and {"bare", "order"}.isdisjoint(statuses(run))
    wrong = edited(
        source, tmp_path / "wrong.pt", lambda s: s.update(bare=s["bare"].T.contiguous(), order=s["order"].flip(0))
    )
    assert {"bare", "order"} <= set(statuses(lens("diff", wrong, exported)))


def test_a_published_export(tmp_path):
    source = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    exported = shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path / "m.onnx")
    pooler = {"pooler.dense.weight": "removed", "pooler.dense.bias": "removed"}
    assert statuses(lens("diff", source, exported)) == pooler
    model = onnx.load(exported)
    name = next(n.input[1] for n in model.graph.node if n.name == "/encoder/layer.3/attention/self/key/MatMul")
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    (values := np.array(numpy_helper.to_array(tensor)))[5, 6] += 0.01
    tensor.raw_data = values.tobytes()
    onnx.save_model(model, exported)
    changed = {"encoder.layer.3.attention.self.key.weight": "changed"}
    assert statuses(lens("diff", source, exported)) == pooler | changed

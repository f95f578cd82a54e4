"""ONNX files by the onnx package: every place and form of a tensor, damage, and folders."""

import os

import numpy as np
import onnx
import pytest
import torch
from builders import mentions, quiet
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file
from support import assert_metrics, lens


def draw(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.05, shape).astype(np.float32)


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], **attributes)


def graph(nodes, tensors, inputs="x", **more):
    def value(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"])

    stored = [t if isinstance(t, TensorProto) else numpy_helper.from_array(t, name) for name, t in tensors.items()]
    outputs = [value(nodes[-1].output[0])]
    return helper.make_graph(nodes, "g", [value(name) for name in inputs.split()], outputs, stored, **more)


def write(path, nodes, tensors, data=None, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph(nodes, tensors, **more))
    onnx.save_model(model, path, save_as_external_data=data is not None, location=data)
    return path


def layer(path, weight=None, **more):
    tensors = {"val_1": draw(128, 96) if weight is None else weight, "fc.bias": draw(96, seed=1)}
    return write(path, [node("MatMul", "x val_1", "h"), node("Add", "h fc.bias", "y")], tensors, **more)


def assert_values(run, name, values):
    assert_metrics(run.tensors[name], torch.from_numpy(np.asarray(values).astype(np.float64)))


@pytest.mark.parametrize("is_raw", [True, False], ids=["raw", "typed"])
def test_every_type(tmp_path, is_raw):
    tensors = {}
    for name, kind in TensorProto.DataType.items():
        if name in ("UNDEFINED", "STRING"):
            continue
        values = np.random.default_rng(kind).normal(0, 1.5, (7, 5001))  # past a mark, and ending inside a byte
        values = np.abs(values) + 0.1 if name.startswith("UINT") or "E8M0" in name else values
        values = values > 0 if name == "BOOL" else values
        values = values.astype(helper.tensor_dtype_to_np_dtype(kind))
        typed = None if is_raw else helper.make_tensor(name, kind, values.shape, values.flatten())
        tensors[name] = typed or numpy_helper.from_array(values, name)
    run = lens("analyze", write(tmp_path / "m.onnx", [node("Relu", "x", "y")], tensors))
    assert quiet(run)
    for name, tensor in tensors.items():
        if name.startswith("COMPLEX"):
            assert run.tensors[name]["shape"] == [7, 5001]
        else:
            assert_values(run, name, numpy_helper.to_array(tensor))


def test_every_place_of_a_tensor(tmp_path):
    values = [draw(8, 8, seed=i) for i in range(6)]
    branches = [graph([node("MatMul", "x w", "z")], {"w": values[i]}, inputs="") for i in (0, 1)]
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(values[2].flatten(), "sparse"), numpy_helper.from_array(np.arange(64) * 2), [16, 8]
    )
    nodes = [
        node("Constant", "", "constant", value=numpy_helper.from_array(values[3], "other")),
        node("Constant", "", "list", value_floats=values[4].flatten().tolist()),
        node("If", "x", "y", then_branch=branches[0], else_branch=branches[1]),
    ]
    body = [node("Constant", "", "inner", value=numpy_helper.from_array(values[5])), node("Add", "a inner", "b")]
    function = helper.make_function("local", "f", ["a"], ["b"], body, [helper.make_opsetid("", 17)])
    model = helper.make_model(graph(nodes, {}, sparse_initializer=[sparse]), functions=[function])
    onnx.save_model(model, tmp_path / "no-extension")
    run = lens("analyze", tmp_path / "no-extension")
    assert quiet(run) and run.checkpoint["format"] == "onnx"
    values[2], values[4] = values[2].flatten(), values[4].flatten()
    other_branch = next(name for name in run.tensors if name.startswith("w#"))
    for name, expected in zip([other_branch, "w", "sparse", "constant", "list", "inner"], values, strict=True):
        assert_values(run, name, expected)


def test_a_graphs_own_constants_are_no_alarm(tmp_path):
    causal = np.triu(np.ones((256, 256), np.float32), 1)
    tensors = {
        "onnx::Add_1": np.where(causal > 0, -np.inf, 0).astype(np.float32),
        "onnx::Add_2": causal * np.float32(-3.4e38),
        "3": np.array(np.nan, np.float32),
        "4": np.array([0, -1, 2**63 - 1]),
        "h0": np.zeros((1, 64, 64), np.float32),
        "5": draw(1, 64, 64),
        "6": draw(1, 64, 64),  # a shared weight is stored for each use
        "w_quantized": (draw(64, 64) * 500).astype(np.int8),
        "w_scale": np.float32([0.002]),
        "w_zero_point": np.zeros(64, np.int8),
    }
    nodes = [node("Add", "x onnx::Add_1", "a"), node("Add", "a onnx::Add_2", "b"), node("Where", "b 3 b", "c")]
    nodes += [node("Reshape", "c 4", "d"), helper.make_node("RNN", ["d", "5", "6", "", "", "h0"], ["e"])]
    nodes += [node("DequantizeLinear", "w_quantized w_scale w_zero_point", "w"), node("MatMul", "e w", "y")]
    assert quiet(lens("analyze", write(tmp_path / "m.onnx", nodes, tensors)))
    tensors["w_scale"][0] = tensors["onnx::Add_1"][1, 1] = np.nan
    run = lens("analyze", write(tmp_path / "m.onnx", nodes, tensors))
    assert run.code == 1 and run.flagged("non-finite") == {"w_scale", "onnx::Add_1"}


def test_layers_need_not_keep_the_same_names(tmp_path):
    tensors, nodes = {}, []
    for i in range(8):
        weight = "val_5" if i == 3 else f"layers.{i}.fc.weight"
        tensors |= {weight: draw(16, 16, seed=i), f"layers.{i}.fc.bias": draw(16, seed=i + 8)}
        nodes.append(node("Gemm", f"x{i or ''} {weight} layers.{i}.fc.bias", f"x{i + 1}"))
    assert quiet(lens("analyze", write(tmp_path / "m.onnx", nodes, tensors)))
    save_file(tensors, tmp_path / "m.safetensors")
    assert lens("analyze", tmp_path / "m.safetensors").findings("irregular-structure")


@pytest.mark.parametrize("value, rule", [(np.nan, "non-finite"), (np.inf, "non-finite"), (1e20, "extreme-spike")])
def test_a_weight_without_a_name_is_judged(tmp_path, value, rule):
    (weight := draw(128, 96))[3, 4] = value
    run = lens("analyze", write(tmp_path / "m.onnx", [node("MatMul", "x 7", "y")], {"7": weight}))
    assert run.code == 1 and run.flagged(rule) == {"7"}


def test_a_cut_anywhere_fails(tmp_path):
    whole = layer(tmp_path / "m.onnx").read_bytes()
    opsets = len(onnx.ModelProto(opset_import=onnx.load(tmp_path / "m.onnx").opset_import).SerializeToString())
    for length in (2, 5, 30, 90, 20_000, len(whole) - 300, len(whole) - opsets, len(whole) - 1):
        (tmp_path / "m.onnx").write_bytes(whole[:length])
        run = lens("analyze", tmp_path / "m.onnx")
        assert run.code == 1 and [f["rule"] for f in run.alarms] == ["truncated"], length
        if length == len(whole) - 300:
            assert_values(run, "val_1", draw(128, 96))


def test_what_no_runtime_would_load(tmp_path):
    short = numpy_helper.from_array(draw(128, 96), "val_1")
    short.dims[0] = 129
    typed = helper.make_tensor("val_1", TensorProto.FLOAT16, [128, 96], draw(128, 96).flatten())
    typed.int32_data.pop()
    for tensor in (short, typed):
        run = lens("analyze", layer(tmp_path / "m.onnx", tensor))
        assert run.code == 1 and run.flagged("malformed") == {"val_1"}
    run = lens("analyze", write(tmp_path / "m.onnx", [node("Gemm", "x w lost", "y")], {"w": draw(8, 8)}))
    assert run.code == 1 and "lost" in run.findings("missing-tensor")[0]["message"]
    short.data_type = 99
    assert lens("analyze", layer(tmp_path / "m.onnx", short)).code == 2


def test_graphs_nest_only_so_deep(tmp_path):
    def field(number, body):
        length = len(body)
        return bytes([number * 8 + 2, length & 0x7F | 0x80, length >> 7]) + body

    nested = b""
    for _ in range(100):
        nested = field(1, field(5, field(6, nested)))
    (tmp_path / "m.onnx").write_bytes(b"\x08\x08" + field(7, nested))
    run = lens("analyze", tmp_path / "m.onnx")
    assert run.code == 2 and "64 deep" in run.stderr


@pytest.mark.parametrize("data", ["model.onnx_data", "a.bin", "model.bin", "values"])
def test_external_data_is_a_part(tmp_path, data):
    path = layer(tmp_path / "model.onnx", data=data)
    assert_values(lens("analyze", path), "val_1", draw(128, 96))
    assert quiet(lens("analyze", tmp_path))
    run = lens("analyze", "--recursive", tmp_path)
    assert quiet(run) and len(run.report["checkpoints"]) == 1
    whole = (tmp_path / data).read_bytes()
    for target in (path, tmp_path):
        assert lens("analyze", target, "--seal").code == 0
        (tmp_path / data).write_bytes(bytes([whole[0] ^ 1]) + whole[1:])
        assert lens("analyze", target).code == 1
        (tmp_path / data).write_bytes(whole)
        next(tmp_path.glob("*lens.manifest")).unlink()
    for damage, rule in ((lambda file: os.truncate(file, 1000), "truncated"), (os.remove, "missing-shard")):
        damage(tmp_path / data)
        for target in (path, tmp_path):
            run = lens("analyze", target)
            assert run.code == 1 and run.findings(rule) and mentions(run, data)


@pytest.mark.parametrize("location", ["../outside", "{}/outside", "sub/../../outside", "..\\outside", ""])
def test_external_data_stays_inside(tmp_path, location):
    path = layer(tmp_path / "model/m.onnx", data="data")
    (tmp_path / "model/data").rename(tmp_path / "outside")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    path.write_bytes(model.SerializeToString())
    run = lens("analyze", path)
    assert run.code == 1 and "not inside" in run.findings("malformed")[0]["message"]


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_link_stays_inside_too(tmp_path, scheme):
    path = layer(tmp_path / "model/m.onnx", data="data")
    (tmp_path / "blobs").mkdir()
    (data := path.with_name("data")).symlink_to(data.rename(tmp_path / "blobs/1"))
    run = lens("analyze", f"{scheme}{path}")
    assert run.code == 2 and "leads out of the model's folder" in str(run.report["errors"])
    path.symlink_to(path.rename(tmp_path / "blobs/2"))
    assert lens("analyze", f"{scheme}{path}").code == 0


def test_a_folder_of_pieces_and_precisions(tmp_path):
    damaged = np.full((128, 96), np.nan, np.float32)
    for i, name in enumerate(["encoder_model", "decoder_model"]):
        layer(tmp_path / f"onnx/{name}.onnx", draw(128, 96, seed=i + 2))
    for name in ["encoder_model_fp16", "decoder_model_qint8_avx512", "decoder_model.int8"]:
        layer(tmp_path / f"onnx/{name}.onnx", damaged)
    run = lens("analyze", tmp_path)
    assert quiet(run) and {"onnx.encoder_model.val_1", "onnx.decoder_model.val_1"} <= set(run.tensors)
    assert [file["kind"] for file in run.checkpoint["coverage"]["files"]].count("alternative") == 3
    assert lens("analyze", "--recursive", tmp_path).code == 1
    layer(tmp_path / "onnx/decoder_model.onnx", damaged)
    assert lens("analyze", tmp_path).flagged("non-finite") == {"onnx.decoder_model.val_1"}
    save_file({"fc.weight": draw(96, 128)}, tmp_path / "model.safetensors")
    assert quiet(lens("analyze", tmp_path))
    layer(tmp_path / "vocoder.onnx", damaged)
    assert lens("analyze", tmp_path).flagged("non-finite") == {"vocoder.val_1"}

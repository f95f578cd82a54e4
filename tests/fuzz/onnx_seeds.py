"""Writes the seeds of the fuzz target `onnx`."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from make_seeds import seed
from onnx import TensorProto, helper, numpy_helper


def exports():
    nn = torch.nn
    layers = [nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Linear(3, 3), nn.LayerNorm(3), nn.GRU(3, 2)]
    torch.onnx.export(nn.Sequential(*layers).eval(), (torch.ones(1, 2, 3),), "m.onnx", dynamo=False)
    seed("onnx", "export", {"m.onnx": Path("m.onnx").read_bytes()}, "m.onnx")
    model = onnx.load("m.onnx")
    helper.set_metadata_props(model.graph.node[-1], {"pkg.torch.onnx.name_scopes": "['', 'a', 'a.0', 'linear']"})
    onnx.save_model(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=64)
    seed("onnx", "external", {name: Path(name).read_bytes() for name in ("m.onnx", "m.data")}, "m.onnx")


def forms():
    tensors = []
    for name, kind in TensorProto.DataType.items():
        if name not in ("UNDEFINED", "STRING"):
            values = np.ones(5).astype(helper.tensor_dtype_to_np_dtype(kind))
            tensors += [helper.make_tensor(name, kind, [5], values), numpy_helper.from_array(values, name.lower())]
    branch = helper.make_graph([helper.make_node("Constant", [], ["c"], value=tensors[0])], "branch", [], [])
    nodes = [
        helper.make_node("Constant", [], ["list"], value_floats=[1.0, 2.0]),
        helper.make_node("If", ["BOOL"], ["y"], then_branch=branch, else_branch=branch),
    ]
    values, indices = numpy_helper.from_array(np.ones(2, np.float32), "s"), numpy_helper.from_array(np.arange(2))
    sparse = helper.make_sparse_tensor(values, indices, [4])
    function = helper.make_function("local", "f", [], ["c"], branch.node, [])
    graph = helper.make_graph(nodes, "g", [], [], tensors, sparse_initializer=[sparse])
    seed("onnx", "forms", {"m.onnx": helper.make_model(graph, functions=[function]).SerializeToString()}, "m.onnx")


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        exports()
        forms()

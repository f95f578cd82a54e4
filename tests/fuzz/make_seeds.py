"""Writes the seeds in corpus/ with the real writers. files.hpp describes the container.

In the environment of the Python tests: PYTHONPATH=tests/integration:tests/acceptance python tests/fuzz/make_seeds.py
It leaves alone the inputs that were written by hand or found by a fuzzer.
"""

import json
import os
import pickle
import struct
import subprocess
import tempfile
import zipfile
from array import array as python_array
from collections import OrderedDict
from pathlib import Path

import gguf_files
import h5py
import joblib
import numpy as np
import rank_files
import safetensors.torch
import tensorstore
import torch
import writers
import zstandard

TESTS = Path(__file__).resolve().parents[1]
CORPUS = TESTS / "fuzz/corpus"
FIXTURES = TESTS / "fixtures"
ARRAYS = {"a.weight": np.arange(12, dtype="f4").reshape(3, 4) / 9, "a.bias": np.arange(3, dtype="f2")}


def unframed(name, content):
    """Leaves the length of a header to the target, so that a mutation may change it."""
    if name.endswith(".safetensors"):
        end = 8 + int.from_bytes(content[:8], "little")
        return f"{name}|safetensors".encode(), content[8:end].rstrip() + b"\n" + content[end:]
    if name.endswith(".npy"):
        return f"{name}|npy".encode(), content[content.index(b"{") :]
    return name.encode(), content


def seed(target, name, files, path=""):
    parts = [b"\n==> %s <==\n%s" % unframed(*file) for file in files.items()]
    (CORPUS / target).mkdir(parents=True, exist_ok=True)
    (CORPUS / target / f"valid-{name}").write_bytes(path.encode() + b"".join(parts))


def files_in(folder):
    files = [file for file in sorted(folder.rglob("*")) if file.is_file() and not file.name.startswith("expected")]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def seed_path(target, path):
    path = Path(path)
    if path.is_dir():
        seed(target, path.name, files_in(path))
    else:
        seed(target, path.name, {path.name: path.read_bytes()}, path.name)


def seed_members(target, name):
    with zipfile.ZipFile(name) as archive:
        members = {f"{name}!{member}": archive.read(member) for member in archive.namelist()}
    seed(target, f"{name}-members", members, name)


def seed_written(target, *names):
    for name in names:
        writers.WRITERS[name](ARRAYS, Path(name).resolve())
        seed_path(target, name)


def safetensors_seeds():
    seed_written("safetensors", "m.safetensors")
    dtypes = [torch.bfloat16, torch.float8_e4m3fn, torch.float64, torch.int8, torch.bool, torch.complex64]
    tensors = {f"layers.{i}.mlp.weight": torch.ones(2, 2).to(dtype) for i, dtype in enumerate(dtypes)}
    tensors |= {"empty": torch.ones(0, 3), "scalar": torch.tensor(1)}
    safetensors.torch.save_file(tensors, "types.safetensors", {"format": "pt", "é": '{"a": [1]}'})
    seed_path("safetensors", "types.safetensors")


def pth_seeds():
    seed_written("pth", "m.pth", "legacy.pth")
    base = torch.arange(12.0).reshape(3, 4)
    views = OrderedDict(base=torch.nn.Parameter(base), t=base.T, row=base[1], wide=base[:1].expand(5, 4))
    objects = {
        "views": {"state_dict": views, "step": 7, "notes": [("a", 1.5, None, {1}, b"x")], "np": np.ones(2, "f4")},
        "sparse": {"coo": torch.eye(2).to_sparse(), "csr": torch.eye(2).to_sparse_csr()},
        "quantized": {
            "tensor": torch.quantize_per_tensor(base, 0.1, 0, torch.qint8),
            "channel": torch.quantize_per_channel(base, torch.ones(3), torch.zeros(3).long(), 0, torch.quint8),
            "fp8": base.to(torch.float8_e5m2),
        },
        "module": torch.nn.Linear(2, 2),
    }
    for name, value in objects.items():
        torch.save(value, f"{name}.pth", pickle_protocol=4 if name == "views" else 2)
        seed_members("pth", f"{name}.pth")
    torch.save(objects["views"], "legacy-views.pth", _use_new_zipfile_serialization=False)
    seed_path("pth", "legacy-views.pth")


def dcp_seeds():
    # Without CRCs, a mutation reaches an item's pickle.
    torch.serialization.set_crc32_options(False)
    writers.dcp.save({"model": writers.as_tensors(ARRAYS), "step": 3}, checkpoint_id="dcp", no_dist=True)
    torch.serialization.set_crc32_options(True)
    seed_path("dcp", "dcp")
    writer = writers.dcp.HuggingFaceStorageWriter("hugging-face", save_distributed=True)
    writers.dcp.save(writers.as_tensors(ARRAYS), storage_writer=writer, no_dist=True)
    seed_path("dcp", "hugging-face")
    seed_path("dcp", FIXTURES / "dcp/zstd")
    seed_path("dcp", FIXTURES / "dcp/megatron")


def numpy_seeds():
    seed_written("numpy", "m.npz", "deflated.npz")
    seed_members("numpy", "m.npz")
    arrays = {
        "fortran": np.asfortranarray(ARRAYS["a.weight"].astype(">f8")),
        "records": np.ones(2, [("é€", "f4", (2,)), ("b", [("c", "i2")]), ("d", "U2")]),
        "objects": np.array({"w": np.ones(3, "f4")}, dtype=object),
    }
    for name, array in arrays.items():
        np.save(name, array)
        seed_path("numpy", f"{name}.npy")


def joblib_seeds():
    seed_written("joblib", "m.pkl", "m.joblib", *(f"{codec}.joblib" for codec in ["zlib", "gzip", "bz2", "xz", "lz4"]))
    seed("joblib", "stream", {"m.joblib|zlib": Path("m.joblib").read_bytes()}, "m.joblib")
    mixed = [np.ones(2, [("a", "f4"), ("b", "i8")]), np.float32(2), np.ones((2, 2), ">f4", "F"), 2**70, torch.ones(2)]
    joblib.dump([*mixed, np.array([np.ones(2), None], dtype=object)], "mixed.joblib")
    seed_path("joblib", "mixed.joblib")
    for protocol, value in [(2, mixed[:-1]), (4, mixed[1:])]:
        seed("joblib", f"protocol{protocol}", {"m.pkl": pickle.dumps(value, protocol)}, "m.pkl")


def pickled_value_seeds():
    values = {"rows": [[0.5, np.float32(1), 2, 3.5]] * 4, "bias": [0.1], "losses": [0.5] * 16, "model": {}}
    values |= {"array": python_array("f", [1, 2]), "inner": pickle.dumps({"w": np.ones(2)})}
    for target, protocol in [("pth", 2), ("joblib", 4)]:
        seed(target, "values", {"m.pkl": pickle.dumps(values, protocol)}, "m.pkl")


def gguf_seeds():
    def add_metadata(writer):
        writer.add_block_count(1)
        writer.add_token_list(["a", "é"])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_float32("scale", 0.5)
        writer.add_custom_alignment(8)

    seed_written("gguf", "m.gguf", "split-gguf")
    blocks = {f"blk.0.{kind}.weight": (gguf_files.random_blocks(kind, 1, 256), kind) for kind in gguf_files.HALVES}
    gguf_files.write(Path("blocks.gguf"), blocks, prepare=add_metadata)
    seed_path("gguf", "blocks.gguf")


ORBAX_STEP = {
    "_CHECKPOINT_METADATA": b'{"item_handlers": {"old": ".PyTreeHandler", "j": ".JsonHandler", "p": ".ProtoHandler"}}',
    "j/metadata": b"[NaN]",
    "p/proto.pbtxt": b'a {\n  b: "}\\""  # c\n}\n',
    "old/_sharding": rb'{"dw==": "{\"sharding_type\": \"NamedSharding\"}"}',
    "old/checkpoint": b"\x82\xa1a\x93\xcd\x01\x00\xd9\x01b\xc0\xa1t\xd4\x04\x90",
    "old/w/.zarray": b'{"zarr_format": 2, "shape": [2], "chunks": [2], "dtype": "|u1", "order": "C"}',
    "old/w/0": b"12",
}


def orbax_seeds():
    seed_written("orbax", "orbax-zarr2", "orbax-zarr3", "orbax-ocdbt-zarr2")
    # The same keys in a tree that is not compressed, and has inner nodes.
    writers.WRITERS["orbax-ocdbt-zarr3"](ARRAYS, Path("packed").resolve())
    config = {"compression": None, "max_decoded_node_bytes": 700, "max_inline_value_bytes": 600}
    packed = tensorstore.KvStore.open({"driver": "ocdbt", "base": f"file://{Path.cwd()}/packed"}).result()
    spec = {"driver": "ocdbt", "base": f"file://{Path.cwd()}/plain", "config": config}
    with tensorstore.Transaction(atomic=True) as transaction:
        plain = tensorstore.KvStore.open(spec).result().with_transaction(transaction)
        for key in packed.list().result():
            plain[key] = packed[key]
    documents = {name: content for name, content in files_in(Path("packed")).items() if name.startswith("_")}
    seed("orbax", "plain-ocdbt", documents | files_in(Path("plain")))
    seed("orbax", "other-items", ORBAX_STEP)


def packed_object(dataset):
    """What libhdf5's process says about a dataset of one chunk, as plugins/formats/hdf5/object.hpp orders it."""

    def numbers(*values):
        return struct.pack(f"<{len(values)}Q", *values)

    creation = dataset.id.get_create_plist()
    filters = [creation.get_filter(i) for i in range(creation.get_nfilters())]
    shape = numbers(dataset.ndim, *dataset.shape)
    head = b"\2" + numbers(*[0] * 7) + bytes(4) + numbers(0, dataset.dtype.itemsize) + bytes(2)
    pipeline = b"".join(numbers(number, (*parameters, 0)[0]) for number, _, parameters, _ in filters)
    chunks = numbers(1, 0, 0, 0)
    return head + shape + b"\2" + numbers(0, 0, 0) + shape + chunks + numbers(len(filters)) + pipeline + bytes(9)


def hdf5_seeds():
    seed_written("hdf5", "checked.h5")
    with h5py.File("m.h5", "w") as file:
        file.attrs.update(keras_version="2.15.0", layer_names=["w"])
        file.create_dataset("history", (4, 4), ">f4", chunks=(3, 3), compression="lzf", fillvalue=1)[0] = 2
        file.create_dataset("w", data=np.ones((2, 2)), dtype=">f4")
        file["tied"] = file["w"]
    seed_path("hdf5", "m.h5")
    with h5py.File("small.h5", "w", libver=("v110", "v110")) as file:
        file["dense/0"] = ARRAYS["a.bias"]
    weights = Path("small.h5").read_bytes()
    members = {"metadata.json": b'{"keras_version": "3.0"}', "config.json": b"{}", "model.weights.h5": weights}
    seed("hdf5", "keras", {f"m.keras!{name}": content for name, content in members.items()}, "m.keras")
    shard_map = b'{"metadata": {"total_size": 6}, "weight_map": {"/dense": ["m_0.weights.h5"]}}'
    seed("hdf5", "shards", {"m.weights.json": shard_map, "m_0.weights.h5": weights}, "m.weights.json")
    with h5py.File("chunks.h5", "w") as file:
        values = np.arange(80, dtype="f4") % 7
        for codec in ["gzip", "lzf"]:
            options = {"compression": codec, "shuffle": True, "fletcher32": codec == "gzip"}
            dataset = file.create_dataset(codec, data=values, chunks=values.shape, **options)
            chunk = dataset.id.read_direct_chunk((0,))[1]
            seed("hdf5", f"{codec}-chunk", {"object": packed_object(dataset), "chunk": chunk})


def folder_seeds():
    def weights(*names):
        return safetensors.torch.save({name: torch.rand(2, 2) for name in names})

    def document(path):
        return (FIXTURES / "trainers" / path).read_bytes()

    names = ["model.layers.0.mlp.up_proj.weight", "model.embed_tokens.weight"]
    shards = {f"model-0000{i + 1}-of-00002.safetensors": name for i, name in enumerate(names)}
    entries = ", ".join(f'"{name}": "{file}"' for file, name in shards.items())
    index = f'{{"metadata": {{"total_size": 32}}, "weight_map": {{{entries}}}}}'.encode()
    files = {file: weights(name) for file, name in shards.items()}
    seed(
        "folder",
        "shards",
        files | {"model.safetensors.index.json": index, "config.json": document("transformers/config.json")},
    )
    adapter = {"adapter_model.safetensors": weights("q.lora_A.weight"), "scheduler.pt": document("peft/scheduler.pt")}
    seed(
        "folder",
        "adapter",
        adapter | {name: document(f"peft/{name}") for name in ["adapter_config.json", "trainer_state.json"]},
    )
    pieces = b"\n\3\n\1a" * 4 + b"\x12\2\x18\2"
    template = b"{# c #}{% for m in messages %}{%- if m['a'] %}{{ '%}' }}{% endif %}{% endfor %}"
    modules = json.dumps([{"path": "", "type": "m.Transformer"}, {"path": "2_Dense", "type": "m.Dense"}]).encode()
    parts = {
        name: weights("a", "b") for name in ["model.safetensors", "model.fp16.safetensors", "2_Dense/model.safetensors"]
    }
    texts = {"tokenizer.model": pieces, "chat_template.jinja": template, "modules.json": modules}
    seed("folder", "parts", parts | texts | {"config.json": rb'{"a": [NaN, -Infinity, "\ud800"], "n_layer": 1}'})
    tokenizer = {
        "tokenizer.json": b'{"added_tokens": [{"id": 2, "content": "c"}], "model": {"vocab": [["a", 0], ["b", 0]]}}',
        "tokenizer_config.json": b'{"added_tokens_decoder": {"3": {"content": "d"}}, "image_token": "d"}',
        "added_tokens.json": b'{"c": 2}',
        "vocab.txt": b"a\nb\n",
    }
    seed("folder", "tokenizer", tokenizer | {"model.safetensors": weights("a")})
    pipeline = {
        name: document(f"diffusers/{name}")
        for name in ["model_index.json", "scheduler/scheduler_config.json", "unet/config.json"]
    }
    seed("folder", "pipeline", pipeline | {"unet/diffusion_pytorch_model.safetensors": weights("conv_in.weight")})


def ranks_seeds():
    def seed_pickles(folder):
        """A mutation of a member keeps its CRC-32 right."""
        files = {}
        for name, content in files_in(folder).items():
            if zipfile.is_zipfile(folder / name):
                with zipfile.ZipFile(folder / name) as archive:
                    kept = [member for member in archive.namelist() if "/data" in member]
                    files |= {f"{name}!a/{member.partition('/')[2]}": archive.read(member) for member in kept}
            else:
                files[name] = content
        seed("ranks", folder.name, files)

    def weights(**shapes):
        return {f"{name.replace('__', '.')}.weight": torch.randn(shape) / 9 for name, shape in shapes.items()}

    state = weights(layers__0__mlp__linear_fc1=(8, 2), layers__1__mlp__linear_fc2=(2, 4), layers__1__norm=(2,))
    for stage in (2, 3):
        rank_files.save_zero(state, folder := Path(f"zero{stage}"), stage, 2)
        seed_pickles(folder)
    seed_pickles(rank_files.save_dtensors(state | {"ids": torch.arange(3)}, Path("dtensors"), 3))
    seed_pickles(rank_files.save_megatron(state, Path("megatron"), 2, 2))
    llama = weights(layers__0__attention__wq=(4, 4), layers__0__attention__wk=(2, 4), tok_embeddings=(4, 4), norm=(4,))
    seed_pickles(rank_files.save_meta(llama, Path("meta"), 2, {"n_heads": 2, "n_kv_heads": 1}))
    (folder := Path("trainer")).mkdir()
    model = torch.nn.Linear(2, 3)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    scheduler.step()
    for name, part in {"pytorch_model.bin": model, "optimizer.pt": optimizer, "scheduler.pt": scheduler}.items():
        torch.save(part.state_dict(), folder / name)
    torch.save({"cpu": torch.ones(4, dtype=torch.uint8)}, folder / "rng_state_0.pth")
    (folder / "trainer_state.json").write_text('{"global_step": 1}')
    seed_pickles(folder)


def quantization_seeds():
    for folder in sorted((FIXTURES / "quantized_integer").iterdir()):
        if folder.is_dir() and not folder.name.startswith("_"):
            seed_path("quantization", folder)
    fp8, codes = torch.float8_e4m3fn, torch.arange(32, dtype=torch.uint8)
    schemes = {
        "fp8": ("transformers/config.json", {"weight": torch.ones(4, 4).to(fp8), "weight_scale_inv": torch.ones(1, 1)}),
        "nvfp4": (
            "modelopt/hf_quant_config.json",
            {"weight": codes.view(2, 16), "weight_scale": torch.ones(2, 2).to(fp8), "weight_scale_2": torch.ones(())},
        ),
        "mxfp4": (
            "compressed_tensors/config.json",
            {"up_blocks": codes.view(1, 2, 1, 16), "up_scales": torch.full((1, 2, 1), 127, dtype=torch.uint8)},
        ),
    }
    for name, (config, parts) in schemes.items():
        weights = safetensors.torch.save({f"layer.{part}": tensor for part, tensor in parts.items()})
        document = (FIXTURES / "quantized_float" / config).read_bytes()
        seed("quantization", name, {Path(config).name: document, "model.safetensors": weights})


def config_seeds():
    paths = {"gguf": "configs/gguf.yaml", "weightlens": "configs/weightlens.yaml", "demo": "examples/demo/rules.yaml"}
    for name, path in paths.items():
        seed("config", name, {"config.yaml": (TESTS.parent / path).read_bytes()})


def manifest_seeds():
    safetensors.torch.save_file({"norm.bias": torch.tensor([1, 2, 3, torch.nan]), "w": torch.ones(1)}, "n.safetensors")
    outputs = ["--save-manifest", "manifest", "--save-baseline", "baseline", "--json", "report"]
    subprocess.run([os.environ["LENS"], "analyze", "n.safetensors", "--fail-on=never", *outputs], check=True)
    stored = Path("manifest").read_bytes()
    seed("manifest", "stored", {"manifest": stored})
    seed("manifest", "lines", {"manifest|zstd": zstandard.ZstdDecompressor().decompressobj().decompress(stored)})
    for name in ["baseline", "report"]:
        seed("manifest", name, {"baseline": Path(name).read_bytes()})


def proof_seeds():
    Path("m").mkdir()
    safetensors.torch.save_file({"norm.bias": torch.ones(4), "w": torch.ones(1)}, "m/model.safetensors")
    Path("m/config.json").write_text('{"note": 1}')
    for target in ("m/model.safetensors", "m"):
        subprocess.run([os.environ["LENS"], "analyze", target, "--seal"], check=True)
    files = {path.name: path.read_bytes() for path in sorted(Path("m").iterdir())}
    for name in [name for name in files if name.endswith("manifest")]:
        files[f"{name}|zstd"] = zstandard.ZstdDecompressor().decompressobj().decompress(files.pop(name))
    seed("proof", "folder", files)
    seed("proof", "file", files, "model.safetensors")
    lists = subprocess.check_output("sha256sum m/*; sha256sum --tag m/config.json", shell=True)
    seed("proof", "list", {"SHA256SUMS": lists})
    seed("proof", "wide-list", {"SHA256SUMS": lists.decode().encode("utf-16")})


if __name__ == "__main__":
    torch.manual_seed(0)
    makers = [safetensors_seeds, pth_seeds, dcp_seeds, numpy_seeds, joblib_seeds, gguf_seeds, orbax_seeds, hdf5_seeds]
    makers += [pickled_value_seeds, folder_seeds, ranks_seeds, quantization_seeds, config_seeds, manifest_seeds]
    makers += [proof_seeds]
    for make in makers:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            make()

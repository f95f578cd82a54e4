"""Writes every checkpoint of test_orbax.py with Orbax and TensorStore, so that JAX is imported once.

Usage: orbax_saves.py FOLDER, where FOLDER/model.pkl maps names to (dtype, shape, bytes).
"""

import os
import pickle
import shutil
import sys
from pathlib import Path

os.environ |= {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}

import jax  # noqa: E402
import ml_dtypes  # noqa: E402
import numpy as np  # noqa: E402
import orbax.checkpoint as ocp  # noqa: E402
import tensorstore as ts  # noqa: E402

ROOT = Path(sys.argv[1]).absolute()
MESH = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
SHARDINGS = {"rows": [("a", "b")], "columns": [None, ("a", "b")], "grid": ["a", "b"], "stack": ["a", None, "b"]}
MODEL = {
    name: np.frombuffer(data, dtype).reshape(shape)
    for name, (dtype, shape, data) in pickle.loads((ROOT / "model.pkl").read_bytes()).items()
}
GRID = MODEL["params.grid.kernel"]
CONTEXT = ts.Context()


def model_tree(arrays=MODEL):
    tree = {"note": "text", "nothing": None, "empty": {}}
    for name, array in arrays.items():
        *parents, leaf = name.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        if axes := parents and SHARDINGS.get(parents[-1]):
            array = jax.device_put(array, jax.sharding.NamedSharding(MESH, jax.sharding.PartitionSpec(*axes)))
        node[leaf] = array.item() if name == "step" else array
    return tree


def save(name, tree, **options):
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(ROOT / name, tree)


def database(path, **config):
    return ts.KvStore.open({"driver": "ocdbt", "base": f"file://{path}/", "config": config}, context=CONTEXT).result()


def save_deep_tree():
    """Two processes with tiny nodes, joined as Orbax joins them: the root refers to their files."""
    source, folder = database(ROOT / "ocdbt-zarr3"), ROOT / "deep"
    config = {"max_decoded_node_bytes": 200, "max_inline_value_bytes": 64, "version_tree_arity_log2": 1}
    keys = sorted(source.list().result())
    joined = database(folder, **config)
    for process in range(2):
        part = database(folder / f"ocdbt.process_{process}", **config)
        for start in range(process, 6, 2):
            with ts.Transaction(atomic=True) as transaction:
                for key in keys[start::6]:
                    part.with_transaction(transaction)[key] = source[key]
        with ts.Transaction(atomic=True) as transaction:
            part.experimental_copy_range_to(joined.with_transaction(transaction)).result()
    assert ts.ocdbt.dump(joined.base).result()["versions"][-1]["root_height"] >= 2
    for name in ("_METADATA", "_strings.json"):
        shutil.copy(ROOT / "ocdbt-zarr3" / name, folder)


def save_without_keys():
    for name, keys in {"no-chunk": ["grid.kernel/c/1/0"], "no-array": ["grid.kernel/zarr.json"]}.items():
        store = database(shutil.copytree(ROOT / "ocdbt-zarr3", ROOT / name))
        for key in keys:
            del store["params." + key]


def zarr3(cell, *codecs, chunk=None, location="end", **more):
    if chunk:
        sharding = {"chunk_shape": chunk, "codecs": codecs, "index_location": location}
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return "zarr3", {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": cell}}, "codecs": codecs} | more


def write_arrays(name, layouts, values):
    for path, (driver, metadata) in layouts.items():
        store = {"driver": "ocdbt", "base": f"file://{ROOT / name}/", "path": path}
        spec = {"driver": driver, "kvstore": store, "metadata": metadata}
        ts.open(spec, create=True, dtype=values.dtype, shape=values.shape).result().write(values).result()


def save_layouts():
    """What TensorStore can write and Orbax's options do not reach."""
    little, big = ({"name": "bytes", "configuration": {"endian": order}} for order in ("little", "big"))
    zstd, transpose = {"name": "zstd"}, {"name": "transpose", "configuration": {"order": [1, 0]}}
    compressor = {"compressor": {"id": "zstd"}}
    layouts = {
        "edges2": ("zarr", {"chunks": [50, 27]} | compressor),
        "fortran": ("zarr", {"chunks": [50, 27], "order": "F", "dimension_separator": "/"} | compressor),
        "big_raw": ("zarr", {"chunks": [50, 27], "dtype": ">f4", "compressor": None}),
        "many_columns": ("zarr", {"chunks": [70, 2]} | compressor),
        "edges3": zarr3([50, 27], little, zstd, chunk=[50, 27]),
        "inner": zarr3([60, 40], little, zstd, chunk=[20, 8]),
        "index_first": zarr3([60, 40], transpose, big, chunk=[30, 10], location="start"),
        "unsharded": zarr3([50, 27], little, zstd, chunk_key_encoding={"name": "v2"}),
    }
    write_arrays("layouts", layouts, GRID)
    write_arrays("blosc", {"w": ("zarr", {"compressor": {"id": "blosc"}}), "fine": layouts["edges2"]}, GRID)
    checked = {"name": "zstd", "configuration": {"checksum": True}}
    write_arrays("checked", {"w": zarr3(GRID.shape, little, checked)}, GRID)
    for name, dtype, fill in [("f32", "float32", 0.1), ("bf16", "bfloat16", -1.5), ("i16", "int16", -7)]:
        values = np.full((8, 8), fill, dtype)
        values[:3, :3] = 2
        layout = zarr3([4, 4], little, zstd, chunk=[2, 2], fill_value=fill, data_type=dtype)
        write_arrays("filled", {name: layout}, values)


def save_small_types():
    """Every bit pattern of each type, and the same values in a plain type."""
    small, plain = {}, {}
    for name in ["int4", "int2", "float4_e2m1fn", "float8_e3m4", "float8_e4m3b11fnuz", "float8_e5m2fnuz"]:
        info = (ml_dtypes.iinfo if name.startswith("int") else ml_dtypes.finfo)(name)
        small[name] = np.arange(2**info.bits, dtype=np.uint8).view(name)
        plain[name] = small[name].astype(np.float32)
    save("small-types", small)
    (ROOT / "small-types.pkl").write_bytes(pickle.dumps(plain))


def save_runs():
    random = np.random.default_rng(0)
    weights = GRID
    with ocp.CheckpointManager(ROOT / "run/checkpoints", metadata={"name": "test"}) as manager:
        for step in (50, 100, 150):
            weights = weights + random.normal(0, 1e-4, GRID.shape).astype(np.float32)
            weights[3, 4] = np.nan if step == 150 else weights[3, 4]
            manager.save(step, args=ocp.args.Composite(items=ocp.args.PyTreeSave({"kernel": weights})))
    with ocp.CheckpointManager(ROOT / "default-run") as manager:
        manager.save(7, args=ocp.args.StandardSave({"kernel": GRID}), custom_metadata={"loss": float("nan")})
    with ocp.CheckpointManager(ROOT / "items-run") as manager:
        trees = {name: ocp.args.StandardSave({"kernel": GRID * (i + 1)}) for i, name in enumerate(["params", "ema"])}
        manager.save(7, args=ocp.args.Composite(**trees, data=ocp.args.JsonSave({"position": 3})))


for ocdbt in (True, False):
    for version in (2, 3):
        save(f"{'ocdbt' if ocdbt else 'plain'}-zarr{version}", model_tree(), use_ocdbt=ocdbt, use_zarr3=version == 3)
save("raw", model_tree(), use_ocdbt=False, use_zarr3=False, use_compression=False)
save_deep_tree()
save_without_keys()
save_layouts()
save_small_types()
save_runs()

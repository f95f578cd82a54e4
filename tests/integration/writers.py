"""Saves a dict of NumPy arrays in each format, with the format's own library. Names keep their dots."""

import gzip
import io
import pickle
import tarfile
import zipfile
from functools import partial

import gguf
import h5py
import joblib
import numpy as np
import safetensors.numpy
import torch
import torch.distributed.checkpoint as dcp


def as_tensors(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def save_pth(arrays, path, **options):
    torch.save(as_tensors(arrays), path, **options)


def save_dcp(arrays, path):
    dcp.save(as_tensors(arrays), checkpoint_id=path, no_dist=True)


def save_npz(arrays, path, save=np.savez):
    save(path, **arrays)


def save_hdf5(arrays, path, libver=None, **options):
    with h5py.File(path, "w", libver=libver) as file:
        for name, array in arrays.items():
            file.create_dataset(name.replace(".", "/"), data=array, **options)


def save_pickle(arrays, path, protocol=5):
    with open(path, "wb") as file:
        pickle.dump(arrays, file, protocol=protocol)


def save_gguf(arrays, path, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_split_gguf(arrays, path):
    path.mkdir()
    save_gguf(arrays, path / "m.gguf", split_max_tensors=-(-len(arrays) // 2))


def as_tree(arrays):
    tree = {}
    for name, array in arrays.items():
        *parents, leaf = name.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = array
    return tree


def save_orbax(arrays, path, **options):
    import orbax.checkpoint as ocp  # Slow to import.

    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(path, as_tree(arrays))


def save_flax(arrays, path):
    from flax.serialization import msgpack_serialize  # Slow to import.

    path.write_bytes(msgpack_serialize(as_tree(arrays)))


def model_files(arrays):
    return {"model/README.md": b"# A model\n", "model/model.safetensors": safetensors.numpy.save(arrays)}


def save_tar(arrays, path, mode="w", **options):
    with tarfile.open(path, mode, **options) as archive:
        for name, content in model_files(arrays).items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def save_zip(arrays, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in model_files(arrays).items():
            archive.writestr(name, content)


def save_gzipped_pth(arrays, path):
    with gzip.open(path, "wb", compresslevel=1) as file:
        save_pth(arrays, file)


# By the name of the file or folder to write.
WRITERS = {
    "m.safetensors": safetensors.numpy.save_file,
    "m.pth": save_pth,
    "legacy.pth": partial(save_pth, _use_new_zipfile_serialization=False),
    "dcp": save_dcp,
    "m.npz": save_npz,
    "deflated.npz": partial(save_npz, save=np.savez_compressed),
    "m.h5": save_hdf5,
    "gzip.h5": partial(save_hdf5, compression="gzip", shuffle=True),
    "checked.h5": partial(save_hdf5, libver=("v110", "v110"), fletcher32=True),
    "m.pkl": save_pickle,
    "text.pkl": partial(save_pickle, protocol=0),
    "m.joblib": joblib.dump,
    **{f"{codec}.joblib": partial(joblib.dump, compress=(codec, 1)) for codec in ["zlib", "gzip", "bz2", "xz", "lz4"]},
    "m.gguf": save_gguf,
    "split-gguf": save_split_gguf,
    "orbax-zarr2": partial(save_orbax, use_ocdbt=False, use_zarr3=False),
    "orbax-zarr3": partial(save_orbax, use_ocdbt=False, use_zarr3=True),
    "orbax-ocdbt-zarr2": partial(save_orbax, use_ocdbt=True, use_zarr3=False),
    "orbax-ocdbt-zarr3": partial(save_orbax, use_ocdbt=True, use_zarr3=True),
    "m.msgpack": save_flax,
    "m.tar": save_tar,
    "m.tar.gz": partial(save_tar, mode="w:gz", compresslevel=1),
    "m.zip": save_zip,
    "m.pt.gz": save_gzipped_pth,
}

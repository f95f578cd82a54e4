"""Writes the seeds of archives, Flax and text pickles. Run it as make_seeds.py is run."""

import gzip
import io
import os
import pickle
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
import writers
from flax import serialization
from make_seeds import ARRAYS, seed


def seed_file(target, name, content):
    seed(target, name, {name: content}, name)


def written(name):
    writers.WRITERS[name](ARRAYS, Path(name))
    return Path(name).read_bytes()


def tar_with_links(form):
    buffer = io.BytesIO()
    content = written("m.safetensors")
    with tarfile.open(fileobj=buffer, mode="w", format=form) as archive:
        blob = tarfile.TarInfo("m/.blobs/" + "a" * 120)
        blob.size = len(content)
        archive.addfile(blob, io.BytesIO(content))
        for name, kind, target in [
            ("m/.hard", tarfile.LNKTYPE, blob.name),
            ("m/model.safetensors", tarfile.SYMTYPE, ".hard"),
        ]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            archive.addfile(link)
        end = buffer.tell() + 1024
    return buffer.getvalue()[:end]


def archive_seeds():
    for name in ["m.tar.gz", "m.zip", "m.pt.gz"]:
        seed_file("archive", name, written(name))
    seed_file("archive", "m.tar", written("m.tar")[:4096])
    seed_file("archive", "pax.tar", tar_with_links(tarfile.PAX_FORMAT))
    seed_file("archive", "gnu.tar", tar_with_links(tarfile.GNU_FORMAT))
    seed_file("archive", "nested.gz", gzip.compress(written("m.zip"), 0, mtime=0))
    members = {"m.zip!m/model.safetensors": written("m.safetensors"), "m.zip!m/config.json": b'{"hidden_size": 4}'}
    seed("archive", "members", members, "m.zip")


def flax_seeds():
    seed_file("flax", "m.msgpack", written("m.msgpack"))
    tree = {"step": 3, "loss": 0.5, "name": "a", "key": b"ab", "scale": np.float32(2), "layers": [ARRAYS["a.weight"]]}
    seed_file("flax", "checkpoint_3", serialization.msgpack_serialize(tree))
    serialization.MAX_CHUNK_SIZE = 20
    seed_file("flax", "chunked", serialization.msgpack_serialize({"w": ARRAYS["a.weight"]}))


def text_pickle_seeds():
    for protocol in (0, 1):
        seed_file("joblib", f"protocol{protocol}.pkl", pickle.dumps(ARRAYS, protocol))
    seed_file("pth", "protocol0.pkl", pickle.dumps({"w": torch.arange(4.0)}, 0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        archive_seeds()
        flax_seeds()
        text_pickle_seeds()

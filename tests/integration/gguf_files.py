"""Writes GGUF files with the gguf package, and converts models to them in the layout that llama.cpp gives."""

import gguf
import numpy as np
from support import SEED

Type = gguf.GGMLQuantizationType

# Where a block has its F16 factors. Random bytes would make some of them NaN.
HALVES = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    **dict.fromkeys(["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"], [0]),
    "IQ1_M": [],
    "TQ1_0": [52],
    "TQ2_0": [64],
}


def random_blocks(kind, rows, columns):
    """Stored rows with every code, and finite factors of every size and sign, zeros and subnormals among them."""
    values, size = gguf.GGML_QUANT_SIZES[Type[kind]]
    rng = np.random.default_rng([SEED, Type[kind]])
    blocks = rng.integers(0, 256, (rows * columns // values, size), dtype=np.uint8)
    for at in HALVES.get(kind, []):
        high = blocks[:, at + 1]
        high[high & 0x7C == 0x7C] &= 0x83
        blocks[rng.random(len(blocks)) < 0.05, at : at + 2] &= np.array([0, 0x80], np.uint8)
    if kind == "IQ1_M":  # whose last nibble is the top of its factor
        blocks[blocks[:, 55] & 0x70 == 0x70, 53] &= 0xBF
    return blocks.reshape(rows, -1)


def quantized(values, kind):
    return gguf.quants.quantize(values, Type[kind]), kind


def write(path, tensors, architecture="llama", prepare=None, **options):
    """A tensor is an array, or stored rows and the name of their type. Returns the paths of the files."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    if prepare:
        prepare(writer)
    for name, tensor in tensors.items():
        stored, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, stored, raw_dtype=kind and Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)


def entry_fields(path, name):
    """The file offsets of a tensor's fastest dimension, its type, its offset and its data."""
    tensor = next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == name)
    shape = tensor.field.offset + 8 + len(name) + 4
    kind = shape + 8 * len(tensor.shape)
    return {"shape": shape, "type": kind, "offset": kind + 4, "data": tensor.data_offset}


def interleaved(rows, heads):
    """Row i of a head's first half is followed by row i of its second."""
    size = len(rows) // heads
    return rows[[head * size + i // 2 + i % 2 * (size // 2) for head in range(heads) for i in range(size)]]


def convert(path, state, kind, architecture="llama", heads=4, key_heads=None, reorders=True, **options):
    """Takes the names from the gguf package's own table. Matrices get the type `kind`, and vectors F32."""
    architectures = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(architectures[architecture], 64)
    tensors, experts = {}, {}
    for name, values in state.items():
        if reorders and ".q_proj." in name:
            values = interleaved(values, heads)
        if reorders and ".k_proj." in name:
            values = interleaved(values, key_heads or heads)
        if ".experts." in name:
            stem, rest = name.split(".experts.")
            stem = stem.replace("block_sparse_moe", "feed_forward").removeprefix("model." * ("sparse" in stem))
            experts.setdefault(f"{stem}.experts.{rest.split('.', 1)[1]}", []).append(values)
        else:
            tensors[name] = values
    tensors |= {name: np.stack(values) for name, values in experts.items()}
    stored = {
        name if name.startswith("rope_") else names.get_name(name, (".weight", ".bias")): (
            quantized(values, kind) if values.ndim > 1 else values
        )
        for name, values in tensors.items()
    }

    def describe(writer):
        writer.add_head_count(heads)
        if key_heads:
            writer.add_head_count_kv(key_heads)

    return write(path, stored, architecture, describe, **options)

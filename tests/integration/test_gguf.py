"""GGUF files from the gguf package: decoders, metadata, shards and damage."""

import random
import struct
import subprocess

import gguf
import numpy as np
import pytest
import torch
from gguf_files import HALVES, Type, entry_fields, quantized, random_blocks, write
from safetensors.numpy import save_file
from servers import files_in
from support import LENS, SEED, assert_metrics, assert_reads, lens, noise, overwrite
from test_consistency import reference_hash

NAMES = [f"blk.{i}.ffn_up.weight" for i in range(6)]
WEIGHTS = {name: quantized(noise(16, 64, seed=i).numpy(), "Q4_0") for i, name in enumerate(NAMES)}
DECODED = {name: torch.from_numpy(gguf.quants.dequantize(rows, Type.Q4_0)) for name, (rows, _) in WEIGHTS.items()}


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "m.gguf", WEIGHTS, prepare=lambda writer: writer.add_token_list(list("abcdefghijk")))[0]


@pytest.fixture
def shards(tmp_path):
    return write(tmp_path / "my model.gguf", WEIGHTS, split_max_tensors=2)


def alarms(run):
    return [(finding["rule"], finding["tensors"]) for finding in run.alarms]


def were_read(run):
    return [name for name, tensor in run.tensors.items() if tensor["metrics"]]


@pytest.mark.parametrize("kind", [*HALVES, "MXFP4", "NVFP4", "Q8_K"])
def test_a_decoder_gives_the_reference_bits(tmp_path, kind):
    rows = random_blocks(kind, 101, 768)
    if kind == "Q8_K":  # which the package cannot decode: an F32 scale, 256 codes and their sums
        blocks = rows.reshape(-1, 292)
        blocks[:, :4] = noise(len(blocks), 1).numpy().view(np.uint8)
        expected = (blocks[:, :4].view(np.float32) * blocks[:, 4:260].view(np.int8)).reshape(101, 768)
    else:
        with np.errstate(over="ignore"):
            expected = gguf.quants.dequantize(rows, Type[kind])
    write(tmp_path / "m.gguf", {"w": (rows, kind)})
    save_file({"w": expected}, tmp_path / "expected.safetensors")
    run = lens("diff", tmp_path / "expected.safetensors", tmp_path / "m.gguf", "--atol", 0, "--rtol", 0)
    (entry,) = run.report["comparison"]["tensors"]
    assert (run.code, entry["mismatch_count"], entry["other"]["dtype"]) == (0, 0, kind)
    # Equal numbers can still differ in the sign of a zero, which the hash of the content tells.
    assert lens("analyze", tmp_path / "m.gguf").tensors["w"]["hash"] == reference_hash(torch.from_numpy(expected), kind)


@pytest.mark.parametrize(("type_id", "values", "size"), [(9, 32, 36), (41, 128, 18), (42, 64, 18)])
def test_types_that_the_package_cannot_decode(tmp_path, type_id, values, size):
    """Q8_1, Q1_0 and Q2_0, by the rules in ggml's source."""
    blocks = np.random.default_rng(SEED).integers(0, 256, (40, size), dtype=np.uint8)
    blocks[:, :2] = noise(40, 1).half().numpy().view(np.uint8)
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype("f4")
    codes = {9: blocks[:, 4:].view(np.int8), 41: 2 * bits - 1, 42: bits[:, ::2] + 2 * bits[:, 1::2] - 1}[type_id]
    (path,) = write(tmp_path / "m.gguf", {"w": blocks.view(np.int8)})
    fields = entry_fields(path, "w")
    overwrite(path, fields["shape"], struct.pack("<Q", values))
    overwrite(path, fields["type"], struct.pack("<I", type_id))
    save_file({"w": blocks[:, :2].view(np.float16).astype("f4") * codes}, tmp_path / "expected.safetensors")
    run = lens("diff", tmp_path / "expected.safetensors", path, "--atol", 0, "--rtol", 0)
    assert (run.code, run.report["comparison"]["tensors"][0]["mismatch_count"]) == (0, 0)


@pytest.mark.parametrize(("kind", "noise_share"), [("IQ1_S", 0.5), ("IQ2_XS", 0.3), ("IQ3_S", 0.14)])
def test_the_cost_of_a_codebook(tmp_path, kind, noise_share):
    """The noise is about what ggml's own quantizer leaves."""
    rows = random_blocks(kind, 64, 256)
    rows[:, :2] = np.array([1e-4], np.float16).view(np.uint8)
    decoded = gguf.quants.dequantize(rows, Type[kind])
    base = decoded + noise(64, 256, std=noise_share * float(decoded.std())).numpy()
    write(tmp_path / "m.gguf", {"a.weight": (rows, kind)})
    run = lens("quant", *write(tmp_path / "base.gguf", {"a.weight": base}), tmp_path / "m.gguf")
    (entry,) = run.report["quantization"]["tensors"]
    assert run.code == 0 and 0 < entry["sqnr_db"] - entry["expected_sqnr_db"] < 3
    assert lens("quant", *write(tmp_path / "base.gguf", {"a.weight": base / 2.2}), tmp_path / "m.gguf").code == 1


def test_three_levels_cost_the_same_in_both_packings(tmp_path):
    values = noise(64, 256).numpy()
    write(tmp_path / "base.gguf", {"a.weight": values, "b.weight": values})
    write(tmp_path / "m.gguf", {"a.weight": quantized(values, "TQ1_0"), "b.weight": quantized(values, "TQ2_0")})
    run = lens("quant", tmp_path / "base.gguf", tmp_path / "m.gguf")
    excess = [entry["expected_sqnr_db"] - entry["sqnr_db"] for entry in run.report["quantization"]["tensors"]]
    assert run.code == 0 and excess[0] == excess[1] and abs(excess[0]) < 1


def test_plain_types(tmp_path):
    state = {str(dtype): (noise(3, 2, 5) * 999).to(dtype) for dtype in (torch.half, torch.float, torch.double)}
    state |= {str(dtype): (noise(7) * 999).to(dtype) for dtype in (torch.int8, torch.short, torch.int, torch.long)}
    stored = {name: tensor.numpy() for name, tensor in state.items()}
    state["brain"] = noise(4, 6).bfloat16()
    write(tmp_path / "m.gguf", stored | {"brain": quantized(state["brain"].float().numpy(), "BF16")})
    run = lens("analyze", tmp_path / "m.gguf")
    assert_reads(run, state)
    assert [tensor["dtype"] for tensor in run.tensors.values()] == [
        "F16",
        "F32",
        "F64",
        "I8",
        "I16",
        "I32",
        "I64",
        "BF16",
    ]


def test_a_scale_of_nan_is_found_with_its_index(model):
    overwrite(model, entry_fields(model, NAMES[2])["data"] + 5 * 18, b"\x00\x7e")
    (finding,) = lens("analyze", model).alarms
    assert (finding["rule"], finding["tensors"], finding["index"]) == ("non-finite", [NAMES[2]], [2, 32])


@pytest.mark.parametrize("alignment", [8, 4096])
def test_alignment(tmp_path, alignment):
    odd = {"odd.bias": noise(3, seed=9)}
    tensors = {"odd.bias": odd["odd.bias"].numpy()} | WEIGHTS
    write(tmp_path / "m.gguf", tensors, prepare=lambda writer: writer.add_custom_alignment(alignment))
    run = lens("analyze", tmp_path / "m.gguf")
    assert_reads(run, odd | DECODED)
    assert run.code == 0


def test_versions(model, tmp_path):
    overwrite(model, 4, struct.pack("<I", 2))
    assert_reads(lens("analyze", model), DECODED)
    for version in (1, 4):
        overwrite(model, 4, struct.pack("<I", version))
        run = lens("analyze", model)
        assert run.code == 2 and f"version {version} of GGUF" in run.stderr
    write(tmp_path / "big.gguf", {"w": noise(4, 4).numpy()}, endianess=gguf.GGUFEndian.BIG)
    run = lens("analyze", tmp_path / "big.gguf")
    assert run.code == 2 and "big-endian" in run.stderr


def test_metadata_is_compact(tmp_path):
    def prepare(writer):
        writer.add_token_list([f"token {i}" for i in range(30_000)])
        writer.add_token_scores([0.5] * 30_000)
        writer.add_chat_template("x" * 1000)
        writer.add_bos_token_id(1)
        writer.add_array("general.languages", ["en", "日本語"])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_string("general.source.url", "https://me:password@example.org/model")
        writer.add_key_value("bytes", b"\xff\xfe", gguf.GGUFValueType.STRING)
        writer.add_block_count(6)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_int64("negative", -(2**63))
        writer.add_float64("endless", float("inf"))
        writer.add_bool("flag", True)

    write(tmp_path / "m.gguf", WEIGHTS, prepare=prepare)
    run = lens("analyze", tmp_path / "m.gguf")
    assert_reads(run, DECODED)
    assert run.checkpoint["metadata"] == {
        "general.architecture": "llama",
        "tokenizer.ggml.tokens": "<30000 strings>",
        "tokenizer.ggml.scores": "<30000 floats>",
        "tokenizer.chat_template": "<1000 bytes>",
        "tokenizer.ggml.bos_token_id": 1,
        "general.languages": ["en", "日本語"],
        "nested": "<2 arrays>",
        "bytes": "<2 bytes>",
        "llama.block_count": 6,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "negative": -(2**63),
        "endless": "inf",
        "flag": True,
    }


def test_types_that_ggml_has_dropped_are_listed_and_unread_by_name(tmp_path):
    others = {"Q4_0_4_4": 31, "IQ4_NL_8_8": 38}
    rows = random_blocks("Q4_0", 32, 256)
    (path,) = write(tmp_path / "m.gguf", dict.fromkeys(others, (rows, "Q4_0")) | WEIGHTS)
    for offset, type_id in [(entry_fields(path, kind)["type"], type_id) for kind, type_id in others.items()]:
        overwrite(path, offset, struct.pack("<I", type_id))
    run = lens("analyze", path)
    assert (run.code, were_read(run)) == (2, NAMES)
    assert alarms(run) == [("unread-tensor", [kind]) for kind in others]
    assert all(finding["tensors"][0] in finding["message"] for finding in run.alarms)
    leaves = {node["name"]: node for node in lens("tree", path).report["tree"]["children"]}
    for kind in others:
        assert [leaves[kind][key] for key in ("scheme", "shape", "bytes")] == [kind, [32, 256], rows.size]
    assert lens("analyze", tmp_path / "m.gguf", "--include", "blk.**").code == 0


@pytest.mark.parametrize("name", [NAMES[2], NAMES[-1]])
def test_an_unknown_type_leaves_the_rest_readable(model, name):
    overwrite(model, entry_fields(model, name)["type"], struct.pack("<I", 777))
    run = lens("analyze", model)
    assert (run.code, alarms(run), run.tensors[name]["dtype"]) == (2, [("unread-tensor", [name])], "TYPE_777")
    assert were_read(run) == [other for other in NAMES if other != name]


def test_a_cut_in_the_data(model):
    size = entry_fields(model, NAMES[4])["data"] + 1
    model.write_bytes(model.read_bytes()[:size])
    run = lens("analyze", model)
    assert (alarms(run), run.alarms[0]["offset"], were_read(run)) == ([("truncated", NAMES[4:])], size, NAMES[:4])


def test_a_cut_in_a_tensor_with_a_codebook(tmp_path):
    (path,) = write(tmp_path / "m.gguf", WEIGHTS | {"last": (random_blocks("IQ2_XS", 16, 256), "IQ2_XS")})
    path.write_bytes(path.read_bytes()[:-40])
    run = lens("analyze", path)
    assert (run.code, alarms(run)) == (1, [("truncated", ["last"])])


def test_every_cut_in_the_header_is_one_finding(model):
    whole, header_size = model.read_bytes(), entry_fields(model, NAMES[0])["data"]
    for size in [5, 23, *random.Random(SEED).sample(range(5, header_size), 25)]:
        model.write_bytes(whole[:size])
        run = lens("analyze", model)
        assert [(f["rule"], f["offset"]) for f in run.alarms] == [("truncated", size)], size


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("offset", struct.pack("<Q", 0), "its offset is 0"),
        ("offset", struct.pack("<Q", 2**64 - 32), "too large"),
        ("type", struct.pack("<I", Type.Q8_0), "the next tensor begins"),
        ("shape", struct.pack("<Q", 32), "the next tensor begins"),
        ("shape", struct.pack("<Q", 65), "do not fill Q4_0 blocks"),
        ("shape", struct.pack("<Q", 2**63), "too large"),
    ],
)
def test_a_wrong_entry_loses_only_its_tensor(model, field, value, words):
    place = entry_fields(model, NAMES[2])[field]
    overwrite(model, place, value)
    run = lens("analyze", model)
    assert alarms(run) == [("malformed", [NAMES[2]])]
    finding = run.alarms[0]
    assert words in finding["message"] and 0 < place - finding["offset"] < finding["length"]
    for name in NAMES[:2] + NAMES[3:]:
        assert_metrics(run.tensors[name], DECODED[name])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"GGUF", b"GGUG", "does not begin"),
        (b"GGUF\3\0\0\0\6\0\0\0\0\0", b"GGUF\3\0\0\0\6\0\0\0\0\1", "impossible"),
        (b"GGUF\3\0\0\0\6", b"GGUF\3\0\0\0\4", "follow the last tensor"),
        (b"architecture\x08", b"architecture\x63", "'general.architecture': 99 is not a type"),
        (b"\5\0\0\0\0\0\0\0llama", b"\5\0\0\0\0\0\0\xffllama", "impossible"),
        (b"blk.1.ffn", b"blk.0.ffn", "same name"),
    ],
)
def test_a_broken_header(model, old, new, words):
    model.write_bytes(model.read_bytes().replace(old, new, 1))
    (finding,) = lens("analyze", model).findings("malformed")
    assert words in finding["message"]


def test_no_change_of_the_table_passes_with_other_values(model):
    whole, rng = model.read_bytes(), random.Random(SEED)
    healthy = {tensor["hash"] for tensor in lens("analyze", model).tensors.values()}
    for at in rng.sample(range(entry_fields(model, NAMES[-1])["shape"]), 60):
        model.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        run = lens("analyze", model)
        assert run.code in (0, 1, 2), at
        # Nothing guards a name, or a value of the metadata.
        assert run.code != 0 or {tensor["hash"] for tensor in run.tensors.values()} == healthy, at


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_shard_stands_for_the_model(tmp_path, small_first_shard):
    paths = write(tmp_path / "m.gguf", WEIGHTS, split_max_tensors=2, small_first_shard=small_first_shard)
    runs = [lens("analyze", path, "--num-workers", i + 1) for i, path in enumerate(paths)]
    for run in runs:
        assert_reads(run, DECODED)
        assert run.code == 0 and run.checkpoint["size_bytes"] == sum(path.stat().st_size for path in paths)
        assert run.checkpoint | {"target": ""} == runs[0].checkpoint | {"target": ""}


@pytest.mark.parametrize(
    ("content", "rule"),
    [
        (None, "missing-shard"),
        (b"", "empty-file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n", "not-a-checkpoint"),
        (b"GGUF\3\0\0\0\2", "truncated"),
        (b"\1\2\3\xfe" * 50, "malformed"),
    ],
)
def test_a_lost_shard(shards, content, rule):
    shards[2].unlink() if content is None else shards[2].write_bytes(content)
    run = lens("analyze", shards[1])
    assert [(f["rule"], f["file"]) for f in run.alarms] == [(rule, str(shards[2]))]
    assert (run.code, were_read(run)) == (1, NAMES[:4])


def test_a_cut_shard_still_leads_to_the_others(shards):
    shards[0].write_bytes(shards[0].read_bytes()[:40])
    run = lens("analyze", shards[0])
    assert (alarms(run), were_read(run)) == ([("truncated", [])], NAMES[2:])


def test_a_shard_that_does_not_belong(shards, model, tmp_path):
    shorter = write(tmp_path / "other.gguf", dict(list(WEIGHTS.items())[:5]), split_max_tensors=2)
    for stranger, words in [(shards[1], "shard 2 of 3"), (shorter[2], "5 tensors"), (model, "does not say")]:
        shards[2].write_bytes(stranger.read_bytes())
        run = lens("analyze", shards[0])
        assert [(f["rule"], f["file"]) for f in run.alarms] == [("malformed", str(shards[2]))]
        assert words in run.alarms[0]["message"] and were_read(run) == NAMES[:4]


def test_shards_that_hold_too_few_tensors(shards):
    for path in shards:
        path.write_bytes(path.read_bytes().replace(b"tensors.count\5\0\0\0\6", b"tensors.count\5\0\0\0\7"))
    assert alarms(lens("analyze", shards[0])) == [("missing-tensor", [])]


def test_a_renamed_shard_does_not_pass_for_the_model(shards, tmp_path):
    run = lens("analyze", shards[0].rename(tmp_path / "model.gguf"))
    assert (alarms(run), were_read(run)) == ([("missing-shard", [])], NAMES[:2])


def test_shards_over_http(shards, box, tmp_path):
    server = box.serve(files_in(tmp_path))
    run = box.analyze(f"{server.url}/{shards[1].name.replace(' ', '%20')}")
    assert_reads(run, DECODED)
    assert run.code == 0 and len(server.requests) <= 2 * len(shards)


def test_a_long_header_over_http_takes_few_requests(box, tmp_path):
    tokens = [f"token {i:050}" for i in range(50_000)]
    (path,) = write(tmp_path / "m.gguf", WEIGHTS, prepare=lambda writer: writer.add_token_list(tokens))
    server = box.serve(files_in(tmp_path))
    assert_reads(box.analyze(f"{server.url}/m.gguf"), DECODED)
    assert len(server.requests) <= 10 and server.sent < 1.1 * path.stat().st_size


def test_the_terminal_describes_the_model(model):
    text = subprocess.run([LENS, "tree", model], capture_output=True, text=True, check=True).stdout
    assert "Q4_0" in text and "general.architecture" in text and "<11 strings>" in text


@pytest.mark.parametrize("kind", ["Q4_0", "Q5_1", "Q8_0", "MXFP4"])
def test_a_hole_in_a_block_type_is_found_and_padding_is_none(tmp_path, kind):
    weight = noise(256, 2048)
    weight[-20:] = 0
    weight[:, -64:] = 0
    (path,) = write(tmp_path / "m.gguf", {NAMES[0]: quantized(weight.numpy(), kind)})
    assert alarms(lens("analyze", path)) == []
    row_bytes = gguf.GGUFReader(path).tensors[0].n_bytes // 256
    start = path.stat().st_size - 100 * row_bytes - row_bytes // 2
    overwrite(path, start, bytes(50 * row_bytes))
    (finding,) = lens("analyze", path).findings("zero-run")
    assert finding["tensors"] == NAMES[:1]
    assert [finding["offset"], finding["length"]] == pytest.approx([start, 50 * row_bytes], abs=68)

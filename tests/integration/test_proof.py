"""Manifests, SHA-256 and baselines."""

import hashlib
import json
import random
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
import zstandard
from preloads import preloading
from safetensors.torch import save_file
from servers import Reply, Sandbox, ranged
from support import SEED, flip_lowest_bit, lens, noise, overwrite, safetensors_layout, save_sharded, transformer

UP = "model.layers.1.mlp.up_proj.weight"
FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def analyze(tmp_path):
    def run(state, *args):
        save_file(state, tmp_path / "m.safetensors")
        return lens("analyze", tmp_path / "m.safetensors", *args)

    return run


@pytest.fixture
def manifest(analyze, tmp_path):
    assert analyze(transformer(layers=2), "--save-manifest", tmp_path / "m.manifest").code == 0
    return tmp_path / "m.manifest"


def lines_of(path):
    return [json.loads(line) for line in zstandard.open(path, "rt")]


def test_manifest_is_the_same_for_any_format_sharding_and_workers(tmp_path):
    state = transformer(torch.bfloat16, layers=2) | {"big.weight": noise(2100, 1100, seed=77)}
    save_file(state, tmp_path / "a.safetensors")
    torch.save({name: t.T.contiguous().T if t.dim() == 2 else t for name, t in state.items()}, tmp_path / "b.pth")
    dcp.save(state, checkpoint_id=tmp_path / "c")
    save_sharded(state, tmp_path / "d", save_file)
    written = set()
    for workers, target in enumerate(["a.safetensors", "b.pth", "c", "d"], 1):
        assert lens("analyze", tmp_path / target, "--num-workers", workers, "--save-manifest", tmp_path / "m").code == 0
        written.add((tmp_path / "m").read_bytes())
    header, *entries = lines_of(tmp_path / "m")
    assert len(written) == 1
    assert header == {"format": "lens-manifest", "version": 1, "tensor_count": len(state), "whole": True}
    assert {entry["name"]: entry["metrics"]["max"] for entry in entries} == {n: t.max() for n, t in state.items()}


def test_a_stored_manifest_of_version_1_still_verifies():
    folder = FIXTURES / "manifest"
    run = lens("analyze", folder / "model.safetensors", "--manifest", folder / "version1.manifest")
    assert (run.code, run.checkpoint["coverage"]["bytes_checksummed"]) == (0, 3 * 5 * 4 + 7 * 2)


def test_any_changed_bit_is_found(manifest, tmp_path):
    rng, path = random.Random(SEED), tmp_path / "m.safetensors"
    clean = path.read_bytes()
    for name, entry in rng.sample(sorted(safetensors_layout(path).items()), 8):
        offset = rng.randrange(entry["begin"], entry["end"])
        overwrite(path, offset, bytes([clean[offset] ^ 1 << rng.randrange(8)]))
        run = lens("analyze", path, "--manifest", manifest)
        assert (run.code, run.flagged("checksum-mismatch")) == (1, {name})
        path.write_bytes(clean)


def test_added_lost_and_recast_tensors(analyze, manifest):
    state = transformer(layers=2) | {"extra": noise(9, seed=5)}
    del state["model.norm.weight"]
    state[UP] = state[UP].half()
    run = analyze(state, "--manifest", manifest)
    assert (run.flagged("missing-tensor"), run.flagged("unexpected-tensor")) == ({"model.norm.weight"}, {"extra"})
    assert "was F32 [512, 128] and is now F16" in run.findings("checksum-mismatch")[0]["message"]
    assert analyze(state, "--manifest", manifest, "--include", "model.layers.0.**").code == 0


def test_a_tied_name_may_be_left_out(analyze, tmp_path):
    state = transformer(layers=1)
    state["lm_head.weight"] = state["model.embed_tokens.weight"]
    torch.save(state, tmp_path / "tied.pth")
    del state["lm_head.weight"]
    assert lens("analyze", tmp_path / "tied.pth", "--save-manifest", tmp_path / "a").code == 0
    assert analyze(state, "--manifest", tmp_path / "a", "--save-manifest", tmp_path / "b").code == 0
    assert lens("analyze", tmp_path / "tied.pth", "--manifest", tmp_path / "b").code == 0


def test_what_a_manifest_did_not_record_does_not_pass(analyze, tmp_path):
    state, path = transformer(layers=1), tmp_path / "m.manifest"
    assert analyze(state, "--save-manifest", path, "--exclude", "lm_head.*").code == 0
    run = analyze(state, "--manifest", path)
    assert run.code == 2 and "lm_head.weight" in run.stderr
    assert analyze(state, "--manifest", path, "--exclude", "lm_head.*", "--config", "lens:weightlens").code == 0


def test_no_manifest_of_a_damaged_checkpoint(tmp_path):
    state = transformer(layers=2)
    torch.save(state, tmp_path / "m.pth")
    assert flip_lowest_bit(tmp_path / "m.pth", state[UP])
    for flags, code in [((), 1), (("--fail-on", "never"), 2)]:
        run = lens("analyze", tmp_path / "m.pth", "--save-manifest", tmp_path / "m.manifest", *flags)
        assert run.code == code and "was not written" in run.stderr and not (tmp_path / "m.manifest").exists()


def test_a_damaged_manifest_is_refused_and_blames_no_checkpoint(manifest, tmp_path):
    rng, whole = random.Random(SEED), manifest.read_bytes()
    header, *entries = lines_of(manifest)
    broken = [whole[:cut] for cut in (0, 3, len(whole) // 2, len(whole) - 1)]
    for offset in rng.sample(range(6, len(whole)), 10):
        broken.append(whole[:offset] + bytes([whole[offset] ^ 0xFF]) + whole[offset + 1 :])
    for lines in (
        [header | {"version": 2}, *entries],
        [header, *entries[1:]],
        [header, [], *entries[1:]],
        [header | {"tensor_count": len(entries) + 0.5}, *entries],
        *([header, entries[0] | {"shape": shape}, *entries[1:]] for shape in ([-1], [2.5], [1e30], 4)),
    ):
        broken.append(zstandard.compress("".join(json.dumps(line) + "\n" for line in lines).encode()))
    for content in broken:
        manifest.write_bytes(content)
        run = lens("analyze", tmp_path / "m.safetensors", "--manifest", manifest)
        assert (run.code, run.report) == (2, None) and "m.manifest" in run.stderr


@pytest.mark.parametrize("size", [(128 << 10) - 1, 128 << 10, (128 << 10) + 1])
def test_a_manifest_is_read_whole_when_zstd_takes_its_input_early(manifest, tmp_path, size):
    text = zstandard.open(manifest).read()
    manifest.write_bytes(zstandard.compress(text[:-1].ljust(size - 1) + b"\n"))
    for env in [None, preloading("greedy_zstd", tmp_path, "libzstd")]:
        run = lens("analyze", tmp_path / "m.safetensors", "--manifest", manifest, env=env)
        assert (run.code, run.alarms) == (0, []), run.stderr


def test_a_manifest_replaces_only_a_manifest(manifest, tmp_path):
    other = shutil.copy(tmp_path / "m.safetensors", tmp_path / "other.safetensors")
    assert lens("analyze", tmp_path / "m.safetensors", "--save-manifest", other).code == 2
    assert lens("analyze", other, "--save-manifest", manifest).code == 0


def test_sha256_of_a_cache_blob(tmp_path):
    state, snapshot = transformer(layers=2), tmp_path / "snapshots" / "0a1b"
    save_sharded(state, snapshot, save_file)
    assert lens("analyze", snapshot, "--verify-sha256").code == 2
    (tmp_path / "blobs").mkdir()
    for file in snapshot.glob("*.safetensors"):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        file.rename(tmp_path / "blobs" / digest)
        file.symlink_to(f"../../blobs/{digest}")
    run = lens("analyze", snapshot, "--verify-sha256")
    coverage = run.checkpoint["coverage"]
    assert (run.code, len(coverage["sha256_verified"]), coverage["bytes_checksummed"]) == (0, 3, coverage["bytes_read"])
    (victim,) = [file for file in snapshot.glob("*.safetensors") if flip_lowest_bit(file, state[UP])]
    assert lens("analyze", snapshot, "--no-hashes").code == 0
    for flags in ([], ["--verify-sha256"]):
        alarms = lens("analyze", snapshot, *flags).alarms
        assert [(f["rule"], f["file"]) for f in alarms] == [("checksum-mismatch", str(victim))]


@pytest.mark.parametrize("is_right", [True, False])
def test_sha256_from_the_hub(tmp_path, is_right):
    save_file(transformer(layers=2), tmp_path / "m.safetensors")
    data = (tmp_path / "m.safetensors").read_bytes()
    digest = hashlib.sha256(data if is_right else data[1:]).hexdigest()
    with Sandbox(tmp_path) as box:
        storage = box.serve(lambda request: ranged(request, data))
        found = Reply(302, {"Location": f"{storage.url}/blob", "X-Repo-Commit": "c1", "X-Linked-Etag": f'"{digest}"'})
        hub = box.serve(lambda _: found)
        run = box.analyze("hf://acme/tiny/m.safetensors", "--verify-sha256", HF_ENDPOINT=hub.url)
    assert (run.code, len(run.findings("checksum-mismatch"))) == ((0, 0) if is_right else (1, 1))


def test_sha256_from_megatron(tmp_path):
    """integrity.json is built from its documented form, around a checkpoint of the real writer."""
    folder = shutil.copytree(FIXTURES / "dcp" / "megatron" / "iter_0000020", tmp_path / "iter")
    files = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
    (folder / "integrity.json").write_text(json.dumps({"algorithm": "sha256", "files": files}))
    run = lens("analyze", folder, "--verify-sha256")
    assert (run.code, len(run.checkpoint["coverage"]["sha256_verified"])) == (0, len(files))
    (folder / "metadata.json").write_text((folder / "metadata.json").read_text() + " ")
    assert [Path(f["file"]).name for f in lens("analyze", folder, "--verify-sha256").alarms] == ["metadata.json"]


@pytest.mark.parametrize("kind", ["baseline", "report"])
def test_baseline_accepts_old_findings_and_fails_on_new_ones(analyze, tmp_path, kind):
    state, path = transformer(), tmp_path / "accepted.json"
    state[UP][3, 3] = float("nan")
    first = analyze(state, "--save-baseline", path)
    if kind == "report":
        path.write_text(first.stdout)
    run = analyze(state, "--baseline", path)
    assert (first.code, run.code, run.alarms, run.checkpoint["coverage"]["findings_ignored"]) == (1, 0, [], 1)
    state["lm_head.weight"][0, 0] = float("nan")
    run = analyze(state, "--baseline", path)
    assert (run.code, run.flagged("non-finite")) == (1, {"lm_head.weight"})


def test_baseline_does_not_accept_a_worse_severity_or_lost_data(analyze, tmp_path):
    path, rule = tmp_path / "accepted.json", "rules: {{wide: {{match: 'lm_head.*', when: std > 0, severity: {}}}}}"
    for severity in ("warning", "error"):
        (tmp_path / f"{severity}.yaml").write_text(rule.format(severity))
    analyze(transformer(layers=1), "--config", tmp_path / "warning.yaml", "--save-baseline", path)
    assert analyze(transformer(layers=1), "--config", tmp_path / "error.yaml", "--baseline", path).code == 1
    model = tmp_path / "m.safetensors"
    model.write_bytes(model.read_bytes()[:-100])
    assert lens("analyze", model, "--save-baseline", path).code == 1
    assert lens("analyze", model, "--baseline", path).code == 2


@pytest.mark.parametrize("text", ["", "[]", '{"schema": 1}', '{"schema": 1, "findings": [{"rule": 3}]}', "[" * 5000])
def test_a_bad_baseline_is_named(analyze, tmp_path, text):
    (tmp_path / "accepted.json").write_text(text)
    run = analyze(transformer(layers=1), "--baseline", tmp_path / "accepted.json")
    assert run.code == 2 and "accepted.json" in run.stderr and "--save-baseline" in run.stderr


def test_a_baseline_does_not_accept_a_shard_that_yields_nothing(tmp_path):
    save_sharded(transformer(layers=2), tmp_path / "m", save_file)
    (tmp_path / "m" / "model.safetensors.index.json").unlink()
    (tmp_path / "m" / "model-00003-of-00003.safetensors").write_bytes(b"")
    assert lens("analyze", tmp_path / "m", "--save-baseline", tmp_path / "accepted.json").code == 1
    assert lens("analyze", tmp_path / "m", "--baseline", tmp_path / "accepted.json").code == 2


def test_manifest_and_selection(tmp_path):
    table, moment = noise(50, 40), {"state": {0: {"exp_avg": noise(50, 40, seed=1)}}}
    whole = {"embed.weight": table, "lm_head.weight": table, "logit_scale": noise(3), "optimizer": moment}
    torch.save(whole, tmp_path / "m.pth")
    assert lens("analyze", tmp_path / "m.pth", "--save-manifest", tmp_path / "m.manifest").code == 0

    def verify(state, *flags):
        torch.save(state, tmp_path / "m.pth")
        return lens("analyze", tmp_path / "m.pth", "--manifest", tmp_path / "m.manifest", *flags)

    assert verify(whole | {"optimizer": None}, "--skip-optimizer").code == 0
    headless = verify(whole | {"lm_head.weight": None}, "--exclude", "embed.*")
    assert headless.flagged("missing-tensor") == {"lm_head.weight"}
    assert verify(whole | {"logit_scale": torch.empty(3, device="meta")}).flagged("checksum-mismatch") == {
        "logit_scale"
    }

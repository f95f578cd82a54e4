"""The SHA-256s that lie beside local files are verified by default."""

import hashlib
import subprocess
from pathlib import Path

import pytest
from builders import folder_with, quiet
from huggingface_hub import hf_hub_download
from safetensors.torch import save, save_file
from support import flip_lowest_bit, lens, noise, overwrite, transformer

UP = "model.layers.1.mlp.up_proj.weight"
STATE = transformer(layers=2, width=32)
MODEL = "store/m/model.safetensors"
UPPER = "$(sha256sum < model.safetensors | cut -c-64 | tr a-f A-F)"

LISTS = {
    "sums": "cd store/m; sha256sum * > SHA256SUMS",
    "binary": "cd store/m; sha256sum -b ./* > sha256sums.txt",
    "tagged": "cd store/m; sha256sum --tag * > checksums.sha256",
    "openssl": "cd store/m; openssl dgst -sha256 model.safetensors > model.safetensors.sha256",
    "from-above": "sha256sum store/m/* > store/m/SHA256SUMS",
    "absolute": f'sha256sum "$PWD/{MODEL}" > {MODEL}.sha256',
    "at-the-root": "cd store; find . -name '*.safetensors' -exec sha256sum {} + > SHA256SUMS",
    "piped": f"sha256sum < {MODEL} > {MODEL}.sha256",
    "bare-by-stem": f"cd store/m; printf {UPPER} > model.sha256; touch model.png",
    "windows": f"cd store/m; printf '%s\\r\\n' {UPPER} | iconv -t UTF-16 > model.safetensors.sha256",
    "cr": "cd store/m; sha256sum model.safetensors model.safetensors | tr '\\n' '\\r' > SHA256SUMS",
    "bom": "cd store/m; (printf '\\357\\273\\277'; sha256sum model.safetensors | sed 's/$/\\r/') > SHA256SUMS",
}


def assert_guards(path, *targets, tensor=STATE[UP]):
    for target in targets:
        run = lens("analyze", target)
        assert run.code == 0 and run.checkpoint["coverage"]["bytes_checksummed"] > 0, run.stderr
    assert flip_lowest_bit(path, tensor)
    for target in targets:
        run = lens("analyze", target)
        assert run.code == 1 and "--no-hashes" in run.findings("checksum-mismatch")[0]["advice"]
        assert lens("analyze", target, "--no-hashes").code == lens("analyze", target, "--headers-only").code == 0


@pytest.mark.parametrize("kind", LISTS)
def test_lists_as_people_make_them(tmp_path, kind):
    folder = folder_with(tmp_path / "store/m", STATE)
    subprocess.run(LISTS[kind], shell=True, cwd=tmp_path, check=True)
    assert_guards(tmp_path / MODEL, folder, tmp_path / MODEL)


def test_a_real_download(tmp_path):
    path = Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", local_dir=tmp_path))
    assert lens("analyze", tmp_path).checkpoint["coverage"]["sha256_verified"] == [str(path)]
    last = path.read_bytes()[-4]
    overwrite(path, path.stat().st_size - 4, bytes([last ^ 1]))
    [finding] = lens("analyze", tmp_path).findings("checksum-mismatch")
    assert "model.safetensors.metadata" in finding["message"]


def test_a_hub_cache(tmp_path):
    data = save(STATE)
    blob = tmp_path / "blobs" / hashlib.sha256(data).hexdigest()
    link = tmp_path / "snapshots/abc/model.safetensors"
    for path in (blob, link):
        path.parent.mkdir(parents=True)
    blob.write_bytes(data)
    link.symlink_to(f"../../blobs/{blob.name}")
    assert_guards(blob, tmp_path, link)
    assert lens("diff", link, link).findings("checksum-mismatch")


def kohya(path, hashed=None, **metadata):
    state = {"lora_unet_a.lora_down.weight": noise(4, 64), "lora_unet_a.lora_up.weight": noise(64, 4, seed=1)}
    data = save(hashed or state)
    digest = hashlib.sha256(data[8 + int.from_bytes(data[:8], "little") :]).hexdigest()
    save_file(state, path, {"ss_network_module": "networks.lora", "sshs_model_hash": digest} | metadata)
    return path


def test_kohyas_hash(tmp_path):
    assert_guards(kohya(tmp_path / "a.safetensors"), tmp_path / "a.safetensors", tensor=noise(4, 64))
    assert quiet(lens("analyze", kohya(tmp_path / "b.safetensors", STATE, software='{"name": "ai-toolkit"}')))


def test_the_hashes_of_other_files_raise_no_alarm(tmp_path):
    folder = folder_with(tmp_path, STATE)
    (folder / "model.ckpt").write_bytes(b"another")
    (folder / "model.sha256").write_text("0" * 64)
    (folder / "SHA256SUMS").write_text(f"{'1' * 64}  unet/model.safetensors\n{'2' * 64}  absent.bin\n")
    run = lens("analyze", folder / "model.safetensors")
    assert quiet(run) and run.checkpoint["coverage"]["sha256_verified"] == []


def test_a_list_that_cannot_be_used_is_named(tmp_path):
    (folder_with(tmp_path, STATE) / "model.safetensors.sha256").write_text("<html>Not found</html>")
    run = lens("analyze", tmp_path)
    assert quiet(run) and "model.safetensors.sha256 proves nothing" in run.stderr
    assert lens("analyze", tmp_path, "--verify-sha256").code == 2

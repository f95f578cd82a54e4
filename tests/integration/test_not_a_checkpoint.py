"""Files that are not checkpoints: a failed download is a finding, and a foreign format is only named."""

import io
import lzma
import tarfile

import pytest
from safetensors.torch import save_file
from support import lens, save_sharded, transformer

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 440473133\n"
PAGE = b"\n<!doctype html><script>" + b"x;" * 5000 + b"</script><TITLE lang=en>\n  Virus scan\n warning</TITLE>"
DOWNLOADS = {
    "lfs": (LFS, "440473133"),
    "page": (PAGE, '"Virus scan warning"'),
    "marked page": (b"\xef\xbb\xbf" + PAGE, '"Virus scan warning"'),
    "xml": (b"<?xml version='1.0'?><Error><Code>AccessDenied</Code><Message>No</Message></Error>", "AccessDenied: No"),
    "json": (b'{"error": "Repository not found"}', "Repository not found"),
    "plain": (b"Entry not found", "Entry not found"),
    "zeros": (bytes(3_000_001), "zeros"),
}


@pytest.mark.parametrize("name", ["m.safetensors", "best.pth.tar", "model.safetensors.index.json", "0f" * 32])
@pytest.mark.parametrize("kind", DOWNLOADS)
def test_failed_download(tmp_path, name, kind):
    content, words = DOWNLOADS[kind]
    (tmp_path / name).write_bytes(content)
    run = lens("analyze", tmp_path / name)
    assert (run.code, [finding["rule"] for finding in run.alarms]) == (1, ["not-a-checkpoint"])
    assert words in run.alarms[0]["message"]


@pytest.mark.parametrize("victim", ["model-00002-of-00003.safetensors", "model.safetensors.index.json"])
@pytest.mark.parametrize(("content", "rule"), [(LFS, "not-a-checkpoint"), (b"", "empty-file")], ids=["lfs", "empty"])
def test_in_a_sharded_folder(tmp_path, victim, content, rule):
    save_sharded(transformer(layers=2), tmp_path, save_file)
    (tmp_path / victim).write_bytes(content)
    run = lens("analyze", tmp_path)
    assert [(finding["rule"], finding["file"]) for finding in run.alarms] == [(rule, str(tmp_path / victim))]


def test_error_text_is_quoted_without_secrets(tmp_path):
    (tmp_path / "m.bin").write_text("Invalid token hf_abcdefghijklmnop for https://example.org/m?sig=swordfish")
    run = lens("analyze", tmp_path / "m.bin")
    assert "Invalid token" in run.stdout and "abcdef" not in run.stdout and "swordfish" not in run.stdout


def test_file_that_only_begins_with_zeros(tmp_path):
    (tmp_path / "m.safetensors").write_bytes(bytes(100_000) + b"\1")
    assert [finding["rule"] for finding in lens("analyze", tmp_path / "m.safetensors").alarms] == ["malformed"]


def written_by(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def tar_of(member):
    def write(buffer):
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            archive.addfile(tarfile.TarInfo(member))

    return written_by(write)


# The TensorFlow and torch tar cases are only the first bytes of such files, built from their specifications.
FOREIGN = {
    "config.json": (b'{"hidden_size": 8}', "JSON"),
    "README.md": (b"# A model\n", "plain text"),
    "model.safetensors": (b"\x1c\0\0\0TFL3" + bytes(16), "TensorFlow Lite"),
    "saved_model.pb": (b"\x08\x01\x12\xa0\x9c\x01\x0a", "TensorFlow"),
    "variables.data-00000-of-00001": (b"\x00\x00\x80\x3f" * 9, "TensorFlow"),
    "old.pth": (tar_of("sys_info"), "torch.load"),
    "model.bin": (lzma.compress(b"weights"), "xz"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_other_things_are_named_and_not_called_corrupt(tmp_path, name):
    content, words = FOREIGN[name]
    (tmp_path / name).write_bytes(content)
    run = lens("analyze", tmp_path / name)
    assert run.code == 2 and words in run.stderr

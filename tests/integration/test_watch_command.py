"""lens watch, beside writers that are slow, that stop, and that delete what they wrote."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress

import boto3
import pytest
import torch
import torch.distributed.checkpoint as dcp
from builders import cut, folder_with, llama, moved, train
from safetensors.torch import load_file, save
from servers import free_port, minio_server, running
from support import LENS, flip_lowest_bit, lens, noise, transformer

UP = "model.layers.1.mlp.up_proj.weight"
STATE = transformer(layers=3, width=64)
NAN = STATE | {UP: STATE[UP] * torch.nan}


def as_bytes(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def at(step):
    return {"model": moved(STATE, step), "step": step}


class Watching:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def events(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]] if self.log.exists() else []

    def seen(self, count):
        deadline = time.monotonic() + 60
        while len(self.events()) < count and self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        return [(event["checkpoint"].rpartition("/")[2], event["status"]) for event in self.events()]

    def end(self, sent=None):
        if sent:
            self.process.send_signal(sent)
        self.stdout, self.stderr = self.process.communicate(timeout=60)
        return self.process.returncode


@pytest.fixture
def run(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


@pytest.fixture
def watch(tmp_path):
    @contextmanager
    def started(target, *flags, env=None):
        log = tmp_path / "events.jsonl"
        log.unlink(missing_ok=True)
        command = [LENS, "watch", target, "--events", log, "--interval", "0.05", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env) as process:
            try:
                yield Watching(process, log)
            finally:
                process.kill()

    return started


def once(watch, target, *flags):
    with watch(target, "--idle", "0", *flags) as watching:
        watching.code = watching.end()
    return watching


def test_one_line_and_one_event_for_each_save(run, watch):
    for step in (9, 10, 200):
        torch.save(at(step), run / f"step_{step}.pt")
    done = once(watch, run)
    assert done.code == 0 and [line.split()[0] for line in done.stdout.splitlines()] == ["PASS"] * 3
    first, second, _ = done.events()
    assert (first["step"], first["findings"], first["compared_with"]) == (9, [], None)
    before, after = (torch.cat([t.double().flatten() for t in at(step)["model"].values()]) for step in (9, 10))
    assert second["compared_with"] == first["checkpoint"]
    assert second["rel_l2"] == pytest.approx(float((after - before).norm() / before.norm()), rel=1e-6)
    summary = lens("watch", run, "--idle", "0").report["watch"]
    assert (summary["passed"], summary["last_passed"]) == (3, str(run / "step_200.pt"))


def test_a_real_trainers_files_one_by_one(tmp_path, run, watch):
    done = train(llama(), tmp_path / "done", steps=20)
    order = ["config.json", "generation_config.json", "model.safetensors", "training_args.bin", "optimizer.pt"]
    order += ["scheduler.pt", "rng_state.pth", "trainer_state.json"]
    with watch(run, "--seal") as watching:
        for count, name in enumerate(["checkpoint-10", "checkpoint-20"], 1):
            (run / name).mkdir()
            for file in order:
                data = (done / name / file).read_bytes()
                with open(run / name / file, "wb", buffering=0) as out:
                    for part in (data[: len(data) // 2], data[len(data) // 2 :]):
                        time.sleep(0.2)
                        out.write(part)
            assert watching.seen(count)[-1] == (name, "pass")
        time.sleep(0.5)
        assert watching.end(signal.SIGINT) == 0 and len(watching.events()) == 2
    for save_folder in run.iterdir():
        coverage = lens("analyze", save_folder).checkpoint["coverage"]
        assert coverage["seals_verified"] and coverage["bytes_checksummed"] >= coverage["bytes_read"]


@pytest.mark.parametrize("written", [0.02, 0.5, 0.9])
def test_a_writer_that_reserves_its_space(run, watch, written):
    data = save(STATE)
    with watch(run) as watching, open(run / "step_1.safetensors", "wb", buffering=0) as file:
        file.truncate(len(data))
        file.write(data[: int(written * len(data))])
        time.sleep(1.5)
        file.write(data[int(written * len(data)) :])
        assert watching.seen(1) == [("step_1.safetensors", "pass")]


def test_an_abandoned_save_is_reported_once_a_newer_one_is_whole(run, watch):
    torch.save(at(1), run / "step_1.pt")
    (run / "step_2.pt").write_bytes(as_bytes(at(2))[:50_000])
    with watch(run, "--keep-going") as watching:
        assert watching.seen(1) == [("step_1.pt", "pass")]
        torch.save(at(3), run / "step_3.pt")
        assert watching.seen(3)[1:] == [("step_2.pt", "fail"), ("step_3.pt", "pass")]
        assert watching.events()[2]["compared_with"].endswith("step_1.pt")
        assert watching.end(signal.SIGTERM) == 1 and "truncated" in watching.stderr


def test_saves_that_overlap(run, watch):
    data = as_bytes(at(1))
    with watch(run) as watching:
        with open(run / "step_1.pt", "wb", buffering=0) as file:
            file.write(data[:50_000])
            torch.save(at(2), run / "step_2.pt")
            time.sleep(1)
            file.write(data[50_000:])
        assert watching.seen(2) == [("step_1.pt", "pass"), ("step_2.pt", "pass")]


@pytest.mark.parametrize("left", ["nothing", "config", "no optimizer", "staged"])
def test_a_folder_that_was_abandoned_is_reported_at_the_end(run, watch, left):
    torch.save({"state": {0: {"exp_avg": noise(8, 8)}}}, folder_with(run / "checkpoint-1", STATE) / "optimizer.pt")
    last = run / ("tmp-checkpoint-2" if left == "staged" else "checkpoint-2")
    last.mkdir()
    if left == "config":
        (last / "config.json").write_text("{}")
    elif left != "nothing":
        folder_with(last, moved(STATE, 2))
    if left == "staged":
        cut(last / "model.safetensors")
    with watch(run, "--idle", "0.5") as watching:
        assert watching.end() == 1 and watching.seen(2) == [("checkpoint-1", "pass"), (last.name, "fail")]
        assert watching.events()[1]["findings"][0]["rule"] in ("unfinished-save", "truncated")


def test_a_save_whose_writer_cleaned_up_and_left_is_reported(run, watch):
    folder_with(run / "checkpoint-1", STATE)
    cut(folder_with(run / "checkpoint-2", STATE) / "model.safetensors")
    (run / "checkpoint-2/.lock").touch()
    with watch(run, "--idle", "2", "--keep-going") as watching:
        watching.seen(1)
        (run / "checkpoint-2/.lock").unlink()
        folder_with(run / "checkpoint-3", moved(STATE, 3))
        assert watching.end() == 1 and ("checkpoint-2", "fail") in watching.seen(3)


def test_a_temporary_file_counts_until_its_step_is_saved(run, watch):
    torch.save(at(1), run / "step_1.pt")
    (run / "step_2.pt.tmp").write_bytes(as_bytes(at(2))[:50_000])
    assert once(watch, run).seen(2) == [("step_1.pt", "pass"), ("step_2.pt.tmp", "fail")]
    torch.save(at(2), run / "step_2.pt")
    assert once(watch, run).code == 0


def test_a_folder_of_samples_is_no_save(run, watch):
    torch.save(at(1), run / "model_1.pt")
    (run / "step_1").mkdir()
    (run / "step_1/sample.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100))
    done = once(watch, run)
    assert done.code == 0 and done.seen(1) == [("model_1.pt", "pass")]


def test_fast_rotation_raises_no_alarm(run, watch):
    with watch(run, "--seal", "--idle", "3") as watching:
        for step in range(1, 81):
            folder_with(run / f"checkpoint-{step}", moved(STATE, step), {"step": step})
            for old in sorted((run / f"checkpoint-{step - 2}").glob("*")):
                time.sleep(step % 4 * 0.02)
                old.unlink()
            shutil.rmtree(run / f"checkpoint-{step - 2}", ignore_errors=True)
        assert watching.end() == 0, watching.stderr
        assert watching.seen(1)[-1] == ("checkpoint-80", "pass") and not any(e["findings"] for e in watching.events())


def test_a_save_is_compared_with_one_that_was_deleted(run, watch):
    with watch(run, "--seal") as watching:
        for step in range(1, 5):
            torch.save(at(step) if step < 4 else {"model": transformer(layers=3, width=64, seed=9)}, run / "new")
            (run / f"step_{step - 1}.pt").unlink(missing_ok=True)
            os.rename(run / "new", run / f"step_{step}.pt")
            watching.seen(step)
        assert watching.end() == 1 and [f["rule"] for f in watching.events()[3]["findings"]] == ["diverged"]
    assert os.listdir(run) == ["step_4.pt"]


@pytest.mark.parametrize("how", ["in place", "renamed", "linked"])
def test_last_ckpt_is_replaced(run, watch, how):
    with watch(run, "--seal") as watching:
        for step in range(1, 4):
            torch.save(at(step), run / f"step={step}.ckpt")
            watching.seen(2 * step - 1)
            new = run / ("last.ckpt" if how == "in place" else "new")
            new.symlink_to(f"step={step}.ckpt") if how == "linked" else torch.save(at(step), new)
            os.rename(new, run / "last.ckpt")
            assert watching.seen(2 * step)[-1] == ("last.ckpt", "pass")
        assert not any(event["findings"] for event in watching.events())
        torch.save({"model": NAN, "step": 4}, run / "new")
        os.rename(run / "new", run / "last.ckpt")
        assert watching.end() == 1 and watching.seen(7)[6:] == [("last.ckpt", "fail")]
    assert not (run / "last.ckpt.lens.manifest").exists()


def test_a_run_that_is_rolled_back_is_checked_again(run, watch):
    for step in range(1, 11):
        folder_with(run / f"checkpoint-{step}", moved(STATE, step))
    with watch(run) as watching:
        watching.seen(10)
        folder_with(run / "checkpoint-3", moved(STATE, 33))
        assert watching.seen(11)[10:] == [("checkpoint-3", "pass")] and not watching.events()[10]["compared_with"]
        folder_with(run / "checkpoint-4", NAN)
        assert watching.end() == 1 and watching.seen(12)[11:] == [("checkpoint-4", "fail")]


@pytest.mark.parametrize("name", ["step_1.safetensors", "resnet50_best.safetensors", "unet2_last.safetensors"])
def test_a_name_that_is_used_again_is_no_fault_and_damage_is(run, watch, name):
    with watch(run, "--seal") as watching:
        for count in (1, 2):
            (run / name).write_bytes(save(moved(STATE, count)))
            assert watching.seen(count) == [(name, "pass")] * count
        assert (run / f"{name}.lens.manifest").exists() == name.startswith("step")
        if name.startswith("step"):
            assert flip_lowest_bit(run / name, moved(STATE, 2)[UP])
            assert watching.end() == 1 and lens("analyze", run / name).flagged("checksum-mismatch") == {UP}


def test_asynchronous_dcp_saves(run, watch):
    class Slow(dcp.FileSystemWriter):
        def finish(self, *args, **keywords):
            time.sleep(1)
            super().finish(*args, **keywords)

    with watch(run) as watching:
        for step in (1, 2, 3):
            dcp.async_save(moved(STATE, step), storage_writer=Slow(run / f"step-{step}"), no_dist=True).result()
        assert watching.seen(3) == [(f"step-{step}", "pass") for step in (1, 2, 3)]


def test_a_new_file_does_not_clear_a_divergence(run, watch):
    folder_with(run / "checkpoint-1", STATE)
    folder_with(run / "checkpoint-2", transformer(layers=3, width=64, seed=9))
    with watch(run, "--keep-going", "--seal", "--idle", "2") as watching:
        watching.seen(2)
        (run / "checkpoint-2/README.md").write_text("notes")
        assert watching.end() == 1 and watching.seen(2) == [("checkpoint-1", "pass"), ("checkpoint-2", "fail")]
    assert not (run / "checkpoint-2/lens.manifest").exists()


def test_drifts_rules_and_the_users_apply(tmp_path, run, watch):
    for step in range(1, 14):
        state = moved(STATE, min(step, 12)) | ({UP: STATE[UP]} if step > 9 else {})
        torch.save(state, run / f"step_{step}.pt")
    done = once(watch, run)
    found = {event["step"]: [f["rule"] for f in event["findings"]] for event in done.events() if event["findings"]}
    assert done.code == 1 and found == {11: ["frozen-tensor"], 13: ["stalled-run"]}
    for rule, code, count in [("when: rel_l2 > 1e-9", 1, 2), ("match: {name: absent}, when: std > 1", 2, 1)]:
        (tmp_path / "rules.yaml").write_text(f"version: 1\nrules: {{mine: {{{rule}}}}}\n")
        done = once(watch, run, "--config", tmp_path / "rules.yaml")
        assert (done.code, len(done.events())) == (code, count), done.stderr


def test_on_fail_gets_the_path_without_a_shell(tmp_path, watch):
    (run := tmp_path / "a b;$(x)").mkdir()
    (program := tmp_path / "alert").write_text(f'#!/bin/sh\necho "$# $1" | tee -a {tmp_path}/told\n')
    program.chmod(0o755)
    for step, state in enumerate([STATE, NAN, moved(STATE, 1)]):
        torch.save(state, run / f"step_{step}.pt")
    done = once(watch, run, "--on-fail", program, "--keep-going")
    assert done.code == 1 and len(done.stdout.splitlines()) == 3
    assert (tmp_path / "told").read_text() == f"1 {run}/step_1.pt\n"
    assert "without arguments" in once(watch, run, "--on-fail", "echo hello").stderr


def test_a_signal_does_not_pass_a_save_that_was_not_checked(run, watch):
    torch.save(at(1), run / "step_1.pt")
    (run / "step_2.pt").write_bytes(as_bytes(at(2))[:50_000])
    with watch(run) as watching:
        watching.seen(1)
        assert watching.end(signal.SIGTERM) == -signal.SIGTERM and "step_2.pt has not been checked" in watching.stderr
        assert len(watching.events()) == 1


def test_it_waits_for_the_folder_and_passes_no_empty_one(tmp_path, run, watch):
    assert once(watch, run).code == once(watch, tmp_path / "absent").code == 2
    with watch(tmp_path / "later") as watching:
        time.sleep(0.3)
        folder_with(tmp_path / "later/checkpoints/checkpoint_0", STATE)
        assert watching.seen(1) == [("checkpoint_0", "pass")]


def test_events_never_go_into_another_file(run):
    torch.save(at(1), save := run / "step_1.pt")
    data = save.read_bytes()
    for path in (save, run / "config.json"):
        assert lens("watch", run, "--idle", "0", "--events", path).code == 2
    assert save.read_bytes() == data and os.listdir(run) == ["step_1.pt"]


class Relay:
    """A way to a port on loopback that can be cut."""

    def __init__(self, port):
        self.port, self.is_open, self.refused, self.links = port, True, 0, []
        self.server = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.server.getsockname()[1]}"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while client := self.server.accept()[0]:
                if not self.is_open:
                    self.refused += 1
                    client.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self.port))
                self.links += [client, far]
                for ends in ((client, far), (far, client)):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self.is_open:
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def test_last_ckpt_in_a_gcs_emulator(tmp_path, box, watch):
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--quiet", "--in-memory", "--host=127.0.0.1"]
    env = {name: str(value) for name, value in box.env.items()} | {"STORAGE_EMULATOR_HOST": f"127.0.0.1:{port}"}
    url = f"http://127.0.0.1:{port}/upload/storage/v1/b/runs/o?uploadType=media&name=run%2Flast.ckpt"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        running([*command, f"--port={port}", "--default-bucket=runs"], port, tmp_path),
        watch("gs://runs/run", "--keep-going", env=env) as watching,
    ):
        for count, state in enumerate([STATE, NAN], 1):
            data = as_bytes({"model": state, "step": count})
            direct.open(urllib.request.Request(url, data, {"Content-Type": "application/octet-stream"}))
            assert watching.seen(count)[-1] == ("last.ckpt", "pass" if state is STATE else "fail")


def test_a_run_on_minio(tmp_path, box, watch):
    done = train(llama(), tmp_path / "done", steps=40)
    assert lens("analyze", "-r", done, "--seal").code == 0
    model = done / "checkpoint-40/model.safetensors"
    assert flip_lowest_bit(model, load_file(model)[UP].clone())
    with minio_server(tmp_path) as url:
        client = boto3.Session("root", "s3cr3t/root", region_name="eu-west-3").client("s3", endpoint_url=url)
        client.create_bucket(Bucket="runs")
        relay = Relay(int(url.rpartition(":")[2]))
        box.enter_context(relay.server)
        keys = {"AWS_ACCESS_KEY_ID": "root", "AWS_SECRET_ACCESS_KEY": "s3cr3t/root", "AWS_REGION": "eu-west-3"}
        env = {name: str(value) for name, value in box.env.items()} | keys | {"AWS_ENDPOINT_URL": relay.url}

        def upload(step):
            for file in sorted((done / f"checkpoint-{step}").iterdir()):
                time.sleep(0.1)
                client.upload_file(str(file), "runs", f"a run/checkpoint-{step}/{file.name}")
                if step > 20:
                    client.delete_object(Bucket="runs", Key=f"a run/checkpoint-{step - 20}/{file.name}")

        with watch("s3://runs/a run", "--keep-going", env=env) as watching:
            for step in (10, 20):
                upload(step)
                assert watching.seen(step // 10)[-1] == (f"checkpoint-{step}", "pass")
            relay.is_open = False
            upload(30)
            while relay.refused < 8 and watching.process.poll() is None:
                time.sleep(0.05)
            relay.is_open = True
            assert watching.seen(3)[2:] == [("checkpoint-30", "pass")]
            upload(40)
            assert watching.seen(4)[3:] == [("checkpoint-40", "fail")]
            assert watching.end(signal.SIGTERM) == 1 and "trying again" in watching.stderr
        assert [bool(event["compared_with"]) for event in watching.events()] == [False, True, True, True]
        assert watching.events()[3]["findings"][0]["tensors"] == [UP]
        store = box.analyze("-r", "s3://runs/", **env)
        assert [checkpoint["status"] for checkpoint in store.report["checkpoints"]] == ["pass", "fail"]
        with watch("s3://runs/a run", "--fail-on", "never", env=env) as watching:
            watching.seen(1)
            relay.is_open = False
            assert watching.end() == 2

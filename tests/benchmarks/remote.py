"""Measures `lens` against a loopback server that adds 50 ms to every request and caps each connection at 50 MB/s."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

LENS = os.environ.get("LENS", "lens")
LATENCY = 0.05
BYTES_PER_SECOND = 50e6
STEP_BYTES = 512 << 10
SHARDS = 100
LEAST_SPEED_UP, MOST_MIB, MOST_ROUND_TRIPS = 8, 256, 15


class Distant(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        time.sleep(LATENCY)
        path = self.server.root / self.path.lstrip("/")
        size = path.stat().st_size if path.is_file() else 0
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, end = (int(wanted[1]), min(int(wanted[2]) + 1, size)) if wanted and size else (0, size)
        self.send_response(404 if not size else 206 if wanted else 200)
        self.send_header("Content-Length", str(end - first))
        if wanted and size:
            self.send_header("Content-Range", f"bytes {first}-{end - 1}/{size}")
        self.end_headers()
        if size:
            self.send_slowly(path, first, end)

    def send_slowly(self, path, first, end):
        start = time.perf_counter()
        with open(path, "rb") as file:
            for offset in range(first, end, STEP_BYTES):
                count = min(STEP_BYTES, end - offset)
                time.sleep(max(0, start + (offset + count - first) / BYTES_PER_SECOND - time.perf_counter()))
                self.connection.sendfile(file, offset, count)


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def make_inputs(folder):
    torch.manual_seed(0)
    state = {f"layers.{i}.weight": (torch.randn(4096, 4096) * 0.02).bfloat16() for i in range(30)}
    save_file(state, folder / "model.safetensors")
    torch.save(state, folder / "model.pth")
    dcp.save(state, checkpoint_id=folder / "dcp")
    (folder / "shards").mkdir()
    homes = {f"layers.{i}.weight": f"model-{i + 1:05}-of-{SHARDS:05}.safetensors" for i in range(SHARDS)}
    for name, file in homes.items():
        save_file({name: torch.randn(512, 512)}, folder / "shards" / file)
    (folder / "shards" / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def measure(*command):
    """Returns wall seconds, peak MiB and standard error."""
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        timed = ["/usr/bin/time", "-f%M", "-o", usage.name, *command]
        done = subprocess.run(timed, capture_output=True, text=True, check=True, env={"PATH": os.environ["PATH"]})
        return time.perf_counter() - start, int(usage.read()) / 1024, done.stderr.strip()


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch, Server(("127.0.0.1", 0), Distant) as server:
        server.root, url = Path(scratch), f"http://127.0.0.1:{server.server_port}"
        make_inputs(server.root)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        curl = measure("curl", "-fsS", "-o", "/dev/null", f"{url}/model.safetensors")[0]
        print(f"curl: {curl:.1f} s for 1 GB")
        passed = True
        for target in ("model.safetensors", "model.pth", "dcp/"):
            runs = [measure(LENS, "analyze", f"{url}/{target}") for _ in range(3)]
            speed_up, mib = curl / statistics.median(run[0] for run in runs), max(run[1] for run in runs)
            print(f"{target}: {speed_up:.1f} times curl's rate, {mib:.0f} MiB; {runs[0][2]}")
            passed &= speed_up >= LEAST_SPEED_UP and mib <= MOST_MIB
        runs = [measure(LENS, "analyze", "--headers-only", f"{url}/shards/") for _ in range(3)]
        round_trips = statistics.median(run[0] for run in runs) / LATENCY
        print(f"headers of {SHARDS} shards: {round_trips:.1f} round trips' time; {runs[0][2]}")
        server.shutdown()
    sys.exit(0 if passed and round_trips <= MOST_ROUND_TRIPS else 1)


if __name__ == "__main__":
    main()

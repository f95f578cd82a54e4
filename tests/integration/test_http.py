"""Checkpoints on web servers: nginx for what should work, and mocks for what goes wrong."""

import base64
import signal
import time
from dataclasses import replace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from servers import SECRET, Reply, assert_stopped, files_in, make_certificate, nginx, openssl, ranged
from support import assert_reads, noise, save_sharded

STATE = {f"layers.{i}.weight": noise(200, 256, seed=i) for i in range(3)}
LARGE = {"weight": noise(3000, 2048)}  # several ranges at once
FILE = "m.safetensors"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    save_file(STATE, folder / FILE)
    save_file(STATE, folder / "a b+ü=1.safetensors")
    save_file(LARGE, folder / "large.safetensors")
    torch.save(STATE, folder / "m.pth")
    save_sharded(STATE, folder / "sharded", save_file)
    dcp.save(STATE, checkpoint_id=folder / "dcp", no_dist=True)
    (folder / "empty.safetensors").touch()
    (folder / "short.safetensors").write_bytes((folder / FILE).read_bytes()[:-1000])
    return folder


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def site(root, tls, tmp_path_factory):
    with nginx(root, tmp_path_factory.mktemp("nginx"), tls[1]) as addresses:
        yield addresses


@pytest.fixture
def faulty(box, root):
    """Serves the files, with each right answer passed through `fault(request, reply)`."""
    files = files_in(root)
    return lambda fault=lambda _, reply: reply: box.serve(lambda request: fault(request, files(request)))


@pytest.mark.parametrize("path", [FILE, "m.pth", "a b+ü=1.safetensors", "sharded", "sharded/", "dcp", "dcp/"])
def test_nginx(box, site, path):
    run = box.analyze(f"{site[0]}/{path}?signature={SECRET}")
    assert_reads(run, STATE)
    assert run.code == 0 and "ignores ranges" not in run.stderr and "fetched" in run.stderr


@pytest.mark.parametrize(("path", "rule"), [("empty.safetensors", "empty-file"), ("short.safetensors", "truncated")])
def test_real_damage_is_still_found(box, site, path, rule):
    run = box.analyze(f"{site[0]}/{path}")
    assert run.code == 1 and run.findings(rule)


@pytest.mark.parametrize("path", ["absent.safetensors", "absent/"])
def test_no_such_target(box, site, path):
    assert_stopped(box.analyze(f"{site[0]}/{path}"), 2, "absent")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_private_authority(box, site, tls, variable):
    assert_reads(box.analyze(f"{site[1]}/large.safetensors", **{variable: tls[0]}), LARGE)


def test_folder_of_authorities(box, site, tls):
    (box.home / "ca.pem").write_bytes(tls[0].read_bytes())
    openssl("rehash", ".", folder=box.home)
    assert_reads(box.analyze(f"{site[1]}/{FILE}", SSL_CERT_DIR=box.home), STATE)


def test_tls_is_verified(box, site, tls, tmp_path):
    assert_stopped(box.analyze(f"{site[1]}/{FILE}"), 2, "not trusted")
    assert_stopped(box.analyze(f"{site[1]}/{FILE}", SSL_CERT_FILE=make_certificate(tmp_path)[0]), 2, "not trusted")
    by_name = site[1].replace("127.0.0.1", "localhost")
    assert_stopped(box.analyze(f"{by_name}/{FILE}", SSL_CERT_FILE=tls[0]), 2, "another name")
    assert_stopped(box.analyze(f"{site[1]}/{FILE}", SSL_CERT_FILE=tmp_path / "absent.pem"), 2, "absent.pem")


def test_redirects_may_add_tls_but_not_drop_it(box, site, tls):
    assert_reads(box.analyze(f"{site[0]}/secure/sharded", SSL_CERT_FILE=tls[0]), STATE)
    assert_stopped(box.analyze(f"{site[1]}/plain/{FILE}?k={SECRET}", SSL_CERT_FILE=tls[0]), 2, "without TLS")


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxy(box, faulty, variable):
    origin, proxy = faulty(), faulty()
    env = {variable: f"http://user:{SECRET}@{proxy.host}"}
    assert_reads(box.analyze(f"{origin.url}/{FILE}", **env), STATE)
    assert not origin.requests and all("Proxy-Authorization" in r.headers for r in proxy.requests)
    proxy.requests.clear()
    assert_reads(box.analyze(f"{origin.url}/{FILE}", **env, NO_PROXY="127.0.0.1"), STATE)
    assert not proxy.requests


@pytest.mark.parametrize(
    ("scheme", "status", "code"), [("http", 407, 4), ("https", 407, 4), ("https", 403, 2), ("https", None, 2)]
)
def test_a_proxy_that_refuses_is_named(box, scheme, status, code):
    proxy = box.serve(lambda _: Reply(status)).host if status else box.unused_host()
    env = {f"{scheme}_proxy": f"http://user:{SECRET}@{proxy}"}
    assert_stopped(box.analyze(f"{scheme}://{box.unused_host()}/{FILE}", **env), code, "proxy")


def test_cut_bodies_resume_without_fetching_a_byte_twice(box, faulty, root):
    server = faulty(lambda _, reply: replace(reply, cut=60_001))
    assert_reads(box.analyze(f"{server.url}/{FILE}"), STATE)
    assert server.sent == (root / FILE).stat().st_size


@pytest.mark.parametrize(
    "refusal", [Reply(503, {"Retry-After": 1}), Reply(429, {"RateLimit": '"resolvers"; r=0; t=1'})]
)
def test_a_requested_pause_is_kept(box, faulty, refusal):
    ready = []

    def fault(_, reply):
        ready.append(time.monotonic() + 0.99)
        return reply if time.monotonic() >= ready[0] else refusal

    assert_reads(box.analyze(f"{faulty(fault).url}/{FILE}", LENS_HTTP_RETRIES=1), STATE)


def test_an_endless_pause_is_not_waited_for(box):
    assert_stopped(box.analyze(f"{box.serve(lambda _: Reply(429, {'Retry-After': 9000})).url}/{FILE}"), 2, "9000 s")


def test_stall(box, faulty):
    once = faulty(lambda request, reply: replace(reply, cut=10, stall=True) if request.number == 1 else reply)
    assert_reads(box.analyze(f"{once.url}/{FILE}", LENS_HTTP_TIMEOUT=1), STATE)
    silent = box.serve(lambda _: Reply(0, raw=b"", stall=True))
    assert_stopped(box.analyze(f"{silent.url}/{FILE}", LENS_HTTP_TIMEOUT=1, LENS_HTTP_RETRIES=0), 2, "stalled")
    assert_stopped(box.analyze(f"{silent.url}/{FILE}", LENS_HTTP_TIMEOUT="soon"), 2, "LENS_HTTP_TIMEOUT")


@pytest.mark.parametrize("reply", [Reply(503, {"Retry-After": 300}), Reply(0, raw=b"", stall=True)])
def test_ctrl_c_ends_a_wait(box, faulty, reply):
    server = faulty(lambda request, right: reply if request.number > 1 else right)
    with box.start(f"{server.url}/{FILE}", LENS_HTTP_TIMEOUT=300) as process:
        try:
            while len(server.requests) < 2 and process.poll() is None:
                time.sleep(0.01)
            time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            stdout, _ = process.communicate(timeout=20)
        finally:
            process.kill()
    assert process.returncode in (130, -signal.SIGINT) and '"pass"' not in stdout


@pytest.mark.parametrize("uses", [1, 3, 1000])
def test_signed_addresses_are_reused_and_renewed_and_get_no_password(box, faulty, uses):
    left = {}

    def check(request, reply):
        left[request.query["signature"]] -= 1
        return reply if left[request.query["signature"]] >= 0 else Reply(403, body=request.target.encode())

    def sign(request):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(f"me:@{SECRET}".encode()).decode():
            return Reply(401)
        left[f"{SECRET}{request.number}"] = uses
        return Reply(302, {"Location": f"{storage.url}{request.path}?signature={SECRET}{request.number}"})

    storage, front = faulty(lambda request, reply: replace(check(request, reply), cut=70_000)), box.serve(sign)
    address = f"http://me:%40{SECRET}@{front.host}/{FILE}"
    assert_reads(box.analyze(address, LENS_HTTP_RETRIES=4), STATE)
    assert not any("Authorization" in request.headers for request in storage.requests)
    assert uses < 1000 or len([request for request in front.requests if request.path.endswith(FILE)]) <= 2
    assert_stopped(box.analyze(address, "--anon"), 4, "401")


CHANGES = {
    "etag": lambda reply: replace(reply, headers=reply.headers | {"ETag": '"v2"'}),
    "size": lambda reply: replace(reply, headers={"Content-Range": reply.headers["Content-Range"] + "0"}),
    "precondition": lambda _: Reply(412),
    "deleted": lambda _: Reply(404),
    "gone": lambda _: Reply(410),
    "login page": lambda _: Reply(200, body=b"<html>Log in</html>"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes(box, faulty, change):
    server = faulty(lambda request, reply: CHANGES[change](reply) if request.number > 1 else reply)
    assert_stopped(box.analyze(f"{server.url}/{FILE}"), 2, "changed on the server")


@pytest.mark.parametrize("honoured", [0, 1, 2])
def test_a_server_that_ignores_ranges(box, root, honoured):
    data = (root / "large.safetensors").read_bytes()
    asked = []

    def answer(request):
        if request.path != "/large.safetensors":
            return Reply(404)
        asked.append(request)
        return ranged(request, data) if len(asked) <= honoured else Reply(200, body=data)

    server = box.serve(answer)
    run = box.analyze(f"{server.url}/large.safetensors")
    assert_reads(run, LARGE)
    assert run.stderr.count("ignores ranges") == 1
    assert int(run.stderr.split("fetched ")[1].split()[0]) < 1.6 * len(data)
    assert honoured or len(asked) == 1


def test_a_download_needs_a_folder(box, root):
    server = box.serve(lambda _: Reply(200, body=(root / FILE).read_bytes()))
    assert_stopped(box.analyze(f"{server.url}/{FILE}", TMPDIR=box.home / "absent"), 2, "TMPDIR")


@pytest.mark.parametrize("first_length", [0, 100, 100_000])
def test_a_cut_in_an_answer_without_a_length_is_not_truncation(box, root, first_length):
    data = (root / FILE).read_bytes()
    server = box.serve(
        lambda r: Reply(200, {"Content-Length": None}, data, first_length if r.number == 1 else len(data))
    )
    assert_reads(box.analyze(f"{server.url}/{FILE}"), STATE)


ODD_RANGES = {
    "capped": lambda r, data: ranged(r, data, wanted=(r.range[0], min(r.range[1], r.range[0] + 9_999))),
    "widened": lambda r, data: ranged(r, data, wanted=(r.range[0] // 50_000 * 50_000, r.range[1] + 777)),
    "mislabelled": lambda r, data: ranged(r, data, {"Content-Encoding": "aws-chunked"}),
    "weak etag": lambda r, data: Reply(412) if r.headers["If-Match"] else ranged(r, data, {"ETag": 'W/"1"'}),
}
WRONG_RANGES = {
    "shifted": lambda r, data: ranged(r, data, wanted=(r.range[0] + 4, r.range[1])),
    "always the start": lambda r, data: ranged(r, data, wanted=(0, 65_535)),
    "whole body": lambda r, data: replace(ranged(r, data), body=data),
    "status 200": lambda r, data: replace(ranged(r, data), status=200),
    "no content-range": lambda r, data: replace(ranged(r, data), headers={}),
    "compressed": lambda r, data: ranged(r, data, {"Content-Encoding": "gzip"}),
    "no content": lambda r, data: Reply(204),
    "unsatisfiable": lambda r, data: Reply(416, {"Content-Range": f"bytes */{len(data)}"}),
    "circle": lambda r, data: Reply(302, {"Location": r.target}),
}


@pytest.mark.parametrize("kind", ODD_RANGES)
def test_odd_ranges_are_read(box, root, kind):
    data = (root / FILE).read_bytes()
    assert_reads(box.analyze(f"{box.serve(lambda request: ODD_RANGES[kind](request, data)).url}/{FILE}"), STATE)


@pytest.mark.parametrize("kind", WRONG_RANGES)
def test_wrong_ranges_are_refused(box, root, kind):
    data = (root / FILE).read_bytes()
    server = box.serve(lambda request: WRONG_RANGES[kind](request, data))
    assert_stopped(box.analyze(f"http://me:{SECRET}@{server.host}/{FILE}?k={SECRET}", LENS_HTTP_RETRIES=0), 2, FILE)


@pytest.mark.parametrize("states_size", [True, False])
def test_a_server_that_refuses_ranges_past_the_end(box, tmp_path, states_size):
    state = {"weight": noise(8, 8)}
    save_file(state, tmp_path / FILE)
    data = (tmp_path / FILE).read_bytes()
    refusal = Reply(416, {"Content-Range": f"bytes */{len(data)}"} if states_size else {})
    server = box.serve(lambda request: ranged(request, data) if request.range[1] < len(data) else refusal)
    assert_reads(box.analyze(f"{server.url}/{FILE}"), state)


@pytest.mark.parametrize(
    "reply",
    [Reply(200), Reply(416), Reply(416, {"Content-Range": "bytes */0"}), Reply(206, {"Content-Range": "bytes 0--1/0"})],
)
def test_every_way_to_serve_an_empty_file(box, reply):
    assert box.analyze(f"{box.serve(lambda _: reply).url}/{FILE}").findings("empty-file")


@pytest.mark.parametrize("form", ["http://me:{s}@{h}/m?k={s}", "http://me:{s}/x@{h}/m", "http://{h}:x/m?k={s}#{s}"])
def test_secrets_stay_out_of_errors(box, form):
    assert_stopped(box.analyze(form.format(s=SECRET, h=box.unused_host()), LENS_HTTP_RETRIES=0), 2)


def test_secrets_stay_out_of_findings(box, faulty):
    server = faulty(lambda request, reply: Reply(404) if "00002" in request.path else reply)
    run = box.analyze(f"http://me:{SECRET}@{server.host}/sharded/?k={SECRET}")
    assert run.findings("missing-shard") and all(request.query == {"k": SECRET} for request in server.requests)


PAGE = b"<!DOCTYPE html>\n<html><title>Sign in</title></html>"
HTML = {"Content-Type": "text/html; charset=utf-8"}
PAGES = {
    "plain": lambda _: Reply(200, body=PAGE),
    "labelled": lambda _: Reply(200, HTML, b"Please sign in."),
    "long": lambda _: Reply(200, body=b"\xef\xbb\xbf\n" + PAGE * 2000),
    "by range": lambda request: ranged(request, PAGE, HTML),
    "empty": lambda _: Reply(200, HTML),
    "UTF-16": lambda _: Reply(200, HTML, PAGE.decode().strip().encode("utf-16")),
    "XHTML": lambda request: ranged(request, PAGE, {"Content-Type": "application/xhtml+xml"}),
}


@pytest.mark.parametrize("kind", PAGES)
@pytest.mark.parametrize(("path", "hidden"), [(FILE, ""), ("sharded/", ""), ("sharded/", "00002"), ("dcp/", "distcp")])
def test_a_sign_in_page_is_not_damage(box, faulty, kind, path, hidden):
    server = faulty(lambda request, reply: PAGES[kind](request) if hidden in request.path else reply)
    assert_stopped(box.analyze(f"{server.url}/{path}"), 2, "web page")


def test_what_only_resembles_a_sign_in_page(box, faulty, root):
    assert box.analyze(f"{box.serve(lambda r: ranged(r, PAGE)).url}/{FILE}").findings("not-a-checkpoint")
    mislabelled = faulty(lambda _, reply: replace(reply, headers=reply.headers | HTML))
    assert_reads(box.analyze(f"{mislabelled.url}/sharded/"), STATE)
    tokenizer = {"tokenizer_config.json": b"{}", "vocab.txt": b"<pad>\n<html>\n", "chat_template.jinja": b"<s>{{ a }}"}
    files = {file.name: file.read_bytes() for file in (root / "sharded").iterdir()} | tokenizer
    whole = box.serve(lambda r: Reply(200, body=files[r.path[1:]]) if r.path[1:] in files else Reply(404))
    assert box.analyze(f"{whole.url}/").code == 0


@pytest.mark.parametrize("has_length", [True, False])
def test_a_range_with_status_200_and_no_size_is_not_a_short_file(box, root, has_length):
    def answer(request):
        body = (root / FILE).read_bytes()[request.range[0] : request.range[1] + 1]
        return Reply(200, body=body) if has_length else Reply(200, {"Content-Length": None}, body, len(body))

    assert_stopped(box.analyze(f"{box.serve(answer).url}/{FILE}"), 2, "status 200")


@pytest.mark.parametrize("size", [100, 65_534, 65_535, 65_536, 65_537])
def test_a_short_file_from_a_server_that_ignores_ranges_is_still_damage(box, root, size):
    server = box.serve(lambda _: Reply(200, body=(root / FILE).read_bytes()[:size]))
    assert box.analyze(f"{server.url}/{FILE}").code == 1


@pytest.mark.parametrize("closes", [True, False])
def test_three_bytes_at_a_time_do_not_renew_the_retries(box, root, closes):
    data = (root / FILE).read_bytes()
    server = box.serve(
        lambda r: replace(ranged(r, data), cut=3) if closes else ranged(r, data, wanted=(r.range[0], r.range[0] + 2))
    )
    assert_stopped(box.analyze(f"{server.url}/{FILE}"), 2, "says nothing about the checkpoint")
    assert len(server.requests) == 3


@pytest.mark.parametrize("form", ["/a/b/../../{}", "../{}", "{url}/a/../{}", "//{host}/./{}"])
def test_dots_in_a_location_are_resolved_and_its_query_is_kept(box, faulty, form):
    target = f"{FILE}?signature={SECRET}%2b%2F+~/../="
    server = faulty(lambda request, reply: reply if request.target == f"/{target}" else moved)
    moved = Reply(302, {"Location": form.format(target, url=server.url, host=server.host)})
    assert_reads(box.analyze(f"{server.url}/old/{FILE}"), STATE)


@pytest.mark.parametrize("form", ["http://me:123/{s}@{h}/m", "http://me:1?{s}@{h}/m", "http:///m?k={s}"])
def test_a_password_is_not_taken_for_a_port(box, form):
    proxy = box.serve(lambda _: Reply(404))
    assert_stopped(box.analyze(form.format(s=SECRET, h=box.unused_host()), http_proxy=proxy.url), 2, "host")
    assert not proxy.requests

"""The stores' own clients, in a process that can reach only loopback. Each line of its input is one call."""

import hashlib
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache


@cache
def botocore_loader():
    import botocore.loaders

    return botocore.loaders.create_loader()


def s3():
    import botocore.session

    session = botocore.session.Session()
    session.register_component("data_loader", botocore_loader())  # Reading the models takes most of a call's time.
    return session.create_client("s3")


def digest(data):
    return hashlib.sha256(data).hexdigest()


def botocore_read(key):
    return digest(s3().get_object(Bucket="runs", Key=key)["Body"].read())


def botocore_list(prefix):
    pages = s3().get_paginator("list_objects_v2").paginate(Bucket="runs", Prefix=prefix, Delimiter="/")
    return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def botocore_retried_codes():
    from botocore.retries import standard

    transient, throttled = standard.TransientRetryableChecker, standard.ThrottledRetryableChecker
    return sorted({*transient._TRANSIENT_ERROR_CODES, *throttled._THROTTLED_ERROR_CODES})


def file_system(address, versions):
    if address.startswith("s3"):
        import s3fs

        return s3fs.S3FileSystem(version_aware=versions, skip_instance_cache=True)
    import gcsfs.core

    options = {"token": "anon", "project": "none", "endpoint_url": os.environ["API_ENDPOINT_OVERRIDE"]}
    return gcsfs.core.GCSFileSystem(**options, version_aware=versions, skip_instance_cache=True)


def fsspec_read(address, versions=True):
    with file_system(address, versions).open(address, cache_type="none") as file:
        return digest(file.read())


def fsspec_list(address):
    return file_system(address, False).ls(address, detail=False)


def google_token(token_uri):
    import google.auth
    from google.auth.transport.requests import Request

    # It would ask Google's own endpoint for a user, whatever the file says.
    credentials = google.auth.default()[0].with_token_uri(token_uri)
    credentials.refresh(Request())
    return credentials.token


def keep_to_loopback(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        host = args[1][0] if event == "socket.connect" else args[0]
        if host != "127.0.0.1":
            sys.stderr.write(f"a client tried to reach {host}\n")
            os._exit(1)


def serve():
    sys.addaudithook(keep_to_loopback)
    time.sleep = lambda _: None  # between retries
    for line in sys.stdin:
        name, args, env = json.loads(line)
        os.environ.clear()
        os.environ.update(env)
        try:
            outcome = {"value": globals()[name](*args)}
        except Exception as error:
            outcome = {"error": type(error).__name__, "message": str(error)}
        print(json.dumps(outcome), flush=True)


@contextmanager
def started(env):
    """Yields `call(env, function, *args)`, which gives {"value": ...} or {"error": the exception's name}."""

    def as_text(variables):
        return {name: str(value) for name, value in variables.items()}

    def call(variables, function, *args):
        print(json.dumps([function.__name__, args, as_text(variables)]), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], env=as_text(env) | {"PYTHONUTF8": "1"}, **pipes) as process:
        try:
            yield call
        finally:
            process.kill()


if __name__ == "__main__":
    serve()

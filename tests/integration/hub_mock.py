"""A mock that resolves, signs and lists as the Hugging Face Hub does."""

import hashlib
import json
import re
from collections import Counter
from urllib.parse import quote, unquote, urlsplit

from safetensors.torch import save
from servers import SECRET, Reply, as_json, ranged
from support import noise

OLD, NEW = ({f"layers.{i}.weight": noise(100, 256, seed=first + i) for i in range(3)} for first in (0, 10))
TOKEN = f"hf_{SECRET}"
ADDRESS = "hf://acme/tiny"


def sharded(state, folder=""):
    shards = {name: f"model-{i + 1:05}-of-00003.safetensors" for i, name in enumerate(state)}
    files = {shard: save({name: state[name]}) for name, shard in shards.items()}
    files["model.safetensors.index.json"] = json.dumps({"weight_map": shards}).encode()
    return {folder + name: data for name, data in files.items()}


def blob_id(data, algorithm="sha1"):
    return hashlib.new(algorithm, b"blob %d\0" % len(data) + data).hexdigest()


def linked(data):
    return {"X-Linked-Size": len(data), "X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"'}


class Hub:
    """One repository. Its weights lie in another server's storage, and small files behind a relative redirect."""

    def __init__(self, box):
        self.commits = {"c1": sharded(OLD), "c2": sharded(NEW) | sharded(OLD, "step 1/ü/")}
        self.refs = {"main": "c1", "refs/pr/1": "c2", "v2": "c2"}
        self.repository, self.base, self.token = "acme/tiny", "", None
        self.lists, self.serves_itself, self.link_origin = True, False, None
        self.uses_per_signature, self.uses, self.resolves = 1000, Counter(), Counter()
        self.after_resolve = lambda: None
        self.server, self.storage = box.serve(self.answer), box.serve(self.download)
        box.env["HF_ENDPOINT"] = self.server.url

    def answer(self, request):
        path = urlsplit(request.target).path
        if cached := re.fullmatch(rf"{self.base}/api/resolve-cache/(\w+)/(.+)", path):
            return self.check_token(request) or ranged(request, self.commits[cached[1]][unquote(cached[2])])
        parts = re.fullmatch(rf"{self.base}(?:/api(?:/models)?)?/(.+?)/(resolve|tree)/([^/]+)/?(.*)", path)
        if not parts or parts[1] != self.repository:
            return Reply(404 if request.headers["Authorization"] else 401, {"X-Error-Code": "RepoNotFound"})
        commit = self.refs.get(unquote(parts[3]), parts[3])
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        action = self.tree if parts[2] == "tree" else self.resolve
        return self.check_token(request) or action(request, commit, unquote(parts[4]))

    def check_token(self, request):
        sent = request.headers["Authorization"]
        if self.token and sent != f"Bearer {self.token}":
            return Reply(403 if sent else 401, {"X-Error-Code": "GatedRepo", "X-Error-Message": f"not for {sent}"})
        return None

    def resolve(self, request, commit, name):
        self.resolves[name] += 1
        self.after_resolve()
        data, facts = self.commits[commit].get(name), {"X-Repo-Commit": commit}
        if data is None:
            return Reply(404, facts | {"X-Error-Code": "EntryNotFound"})
        if self.serves_itself:
            return ranged(request, data, facts | {"ETag": f'"{blob_id(data)}"'})
        escaped = quote(name)
        if name.endswith(".json"):
            location = f"{self.base}/api/resolve-cache/{commit}/{escaped}"
            return Reply(307, facts | {"Location": location, "X-Linked-Etag": f'"{blob_id(data)}"'})
        location = f"{self.storage.url}/{commit}/{escaped}?signature={SECRET}%2B{request.number}"
        return Reply(302, facts | {"Location": location} | linked(data))

    def download(self, request):
        self.uses[request.target] += 1
        if self.uses[request.target] > self.uses_per_signature or not request.query["signature"].startswith(
            f"{SECRET}+"
        ):
            return Reply(403, body=request.target.encode())
        _, commit, name = request.path.split("/", 2)
        return ranged(request, self.commits[commit][name])

    def tree(self, request, commit, folder):
        prefix = folder + "/" if folder else ""
        names = sorted(
            {name.removeprefix(prefix).split("/")[0] for name in self.commits[commit] if name.startswith(prefix)}
        )
        if not self.lists or not names:
            return Reply(404, {"X-Error-Code": "EntryNotFound"} if self.lists else {})
        start = int(request.query.get("cursor", 0))
        link = f'<{self.link_origin or self.server.url}{urlsplit(request.target).path}?cursor={start + 2}>; rel="next"'
        page = [prefix + name for name in names[start : start + 2]]
        kinds = {path: "file" if path in self.commits[commit] else "directory" for path in page}
        entries = [{"path": path, "type": kind, "size": 0, "oid": "0"} for path, kind in kinds.items()]
        return as_json(entries, headers={"Link": link if start + 2 < len(names) else None})

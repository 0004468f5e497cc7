"""As much of the Hub's HTTP API as pushing and downloading use. Its repositories are dictionaries."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_stand_in"


def digest(content):
    return hashlib.sha1(content).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files, self.private = {}, {}
        self.gated, self.unavailable_files = set(), set()

    def revision(self, name):
        return digest(b"".join(self.files[name].values()))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(content)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/validate-yaml":
            return self.answer({})
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer({"error": "Invalid credentials"}, 401)

        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            status = 409 if name in hub.files else 200
            hub.files.setdefault(name, {})
            hub.private.setdefault(name, bool(asked.get("private") or asked.get("visibility") == "private"))
            return self.answer({"url": f"{hub.address}/{name}"}, status)

        name, action = re.match(r"/api/models/(.+?/.+?)/(\w+)", self.path).groups()
        if action == "preupload":
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer({"files": [{"path": each["path"], **plain} for each in json.loads(body)["files"]]})

        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                hub.files[name][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del hub.files[name][line["value"]["path"]]
        revision = hub.revision(name)
        return self.answer({"commitUrl": f"{hub.address}/{name}/commit/{revision}", "commitOid": revision})

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        name, action, rest = re.match(r"(?:/api/models)?/([^/]+/[^/]+)/?(\w*)(?:/[^/]+/?(.*))?", path).groups()
        if name not in hub.files:
            return self.answer({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")

        files, revision = hub.files[name], hub.revision(name)
        if action in ("", "revision"):
            siblings = [{"rfilename": file_name} for file_name in files]
            return self.answer({"id": name, "sha": revision, "private": hub.private[name], "siblings": siblings})
        if action == "tree" and not rest:
            listed = [{"path": each, "size": len(files[each]), "oid": digest(files[each])} for each in files]
            return self.answer([each | {"type": "file"} for each in listed])
        if action == "resolve" and name in hub.gated:
            return self.answer({"error": "Access is restricted"}, 403, X_Error_Code="GatedRepo")
        if action == "resolve" and (name, rest) in hub.unavailable_files:
            return self.answer({"error": "Storage failure"}, 400)
        if action == "resolve" and rest in files:
            return self.answer(files[rest], ETag=f'"{digest(files[rest])}"', X_Repo_Commit=revision)
        return self.answer({"error": "Entry not found"}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=revision)

    do_HEAD = do_GET

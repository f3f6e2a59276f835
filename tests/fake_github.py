"""GitHub's REST API on loopback, with the limits that the real one enforces."""

import hashlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit


class FakeGitHub:
    def __init__(self):
        self.pulls, self.comments, self.releases, self.assets, self.tags = [], [], [], [], []
        self.environments = {}
        """The protection rules of each."""
        self.refusals = []
        """(status, headers) to answer the next requests with."""
        self.broken_uploads = []
        """For the next uploads: None to accept, or a status. A 502 leaves an empty asset."""
        self._ids = itertools.count(1000)
        fake = self

        class Handler(BaseHTTPRequestHandler):
            def handle_request(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, data, headers = fake._answer(self, body)
                content = b"" if data is None else json.dumps(data).encode()
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(content)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PATCH = do_DELETE = handle_request

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"GITHUB_API_URL": self.url, "GITHUB_REPOSITORY": "o/r", "GITHUB_TOKEN": "token"}
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request, body):
        if request.headers["Authorization"] != "Bearer token":
            return 401, {}, {}
        if self.refusals:
            status, headers = self.refusals.pop(0)
            return status, {"message": "refused"}, headers
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        path = url.path.removeprefix("/repos/o/r")
        route, number = (
            f"{request.command} {re.sub(r'/[0-9]+', '/N', path)}",
            re.search(r"/(\d+)", path),
        )
        lists = {
            "GET /pulls": [p for p in self.pulls if p["head"]["label"] == query.get("head")],
            "GET /issues/N/comments": self.comments,
            "GET /releases": self.releases,
            "GET /releases/N/assets": self.assets,
        }
        if route in lists:
            return self._page(lists[route], url.path, query)
        if route.startswith("GET /git/ref/tags/"):
            tag = {"object": {"type": "tag", "sha": "abc"}}
            return (200 if path.removeprefix("/git/ref/tags/") in self.tags else 404), tag, {}
        if route.startswith("GET /environments/"):
            rules = self.environments.get(unquote(path.removeprefix("/environments/")))
            return (404 if rules is None else 200), {"protection_rules": rules}, {}
        if route == "GET /git/tags/abc":
            return 200, {"object": {"type": "commit", "sha": self._tagged}}, {}
        if route == "POST /uploads/N":
            return (*self._upload(query["name"], body, request.headers), {})
        return (*self._change(route, number and int(number[1]), json.loads(body or "{}")), {})

    def _page(self, items, path, query):
        size, page = min(100, int(query.get("per_page", 30))), int(query.get("page", 1))
        link = f'<{self.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        return (
            200,
            items[size * (page - 1) : size * page],
            {"Link": link} if len(items) > size * page else {},
        )

    def _change(self, route, number, data):
        if "comments" in route and len(data["body"]) > 65_536:
            return 422, {"message": "body is too long"}
        if route == "POST /issues/N/comments":
            self.comments.append({"id": next(self._ids), "user": {"type": "Bot"}, **data})
            return 201, self.comments[-1]
        if route == "POST /git/tags":
            self._tagged = data["object"]
            return 201, {"sha": "abc"}
        if route == "POST /git/refs":
            self.tags.append(data["ref"].removeprefix("refs/tags/"))
            return 201, {}
        if route == "POST /releases":
            upload = f"{self.url}/uploads/1{{?name,label}}"
            self.releases.append(
                {"id": next(self._ids), "upload_url": upload, "html_url": "url", **data}
            )
            return 201, self.releases[-1]
        if route == "DELETE /releases/assets/N":
            self.assets[:] = [each for each in self.assets if each["id"] != number]
            return 204, None
        (found,) = (each for each in self.comments + self.releases if each["id"] == number)
        found.update(data)
        return 200, found

    def _upload(self, name, body, headers):
        immutable = not self.releases[-1]["draft"]
        if immutable or not headers["Content-Type"] or any(a["name"] == name for a in self.assets):
            return 422, {}
        status = self.broken_uploads.pop(0) if self.broken_uploads else None
        asset = {"id": next(self._ids), "name": name, "state": "starter" if status else "uploaded"}
        if status in (None, 502):
            self.assets.append(asset | {"digest": f"sha256:{hashlib.sha256(body).hexdigest()}"})
        return status or 201, asset

"""A loopback server that answers like the part of GitHub's REST API that Laneway uses."""

import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

REPOSITORY = "octo/widgets"
REPOSITORY_ID = 4242
TOKEN = "token-of-this-test"


def markers(kind, slug, **more):
    pairs = {"kind": kind, "repo_id": REPOSITORY_ID, "initiative_id": slug} | more
    lines = [
        f"<!-- immune-brain:{key.replace('_', '-')}={value} -->" for key, value in pairs.items() if value
    ]
    return "\r\n".join(["<!-- immune-brain-tracker:v1 -->", *lines, "", "Some prose."])


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: object


class FakeGitHub:
    def __init__(self, url):
        self.url = url
        self.env = {"GITHUB_API_URL": url, "GITHUB_REPOSITORY": REPOSITORY, "GH_ENTERPRISE_TOKEN": TOKEN}
        self.issues = []
        self.requests = []
        self.relations = {}
        self.overrides = []
        self.ended_versions = set()

    def issue(self, body=None, **fields):
        number = len(self.issues) + 1
        issue = {
            "id": 9000 + number,
            "number": number,
            "title": f"Issue {number}",
            "body": body,
            "state": "open",
            "user": {"login": "octocat"},
            "author_association": "OWNER",
        }
        self.issues.append(issue | fields)
        return self.issues[-1]

    def initiative(self, slug, **fields):
        return self.issue(markers("initiative", slug), **fields) | {"slug": slug}

    def task(self, parent, task_id, blocked_by=(), **more):
        issue = self.issue(
            markers("task", parent["slug"], **{"slice_id": f"S-{task_id}", "task_id": task_id} | more)
        )
        self.relate(parent, "sub_issues", issue)
        self.relate(issue, "dependencies/blocked_by", *blocked_by)
        return issue

    def relate(self, issue, relation, *others):
        self.relations.setdefault((issue["number"], relation), []).extend(others)

    def answer_next(self, status, body=b"", headers=None, *, ending="", times=1):
        """Answer so, once or more, when the path has this ending. With no status, hang up instead."""
        self.overrides += [(ending, (status, body, headers or {}))] * times

    def answer(self, request):
        self.requests.append(request)
        for index, (ending, reply) in enumerate(self.overrides):
            if request.path.endswith(ending):
                del self.overrides[index]
                return reply
        if request.headers["X-GitHub-Api-Version"] in self.ended_versions:
            return 410, {"message": "Gone"}, {}
        route = re.fullmatch(
            rf"/api/v3/(?:repos/{REPOSITORY}|repositories/{REPOSITORY_ID})(/issues(?:/(\d+)(?:/(.+))?)?)?",
            request.path,
        )
        if not route:
            return 404, {"message": "Not Found"}, {}
        rest, number, relation = route.groups()
        if not rest:
            return 200, {"id": REPOSITORY_ID, "full_name": REPOSITORY}, {}
        if not number:
            state = request.query.get("state", "open")
            return self._page(
                request, rest, [each for each in self.issues[::-1] if state in ("all", each["state"])]
            )
        issue = self.issues[int(number) - 1]
        if relation == "comments":
            issue.setdefault("said", []).append(request.body["body"])
            return 201, request.body, {}
        if relation:
            return self._page(request, rest, self.relations.get((int(number), relation), []))
        issue.update(request.body or {})
        return 200, issue, {}

    def _page(self, request, rest, items):
        size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
        following = (
            f"{self.url}/repositories/{REPOSITORY_ID}{rest}?{urlencode(request.query | {'page': page + 1})}"
        )
        headers = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        return 200, items[(page - 1) * size : page * size], headers


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(
            self.command, url.path, dict(parse_qsl(url.query)), self.headers, json.loads(sent or "null")
        )
        status, body, headers = self.server.github.answer(request)
        if status:
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(data)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PATCH = do_POST = serve

    def log_message(self, *_):
        pass


@contextmanager
def fake_github(kind=FakeGitHub):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.github = kind(f"http://127.0.0.1:{server.server_port}/api/v3")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.github
        finally:
            server.shutdown()
            thread.join()

"""The loopback GitHub with pull requests, reviews and CI. A bare repository holds its branches.

Its answers have the names and types of GitHub's OpenAPI description and GraphQL schema, for the fields that
Laneway reads.
"""

import re
import subprocess
from contextlib import contextmanager

from tests.support.github import REPOSITORY, REPOSITORY_ID, TOKEN, FakeGitHub, fake_github

NOT_FOUND = 404, {"message": "Not Found"}, {}
DENIED = 403, {"message": "Resource not accessible by personal access token"}, {}
WRITERS = ("write", "maintain", "admin")


def invalid(**error):
    return 422, {"message": "Validation Failed", "errors": [{"resource": "PullRequest"} | error]}, {}


class LogStore(FakeGitHub):
    """The other host, to which a job's log redirects."""

    def answer(self, request):
        self.requests.append(request)
        log = self.logs.get(int(request.path.rpartition("/")[2]))
        return (200, log.encode(), {}) if log and request.query.get("sig") == "signature" else (503, b"", {})


class Forge(FakeGitHub):
    def __init__(self, url):
        super().__init__(url)
        self.remote = self.store = None
        self.pulls, self.threads, self.reviews, self.runs, self.statuses = [], [], [], [], []
        self.roles = {"maya": "maintain"}
        self.suites, self.parents = {}, {}
        self.denied = ()  # Patterns of the paths that the token may not read.
        self.page_size = 100
        self.comments = self.merges = 0
        self._compared = set()

    def git(self, *args):
        return subprocess.run(["git", *args], cwd=self.remote, capture_output=True, text=True).stdout.strip()

    def tip(self, branch):
        return self.git("rev-parse", "-q", "--verify", f"refs/heads/{branch}")

    @property
    def head(self):
        return self.tip(self.pulls[-1]["head"]["ref"])

    @property
    def writes(self):
        return [(each.method, each.path) for each in self.requests if _writes(each)]

    def pull_of(self, branch):
        return next(each for each in self.pulls[::-1] if each["head"]["ref"] == branch)

    def squash(self, pull, *, delete=False):
        """As the button does. If GitHub itself deletes the branch, it retargets those that build on it."""
        head, base = self._current(pull)["head"]["ref"], pull["base"]["ref"]
        identity = ("-c", "user.name=GitHub", "-c", "user.email=noreply@example.com")
        merged = self.git(*identity, "commit-tree", f"{head}^{{tree}}", "-p", base, "-m", pull["title"])
        self.git("update-ref", f"refs/heads/{base}", merged)
        self._mark_merged(pull)
        if delete:
            self.git("branch", "-D", head)
            for each in self.pulls:
                if each["state"] == "open" and each["base"]["ref"] == head:
                    each["base"]["ref"] = base

    def _mark_merged(self, pull):
        self.merges += 1
        pull.update(state="closed", merged_at=f"2026-01-01T10:00:{self.merges:02}Z")

    def said(self, body, by="maya", **fields):
        self.comments += 1
        return {
            "id": f"PRRC_{self.comments}",
            "url": f"https://github.example/{REPOSITORY}/pull/1#discussion_r{self.comments}",
            "body": body,
            "state": "SUBMITTED",
            "isMinimized": False,
            "author": {"__typename": "User", "login": by} if isinstance(by, str) else by,
            "diffHunk": "",
            "originalCommit": {"oid": self.head},
        } | fields

    def thread(self, path, line, *comments, **fields):
        """Each comment is from `said`, or is the text of one."""
        thread = {"id": f"PRRT_{len(self.threads)}", "isResolved": False, "path": path, "diffSide": "RIGHT"}
        thread |= {"line": line, "startLine": None, "originalLine": line, "originalStartLine": None}
        thread["comments"] = [self.said(each) if isinstance(each, str) else each for each in comments]
        self.threads.append(thread | fields)
        return self.threads[-1]

    def check_run(
        self, name, conclusion="failure", *, log=None, notes=(), commit=None, app="github-actions", **suite
    ):
        """It joins the check suite that has the same `workflow`, `event` and `start`."""
        number = 7000 + len(self.runs)
        annotations = [
            {
                "path": path,
                "start_line": line,
                "end_line": line,
                "annotation_level": level,
                "message": message,
            }
            for path, line, level, message in notes
        ]
        run = {"id": number, "name": name, "head_sha": commit or self.head, "conclusion": conclusion}
        run |= {"status": "completed" if conclusion else "in_progress", "app": {"slug": app}}
        run["html_url"] = f"https://github.example/{REPOSITORY}/actions/runs/1/job/{number}"
        run["output"] = {"title": None, "summary": None, "text": None, "annotations_count": len(notes)}
        suite = {"workflow": 1, "event": "pull_request", "start": 1} | suite
        key = (run["head_sha"], app, *suite.values())
        run["check_suite"] = {"id": self.suites.setdefault(key, 500 + len(self.suites))}
        self.runs.append((run, annotations))
        if log is not None:
            self.store.logs[number] = log

    def status(self, context, state, description):
        status = {"context": context, "state": state, "description": description, "target_url": None}
        self.statuses.append((self.head, status))

    def answer(self, request):
        path = re.sub(rf"^/api/v3/(repos/{REPOSITORY}|repositories/{REPOSITORY_ID})", "", request.path)
        routes = {
            "": lambda _: (200, {"id": REPOSITORY_ID, "full_name": REPOSITORY, "default_branch": "main"}, {}),
            r"/api/v3/repos/(\w+/widgets)": self._repository,
            r"/pulls": self._pulls,
            r"/pulls/(\d+)": self._update,
            r"/api/v3/repos/(\w+/widgets)/pulls": self._pulls,
            r"/api/v3/repos/\w+/widgets/pulls/(\d+)": self._update,
            r"/actions/runs": self._workflow_runs,
            r"/actions/runs/(\d+)/jobs": self._jobs,
            r"/commits/(\w+)/check-runs": self._check_runs,
            r"/commits/(\w+)/status": self._status,
            r"/check-runs/(\d+)/annotations": self._annotations,
            r"/actions/jobs/(\d+)/logs": self._log,
            r"/api/graphql": self._graphql,
        }
        is_overridden = any(request.path.endswith(ending) for ending, _ in self.overrides)
        for pattern, route in routes.items():
            if not is_overridden and (found := re.fullmatch(pattern, path)):
                self.requests.append(request)
                if request.headers["Authorization"] != f"Bearer {TOKEN}":
                    return 401, {"message": "Bad credentials"}, {}
                if any(re.search(each, path) for each in self.denied):
                    return DENIED
                request.rest = path
                return route(request, *found.groups())
        return super().answer(request)

    def _listing(self, request, items, key=None):
        request.query["per_page"] = min(int(request.query.get("per_page", 30)), self.page_size)
        status, page, headers = self._page(request, request.rest, items)
        return status, {"total_count": len(items), key: page} if key else page, headers

    def _current(self, pull):
        """GitHub closes one that has lost a branch, and takes one for merged whose base has its head."""
        if pull["state"] == "open":
            rows = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
            tips = dict(map(str.split, rows.splitlines()))
            head, base = (tips.get(pull[side]["ref"]) for side in ("head", "base"))
            if not (head and base):
                pull["state"] = "closed"
                return pull
            pull["head"]["sha"], pull["base"]["sha"] = head, base
            if (head, base) not in self._compared and self.git("merge-base", head, base) == head:
                self._mark_merged(pull)
            self._compared.add((head, base))
        return pull

    def _repository(self, _, name):
        found = {"full_name": name, "default_branch": "main", "fork": name in self.parents}
        return 200, found | ({"parent": {"full_name": self.parents[name]}} if found["fork"] else {}), {}

    def _pulls(self, request, into=REPOSITORY):
        pulls = [each for each in self.pulls if each["base"]["repo"]["full_name"] == into]
        if request.method == "GET":
            state, head = request.query.get("state", "open"), request.query["head"]
            found = [
                each for each in pulls if state in ("all", each["state"]) and each["head"]["label"] == head
            ]
            return self._listing(request, list(map(self._current, found[::-1])))
        sent, number = request.body, len(self.pulls) + 1
        head = {"label": sent["head"], "ref": sent["head"].partition(":")[2]}
        if any(each["state"] == "open" and each["head"]["label"] == sent["head"] for each in pulls):
            return invalid(code="custom", message=f"A pull request already exists for {sent['head']}.")
        for field, branch in (("base", sent["base"]), ("head", head["ref"])):
            if not self.tip(branch):
                return invalid(field=field, code="invalid")
        if len(sent["title"]) > 256 or len(sent["body"]) > 65_536:
            return invalid(code="custom", message="is too long")
        pull = {"number": number, "node_id": f"PR_{number}", "state": "open", "merged_at": None}
        pull |= {"html_url": f"https://github.example/{REPOSITORY}/pull/{number}", "draft": sent["draft"]}
        pull |= {"title": sent["title"], "body": sent["body"], "head": head, "base": {"ref": sent["base"]}}
        pull["base"]["repo"] = {"full_name": into}
        self.pulls.append(pull)
        return 201, self._current(pull), {}

    def _update(self, request, number):
        pull, sent = self.pulls[int(number) - 1], dict(request.body)
        if len(sent.get("body", "")) > 65_536:
            return invalid(code="custom", message="body is too long (maximum is 65536 characters)")
        if "base" in sent and (self._current(pull)["state"] != "open" or not self.tip(sent["base"])):
            return invalid(field="base", code="invalid")
        pull["base"]["ref"] = sent.pop("base", pull["base"]["ref"])
        pull.update({key: value for key, value in sent.items() if key in ("title", "body", "state")})
        return 200, self._current(pull), {}

    def _latest_runs(self):
        """A run that is repeated replaces the earlier one only within its check suite."""
        return list({(run["check_suite"]["id"], run["name"]): run for run, _ in self.runs}.values())

    def _check_runs(self, request, commit):
        runs = [run for run in self._latest_runs() if run["head_sha"] == commit]
        return self._listing(request, runs, "check_runs")

    def _workflow_runs(self, request):
        runs = [
            {"id": suite + 100, "check_suite_id": suite, "workflow_id": workflow, "event": event}
            for (commit, app, workflow, event, _), suite in self.suites.items()
            if (commit, app) == (request.query["head_sha"], "github-actions")
        ]
        return self._listing(request, runs[::-1], "workflow_runs")

    def _jobs(self, request, number):
        runs = (run for run in self._latest_runs() if run["check_suite"]["id"] + 100 == int(number))
        fields = ("id", "name", "status", "conclusion", "html_url")
        return self._listing(request, [{key: run[key] for key in fields} for run in runs], "jobs")

    def _status(self, request, commit):
        return self._listing(request, [each for sha, each in self.statuses if sha == commit], "statuses")

    def _annotations(self, request, number):
        return self._listing(request, self.runs[int(number) - 7000][1])

    def _log(self, _, number):
        if int(number) not in self.store.logs:
            return NOT_FOUND
        return 302, b"", {"Location": f"{self.store.url}/logs/{number}?sig=signature"}

    def _with_access(self, node, connection):
        """A review says whether its author may push. A comment only leads to its review."""
        login = (node.get("author") or {}).get("login")
        review = {"authorCanPushToRepository": self.roles.get(login) in WRITERS}
        return ({"pullRequestReview": review} if connection == "comments" else review) | node

    def _graphql(self, request):
        query, variables = request.body["query"], request.body["variables"]
        sizes = {name: int(size) for name, size in re.findall(r"(\w+)\(first: (\d+)", query)}
        if not query.startswith("query") or max(sizes.values()) > 100:
            return 200, {"errors": [{"type": "EXCESSIVE_PAGINATION", "message": "Not allowed."}]}, {}
        asked = set(re.findall(r"\w+", query))

        def page(name, items, after=None):
            start = int(after or 0)
            end = start + min(sizes[name], self.page_size)
            whole = (self._with_access(each, name) for each in items[start:end])
            nodes = [{key: value for key, value in each.items() if key in asked} for each in whole]
            for node in (each for each in nodes if "comments" in each):
                node["comments"] = page("comments", node["comments"])
            info = {"hasNextPage": end < len(items), "endCursor": str(end) if nodes else None}
            return {"pageInfo": info, "nodes": nodes}

        alias, name = re.search(r"(\w+): (\w+)\(first", query).groups()
        lists = {(each["id"], "comments"): each["comments"] for each in self.threads}
        for pull in self.pulls:
            for key, items in (("reviewThreads", self.threads), ("latestOpinionatedReviews", self.reviews)):
                # Each is on the newest pull request, unless it names another.
                own = [each for each in items if each.get("pull", self.pulls[-1]) is pull]
                lists[pull["node_id"], key] = own
        found = page(name, lists[variables["id"], name], variables["after"])
        return 200, {"data": {"node": {alias: found}}}, {}


def _writes(request):
    is_query = request.path.endswith("/graphql") and request.body["query"].startswith("query")
    return request.method != "GET" and not is_query


def job_log(*steps):
    """As Actions writes it. Each step is a command, its output, and its exit status."""
    lines = ["Current runner version: '2.330.0'"]
    for command, output, status in steps:
        lines += [
            f"##[group]Run {command}",
            f"\x1b[36;1m{command}\x1b[0m",
            "##[endgroup]",
            *output.splitlines(),
        ]
        lines += [f"##[error]Process completed with exit code {status}."] if status else []
    lines += ["Post job cleanup.", "Cleaning up orphan processes"]
    return "\ufeff" + "".join(f"2026-01-01T10:00:00.1234567Z {line}\n" for line in lines)


@contextmanager
def forge_for(remote):
    with fake_github(Forge) as forge, fake_github(LogStore) as forge.store:
        forge.remote, forge.store.logs = remote, {}
        yield forge


@contextmanager
def published(project):
    """Gives the project a remote `origin` that has its main branch, and a token for it."""
    remote = project.folder / "remote.git"
    project.git("clone", "--quiet", "--bare", project.root, remote)
    project.git("remote", "add", "origin", remote)
    project.git("fetch", "--quiet", "origin")
    with forge_for(remote) as forge:
        project.env |= forge.env
        yield forge


def colleague_pushes(project, branch, files, message="Add a colleague's change"):
    """From a clone of their own. Returns the commit."""
    desk = project.folder / f"colleague-{len(list(project.folder.glob('colleague-*')))}"
    identity = ("-c", "user.name=Maya", "-c", "user.email=maya@example.com")
    project.git("clone", "--quiet", *identity, "--branch", branch, project.folder / "remote.git", desk)
    project.commit(files, message, desk)
    project.git("push", "--quiet", "origin", branch, cwd=desk)
    return project.git("rev-parse", "HEAD", cwd=desk)

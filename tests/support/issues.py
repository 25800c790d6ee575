"""The loopback GitHub with what `laneway import --issues` reads: labels, events, comments and roles."""

import re

from tests.support.forge import DENIED, NOT_FOUND
from tests.support.github import REPOSITORY

_PERMISSIONS = {"admin": "admin", "maintain": "write", "write": "write", "triage": "read"}


def user(login):
    return login and {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def at(minute):
    return f"2030-01-01T10:{minute:02}:00Z"


class Tracker:
    """It adds these to a `Forge`, whose `roles` say who may do what."""

    def __init__(self, forge):
        self.forge, self.tells_roles = forge, True
        self._answer, forge.answer = forge.answer, self.answer

    def issue(self, title, body="", *, by="maya", label="ready", labelled_by=None, **fields):
        number = len(self.forge.issues) + 1
        association = "COLLABORATOR" if by in self.forge.roles else "NONE"
        own = {"title": title, "user": user(by), "author_association": association, "node_id": f"I_{number}"}
        own |= {
            "labels": [{"name": label}],
            "html_url": f"https://github.example/{REPOSITORY}/issues/{number}",
        }
        issue = self.forge.issue(body, **own | {"comments": 0} | fields)
        self.event(issue, "labeled", labelled_by or by, 10, label={"name": label})
        return issue

    def event(self, issue, kind, by, minute, **fields):
        self.forge.relate(
            issue, "events", {"event": kind, "actor": user(by), "created_at": at(minute)} | fields
        )

    def comment(self, issue, text, by):
        issue["comments"] += 1
        self.forge.relate(issue, "comments", {"body": text, "user": user(by), "author_association": "NONE"})

    def answer(self, request):
        forge, path = self.forge, re.sub(r"^/api/v3/(repos/\w+/\w+|repositories/\d+)", "", request.path)
        if any(request.path.endswith(ending) for ending, _ in forge.overrides):
            return self._answer(request)
        if path == "/issues":
            label = request.query["labels"].lower()
            issues = [each for each in forge.issues[::-1] if each["state"] == request.query["state"]]
            found = [each for each in issues if label in (own["name"].lower() for own in each["labels"])]
            return forge._page(request, path, found)
        if found := re.fullmatch(r"/collaborators/(.+)/permission", path):
            permission = _PERMISSIONS.get(forge.roles.get(found[1]), "read")
            if found[1] == "gone":
                return NOT_FOUND
            return (200, {"permission": permission}, {}) if self.tells_roles else DENIED
        if request.method == "GET" and (found := re.fullmatch(r"/issues/(\d+)/comments", path)):
            return forge._page(request, path, forge.relations.get((int(found[1]), "comments"), []))
        if path == "/api/graphql" and "on Issue" in request.body["query"]:
            issue = forge.issues[int(request.body["variables"]["id"].removeprefix("I_")) - 1]
            node = {"title": issue["title"], "body": issue["body"] or "", "lastEditedAt": issue.get("edited")}
            return 200, {"data": {"node": node}}, {}
        return self._answer(request)

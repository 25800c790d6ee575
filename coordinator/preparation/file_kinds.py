"""Telling from its path what a file is for, where that bears on the path settings."""

import re


def _named(*names: str) -> re.Pattern[str]:
    """Finds a file or folder of one of these names, at any depth."""
    return re.compile(rf"(?:^|/)(?:{'|'.join(names)})(?:/|$)", re.IGNORECASE)


CI = _named(
    r"\.(github|gitea|forgejo)/(workflows|actions)",
    r"\.(circleci|buildkite|woodpecker|teamcity|gitlab/ci)|Jenkinsfile[^/]*",
    r"\.?([^/]*gitlab-ci|travis|drone|cirrus|woodpecker|appveyor|cloudbuild|buildspec)\.ya?ml",
    r"\.?(azure|bitbucket)-pipelines[^/]*",
)
HOOKS = _named(
    r"\.husky|\.?git-?hooks|\.?lefthook[^/]*|\.pre-commit-config\.ya?ml",
    r"(pre-(commit|push|rebase)|post-(checkout|commit|merge)|(prepare-)?commit-msg)(\.sh)?",
)
FOR_AGENTS = _named(
    r"(AGENTS?|CLAUDE|GEMINI|SKILL)(\.local|\.override)?\.md|copilot-instructions\.md|opencode\.jsonc?",
    r"\.(agents|aider|claude|cline|codex|cursor|gemini|imm|mcp|opencode|pi|windsurf)(rules|\.[^/]*)?",
    r"no-touch\.json|laneway\.toml",
)
SECRETS = _named(
    r"\.env(rc|[._-][^/]*)?|\.(npmrc|pypirc|netrc|htpasswd|ssh|aws)|id_(rsa|dsa|ecdsa|ed25519)",
    r"[^/]*\.(env|pem|key|p8|p12|pfx|jks|keystore|tfvars|tfstate|vault)",
    r"\.?(secrets?|credentials)",
    r"[^/]*(secret|credential|service[-_]?account)[^/]*\.(json|ya?ml|toml|ini|txt|enc|properties)",
)
BROKEN_BY_UNION = re.compile(
    r"(\.(lockb?|lockfile|json[c5]?|ipynb)|[-.]lock\.ya?ml|\bgo\.sum)$", re.IGNORECASE
)
CHANGELOG = re.compile(
    r"(changelog|changes|history|news|release[-_]?notes)(\.(md|rst|txt|adoc))?"
    r"|((?!(tests?|fixtures|testdata)/)[^/]+/)+(changelog|changes|release[-_]?notes)\.(md|rst|txt|adoc)",
    re.IGNORECASE,
)

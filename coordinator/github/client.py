"""The connection to GitHub's REST and GraphQL APIs: the token, paging, rate limits and errors."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Generic, TypeVar

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from lanes.text import one_line

Reply = TypeVar("Reply")

MAX_PAGES = 1000
MAX_RATE_LIMIT_WAIT = 60
TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")

_API = "https://api.github.com"
_VERSION_HEADER, _VERSION = "X-GitHub-Api-Version", "2022-11-28"
_ATTEMPTS = 3
_WRITES_AT_ONCE = 10
"""GitHub allows 80 requests a minute that create content, and asks for a second between many of them."""
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SET_API = "Set GITHUB_API_URL to the root of GitHub's REST API, such as https://HOST/api/v3, or unset it."
_TRY_AGAIN = "Check the network and GitHub's status, then run the command again."


class GitHubError(Exception):
    def __init__(self, detail: str, recovery_action: str, status: int | None = None) -> None:
        super().__init__(one_line(detail, 600))
        self.status = status
        self.recovery_action = recovery_action


class _Fault(BaseModel):
    message: str = ""
    field: str = ""
    code: str = ""

    def __str__(self) -> str:
        return self.message or f"{self.field} is {self.code}"


class _ErrorBody(BaseModel):
    message: str = ""
    errors: list[_Fault | str] | None = None


class _Data(BaseModel, Generic[Reply]):
    data: Reply


class GitHub:
    """Requests go one at a time, as GitHub asks, and only ever to the one origin that the token is for."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client
        self._writes = 0
        # Enterprise Server has /api/v3 and /api/graphql.
        self._graphql = client.base_url.join(
            "../graphql" if client.base_url.path.endswith("/v3/") else "graphql"
        )

    def require_token(self) -> None:
        if "Authorization" not in self._client.headers:
            host = self._client.base_url.host
            raise GitHubError(f"there is no token for {host}", _set_token(host))

    def without_token(self, text: str) -> str:
        token = self._client.headers.get("Authorization", "").removeprefix("Bearer ")
        return text.replace(token, "***") if token else text

    def get(self, path: str, shape: type[Reply]) -> Reply:
        return _parsed(self.request("GET", path), TypeAdapter(shape))

    def send(self, method: str, path: str, body: Mapping[str, object], shape: type[Reply]) -> Reply:
        return _parsed(self.request(method, path, body), TypeAdapter(shape))

    def query(self, text: str, shape: type[Reply], **variables: object) -> Reply:
        """The `data` of a GraphQL query. A partial answer is an error."""
        response = self.request("POST", self._graphql, {"query": text, "variables": variables})
        answer: _Data[Reply] = _parsed(response, TypeAdapter(_Data[shape]))  # type: ignore[valid-type]
        return answer.data

    def pages(self, path: str, shape: type[list[Reply]], **query: str) -> list[Reply]:
        return [item for page in self.each_page(path, shape, **query) for item in page]

    def each_page(self, path: str, shape: type[Reply], **query: str) -> Iterator[Reply]:
        adapter = TypeAdapter(shape)
        url = httpx.URL(path, params={**query, "per_page": 100})
        for _ in range(MAX_PAGES):
            response = self.request("GET", url)
            if response.status_code != httpx.codes.NO_CONTENT:
                yield _parsed(response, adapter)
            if "next" not in response.links:
                return
            try:
                url = response.url.join(response.links["next"]["url"])
            except httpx.InvalidURL as error:
                detail = f"the link to the next page of {path} is broken: {error}"
                raise GitHubError(detail, _SET_API) from None
        raise GitHubError(f"{path} has more than {MAX_PAGES} pages", "Keep the plan in a local file instead.")

    def download_end(self, path: str, limit: int) -> str:
        """The last `limit` bytes of the text to which `path` redirects. That host gets no token."""
        response = self.request("GET", path, follow=False)
        if response.next_request is None:
            return response.content[-limit:].decode("utf-8-sig", errors="replace")
        url, end = response.next_request.url, bytearray()
        if url.scheme not in ("https", self._client.base_url.scheme):
            raise GitHubError(f"it is kept on {url.host}, without HTTPS", _TRY_AGAIN)
        # The address is signed, so no message may quote it.
        try:
            with httpx.stream("GET", url, timeout=30, follow_redirects=True) as download:
                if not download.is_success:
                    raise GitHubError(f"{url.host} answered with {download.status_code}", _TRY_AGAIN)
                for chunk in download.iter_bytes():
                    end += chunk
                    del end[:-limit]
        except httpx.HTTPError as error:
            raise GitHubError(f"no answer from {url.host}: {type(error).__name__}", _TRY_AGAIN) from None
        return end.decode("utf-8-sig", errors="replace")

    def request(
        self,
        method: str,
        url: str | httpx.URL,
        body: Mapping[str, object] | None = None,
        *,
        follow: bool = True,
    ) -> httpx.Response:
        attempt, is_query = 0, url == self._graphql
        if method != "GET" and not is_query:
            self._writes += 1
            if self._writes > _WRITES_AT_ONCE:
                time.sleep(1)
        while True:
            attempt += 1
            # A POST that failed may have taken effect all the same. Laneway's GraphQL only reads.
            may_repeat = attempt < _ATTEMPTS and (method != "POST" or is_query)
            pause = 0.5 * 2**attempt
            try:
                response = self._client.request(method, url, json=body, follow_redirects=follow)
            except httpx.RequestError as error:
                if not (may_repeat and isinstance(error, httpx.TransportError)):
                    cause = str(error) or type(error).__name__
                    detail = f"no answer from {self._client.base_url.host}: {cause}"
                    raise GitHubError(detail, _TRY_AGAIN) from None
            else:
                # GraphQL's errors come with the status 200.
                if response.next_request or (response.is_success and not (is_query and _errors(response))):
                    return response
                if response.status_code == httpx.codes.GONE and _VERSION_HEADER in self._client.headers:
                    # The version may have ended. Without one, GitHub answers in the oldest that it still has.
                    del self._client.headers[_VERSION_HEADER]
                    continue
                if (wait := _rate_limit_wait(response)) is not None:
                    if attempt >= _ATTEMPTS or wait > MAX_RATE_LIMIT_WAIT:
                        raise _rate_limited(response, wait)
                    pause = wait
                elif not (may_repeat and response.is_server_error):
                    raise _refused(response)
            time.sleep(pause)


@contextmanager
def connect(env: Mapping[str, str]) -> Iterator[GitHub]:
    """Raises `GitHubError`, as does each request."""
    api = _api_url(env)

    def stay_at_origin(request: httpx.Request) -> None:
        if (request.url.scheme, request.url.netloc) != (api.scheme, api.netloc):
            elsewhere = f"{request.url.scheme}://{request.url.netloc.decode()}"
            raise GitHubError(f"{api.host} points to {elsewhere}, which Laneway does not follow", _SET_API)

    headers = {
        "Accept": "application/vnd.github+json",
        _VERSION_HEADER: _VERSION,
        "User-Agent": "laneway",
    }
    if token := next(filter(None, (env.get(name, "").strip() for name in token_variables(api.host))), None):
        # The HTTP library would quote a malformed header in its error.
        if not re.fullmatch(r"[!-~]+", token):
            raise GitHubError(
                "the GitHub token has a space, or a character that no token has", _set_token(api.host)
            )
        headers["Authorization"] = f"Bearer {token}"
    hooks = {"request": [stay_at_origin]}
    try:
        client = httpx.Client(base_url=api, headers=headers, timeout=30, event_hooks=hooks)
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        recovery = "Correct HTTPS_PROXY, ALL_PROXY or SSL_CERT_FILE."
        raise GitHubError(f"the proxy or certificate settings cannot be used: {error}", recovery) from None
    with client:
        yield GitHub(client)


def token_variables(host: str) -> tuple[str, str]:
    """As for `gh`, so that a token for GitHub's own service never goes to an Enterprise Server."""
    if f".{host}".endswith((".github.com", ".github.localhost")) or host.endswith(".ghe.com"):
        return TOKEN_VARIABLES[:2]
    return TOKEN_VARIABLES[2:]


def _set_token(host: str) -> str:
    return (
        f"Set {token_variables(host)[0]} to a token that has access to this repository's issues and"
        " pull requests, such as `gh auth token` prints."
    )


def _api_url(env: Mapping[str, str]) -> httpx.URL:
    try:
        url = httpx.URL(env.get("GITHUB_API_URL") or _API)
    except httpx.InvalidURL as error:
        raise GitHubError(f"GITHUB_API_URL is not a URL: {error}", _SET_API) from None
    if not url.host or not (url.scheme == "https" or (url.scheme == "http" and url.host in _LOOPBACK)):
        detail = "GITHUB_API_URL must start with https://, or the token would be sent in clear"
        raise GitHubError(detail, _SET_API)
    return url


def _parsed(response: httpx.Response, adapter: TypeAdapter[Reply]) -> Reply:
    try:
        return adapter.validate_json(response.content)
    except ValidationError as error:
        problem = error.errors()[0]["msg"] if response.content else "it is empty"
        raise GitHubError(f"the answer to {response.url.path} is not GitHub's: {problem}", _SET_API) from None


def _error_body(response: httpx.Response) -> _ErrorBody:
    try:
        return _ErrorBody.model_validate_json(response.content)
    except ValidationError:
        return _ErrorBody()


def _errors(response: httpx.Response) -> list[str]:
    return list(map(str, _error_body(response).errors or ()))


def _message(response: httpx.Response) -> str:
    return (
        ": ".join(filter(None, (_error_body(response).message, *_errors(response)))) or response.reason_phrase
    )


def _rate_limit_wait(response: httpx.Response) -> float | None:
    """The seconds that GitHub wants to pass before the next request, or None if this is no rate limit."""
    headers = response.headers
    if response.status_code not in (200, 403, 429):
        return None
    if (after := headers.get("retry-after", "")).isdecimal():
        return float(after)
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and (reset := headers.get("x-ratelimit-reset", "")).isdecimal()
    ):
        return max(float(reset) - time.time(), 0) + 1
    return 60 if response.status_code == 429 or "rate limit" in _message(response).lower() else None


def _rate_limited(response: httpx.Response, wait: float) -> GitHubError:
    recovery = f"Run the command again in {max(wait / 60, 1):.0f} min."
    if "Authorization" not in response.request.headers:
        recovery += f" With a token in {token_variables(response.url.host)[0]} the limit is far higher."
    return GitHubError(f"GitHub's rate limit is reached: {_message(response)}", recovery)


def _refused(response: httpx.Response) -> GitHubError:
    request, status = response.request, response.status_code
    detail = f"GitHub answered {request.method} {request.url.path} with {status}: {_message(response)}"
    if status == 404:
        # GitHub hides a private repository from those who may not read it.
        recovery = f"Check the repository's name. If it is private: {_set_token(request.url.host)}"
    elif status == 410 and "version" in _message(response).lower():
        recovery = f"Upgrade Laneway: this one is written for version {_VERSION} of GitHub's API."
    elif status == 410:
        recovery = "Turn on the repository's issues if they are off, or keep the plan in a local file."
    else:
        recovery = _set_token(request.url.host) if status in (200, 401, 403) else _TRY_AGAIN
    return GitHubError(detail, recovery, status)

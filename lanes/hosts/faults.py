"""Whose fault an error from a model's API is: nobody's, a person's, or the attempt's."""

import re

from lanes.hosts.protocol import Ending

_STATUS = re.compile(r"(?:^|\bstatus:? |\bAPI error:? \(?|\"code\": ?)([45]\d\d)\b", re.IGNORECASE)
# Some providers send these with status 429, but no wait mends them.
_UNPAID = re.compile(r"insufficient_quota|credit balance|quota exceeded\. check your plan", re.IGNORECASE)
_PASSING = re.compile(
    r"rate.?limit|usage.?limit|hit your \w* ?limit|(?:hour|weekly|daily) limit|too many requests"
    r"|overloaded|high demand|at capacity|server.?error|service.?unavailable|timed out|fetch failed"
    r"|stream disconnected|connection (?:error|failed|refused|reset|closed)|unable to connect|socket hang up"
    r"|ECONN[A-Z]+|ENOTFOUND|EAI_AGAIN|ETIMEDOUT",
    re.IGNORECASE,
)
_LASTING = re.compile(
    r"not logged in|/login|(?:log|sign) ?in again|authentication|unauthorized|api.?key"
    r"|missing environment variable|model_not_found"
    r"|model\b.{0,100}\b(?:not found|not exist|not supported)|reasoning.effort",
    re.IGNORECASE,
)


def ending_of(message: str, status: object = None) -> Ending:
    """`message` is an error, never the agent's own words. `status` is its HTTP status, where known."""
    message = message[:4000]
    if not isinstance(status, int):
        status = int(found[1]) if (found := _STATUS.search(message)) else 0
    if _UNPAID.search(message):
        return Ending.DENIED
    if status in (408, 429) or status >= 500:
        return Ending.BUSY
    if status in (401, 402, 404):
        return Ending.DENIED
    if _PASSING.search(message):
        return Ending.BUSY
    return Ending.DENIED if status == 403 or _LASTING.search(message) else Ending.FAILED

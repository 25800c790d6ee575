"""Whose fault an error from a model's API is: nobody's, a person's, or the attempt's.

An error's category or status decides. Its text is used only where one category covers several cases, or
where there is none.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from enum import Enum, auto
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from lanes.hosts.protocol import Ending

MAX_MESSAGE = 4000


class _Kind(Enum):
    ACCESS = auto()
    BILLING = auto()
    LIMIT = auto()
    SERVER = auto()
    REQUEST = auto()


# Claude Code's own categories, and the `type` or `code` in an API's error. Those for a bad request in
# general are left out: they are also sent for a closed account.
CATEGORIES = {
    category: kind
    for kind, categories in {
        _Kind.ACCESS: "authentication_failed authentication_error invalid_api_key oauth_org_not_allowed"
        " cloud_credential_error model_not_found not_found_error",
        _Kind.BILLING: "billing_error insufficient_quota usage_not_included",
        _Kind.LIMIT: "rate_limit rate_limit_error rate_limit_exceeded usage_limit_reached",
        _Kind.SERVER: "server_error api_error overloaded overloaded_error timeout_error",
        _Kind.REQUEST: "max_output_tokens request_too_large context_length_exceeded",
    }.items()
    for category in categories.split()
}
_STATUSES = {401: _Kind.ACCESS, 402: _Kind.BILLING, 404: _Kind.ACCESS, 408: _Kind.SERVER}
_STATUSES |= {413: _Kind.REQUEST, 429: _Kind.LIMIT} | dict.fromkeys(range(500, 600), _Kind.SERVER)


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_CATEGORY = re.compile(r'"(?:type|code)": ?"(\w+)"')
_STATUS = _any_of(r"(?:^|\bstatus[:=]? ?|\bAPI error:? \(?|\"code\": ?)([45]\d\d)\b")
# Agents that run side by side race to renew one token.
_RACE = _any_of(r"\banother\b.{0,40}\bprocess\b.{0,40}\brefresh", r"\b(?:is|usually|likely) transient")
_UNTRUSTED = _any_of(
    r"certificate.{0,30}(?:verif|expired|invalid|trust)",
    r"(?:signed|issuer|peer|first) certificate",
    r"\bCERT_[A-Z]+",
)
_UNPAID = _any_of(
    r"spend(?:ing)?[ _](?:limit|cap)|\b(?:shared|team|monthly|out of) budget|\bspecified\b.{0,30}\blimit",
    r"\bcredits?\b|\bbalance\b|\bbilling\b|\bpayment|\bfunds\b|extra usage|insufficient_quota|regain access",
    r"\b(?:ask|contact) (?:your|an?|the) (?:\w+ )?(?:admin|owner)|\bupgrade to (?:plus|pro|max|a paid)\b",
)
_LATER = _any_of(r"(?:\bor|\brate limit.*) try again later")
_BAD_REQUEST = _any_of(
    r"\b(?:prompt|input|request|conversation|image|pdf)\b.{0,20}\btoo (?:long|large)|output token max",
    r"context[ _]?(?:window|length|limit|size)|token count.{0,40}exceeds|maximum (?:prompt|number of turns)",
    r"\bflagged\b|\brefusal\b",
    r"content[ _](?:filter|policy|management)|usage polic|max_(?:output_tokens|turns|budget)|maximum budget",
)
_TEMPORARY = _any_of(
    r"rate.?limit|usage.?limit|hit your [\w-]* ?limit|(?:hour|weekly|daily|session) limit|too many requests",
    r"throttl|resource.?exhausted|overloaded|high (?:demand|load)|at capacity|\bbusy\b|\btemporar(?:y|ily)",
    r"(?:server|internal|network).?error|service.?unavailable|bad gateway|timed? ?out|fetch failed",
    r"\bupstream\b|provider returned|too quickly|slow.down|\b(?:try again|retry) (?:later|shortly|in a)",
    r"\b(?:connection|socket|stream|websocket)\b.{0,30}"
    r"\b(?:error|failed|refused|reset|closed|lost|dropped|disconnected|ended|interrupted|hang up)",
    r"(?:unable to|cannot|can't) (?:connect|reach)|error (?:sending request|decoding response)|no response",
    r"mid-(?:response|stream)|response (?:stalled|stopped)|^terminated|other side closed",
    r"\b(?:ECONN[A-Z]+|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|EPIPE|E(?:NET|HOST)UNREACH)\b",
)
_PERMANENT = _any_of(
    r"not (?:logged|signed) in|\blogin\b|(?:log|sign) ?in again|authenticat|unauthorized|api.?key",
    r"credentials|\boauth\b|\b(?:auth|access|refresh|bearer) token|invalid_grant|environment variable",
    r"\b(?:account|organization|workspace|subscription|allocation)\b.{0,40}"
    r"\b(?:disabled|deactivated|suspended|on hold|expired|verified)",
    r"not (?:available|included) (?:with|on|in|for)\b.{0,40}\b(?:plan|account|region|country)",
    r"model_not_found|model\b.{0,100}\b(?:not found|not exist|not supported)|reasoning.effort",
    r"newer version|or newer\b|(?:unknown|unexpected|unrecognized) (?:option|argument)",
)


def ending_of(message: str, status: object = None, category: object = None) -> Ending:
    """`message` is an error, never the agent's own words. `status` is its HTTP status, where known."""
    message = message[:MAX_MESSAGE]
    if not isinstance(status, int):
        status = int(found[1]) if (found := _STATUS.search(message)) else 0
    # In a body, the more exact `code` comes after the `type`.
    categories = (str(category), *reversed(_CATEGORY.findall(message)))
    kind = next(
        (CATEGORIES[category] for category in categories if category in CATEGORIES), _STATUSES.get(status)
    )
    match kind:
        case _Kind.REQUEST:
            return Ending.FAILED
        case _Kind.ACCESS:
            return Ending.BUSY if _RACE.search(message) else Ending.DENIED
        case _Kind.SERVER | None if not status and _UNTRUSTED.search(message):
            return Ending.DENIED
        case _Kind.SERVER:
            return Ending.BUSY
    # A cap on spending is sent as a rate limit too, and lifts by itself only if it says so.
    if stated_wait(message) is not None or _LATER.search(message) or _RACE.search(message):
        return Ending.BUSY
    if kind is _Kind.BILLING or _UNPAID.search(message):
        return Ending.DENIED
    if kind is _Kind.LIMIT:
        return Ending.BUSY
    if _BAD_REQUEST.search(message):
        return Ending.FAILED
    if _TEMPORARY.search(message):
        return Ending.BUSY
    return Ending.DENIED if status == 403 or _PERMANENT.search(message) else Ending.UNEXPLAINED


_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600}
_UNITS |= {"hrs": 3600, "hou": 3600, "d": 86400, "day": 86400}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_JUST_PASSED = timedelta(minutes=15)
"""Stated times are rounded and clocks differ, so at 3:01 "resets 3pm" does not mean tomorrow."""

_PLAIN = re.IGNORECASE | re.ASCII
_CUE = r"\b(?:resets?|try\sagain|retry|available\sagain)\b"
_AMOUNT = re.compile(
    r"(\d{1,9}(?:\.\d+)?|\ban?\b) ?(ms|(?:millisecond|second|sec|minute|min|hour|hr|day)s?|[smhd])(?![a-z])",
    _PLAIN,
)
_DELAY = re.compile(
    rf"(?:{_CUE}[ -](?:in|after):?|server requested) (?:~|about )?((?:{_AMOUNT.pattern}(?:,? (?:and )?)?)+)",
    _PLAIN,
)
_MOMENT = re.compile(
    rf"""{_CUE} \s+ (?:(?:at|on|after)\s+)?
    (?:(?P<tomorrow>tomorrow)|today|(?P<weekday>{"|".join(_WEEKDAYS)})(?:[a-z]*day)?\b)? ,?\s*
    (?: (?P<iso>\d{{4}}-\d\d-\d\d) T?
      | (?P<month>{"|".join(_MONTHS)})[a-z]*\.? \s+ (?P<day>\d\d?)(?:st|nd|rd|th)?\b
        (?:,?\s+(?P<year>\d{{4}}))?
    )? ,?\s* (?:at\s+)?
    (?: (?P<hour>\d\d?) (?=:\d\d|\s*[ap]m\b) (?::(?P<minute>\d\d))? (?::(?P<second>\d\d)(?:\.\d+)?)?
        \s* (?P<half>[ap]m\b)?
    )? \s*
    (?: \(?(?:UTC|GMT|Z)?(?P<offset>[+-]\d\d?(?::?\d\d)?)\b | \(?(?P<utc>UTC|GMT|Z)\b
      | \((?P<zone>[\w/+-]{{1,60}})\)
    )?""",
    _PLAIN | re.VERBOSE,
)


def stated_wait(message: str, now: datetime | None = None) -> float | None:
    """The seconds until the time that `message` says to come back at. Not positive if that has passed.

    A time without a zone is this machine's, as the program ran here.
    """
    message = " ".join(message.split())  # Some programs put a narrow space before "PM".
    if delay := _DELAY.search(message):
        amounts = _AMOUNT.findall(delay[1].lower())
        return sum((1 if count[0] == "a" else float(count)) * _UNITS[unit[:3]] for count, unit in amounts)
    now = now or datetime.now(UTC)
    for found in _MOMENT.finditer(message):
        with suppress(ValueError, OverflowError, OSError, ZoneInfoNotFoundError):
            if moment := _moment(found, now):
                return moment.timestamp() - now.timestamp()
    return None


def _moment(found: re.Match[str], now: datetime) -> datetime | None:
    """The first time that fits every stated part."""
    if not any(found[part] for part in ("tomorrow", "weekday", "iso", "month", "hour")):
        return None
    hour, zone = int(found["hour"] or 0), _zone(found)
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].lower() == "pm" else 0)
    clock = time(hour, int(found["minute"] or 0), int(found["second"] or 0))
    moments = [datetime.combine(day, clock, zone) for day in _days(found, now.astimezone(zone).date())]
    return next((moment for moment in moments if moment.astimezone(UTC) > now - _JUST_PASSED), moments[-1])


def _days(found: re.Match[str], today: date) -> list[date]:
    if found["iso"]:
        return [date.fromisoformat(found["iso"])]
    if found["month"]:
        month, day = _MONTHS.index(found["month"].lower()) + 1, int(found["day"])
        if found["year"]:
            return [date(int(found["year"]), month, day)]
        return [date(today.year + ((month, day) < (today.month, today.day)), month, day)]
    days = [today + timedelta(ahead) for ahead in range(1 if found["tomorrow"] else -1, 8)]
    return [day for day in days if (found["weekday"] or "").lower() in ("", _WEEKDAYS[day.weekday()])]


def _zone(found: re.Match[str]) -> tzinfo | None:
    if offset := found["offset"]:
        hours, minutes = (offset[:-2].rstrip(":"), offset[-2:]) if len(offset) > 3 else (offset, "0")
        return timezone(timedelta(hours=int(hours), minutes=int(offset[0] + minutes)))
    if found["zone"]:
        return ZoneInfo(found["zone"])
    # A date alone is the provider's, whose day begins in UTC.
    return UTC if found["utc"] or not found["hour"] else None

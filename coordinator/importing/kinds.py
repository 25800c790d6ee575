"""Telling from an item's words what kind of work it is.

These are guesses, from English and a few words of Chinese and Japanese. The plan shows each of them, and a
person reads it before anything runs.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto

from integration_guard.task_list import Item, Section


class Kind(Enum):
    WORK = auto()
    CHORE = auto()
    """It changes files, but no behaviour: docs, a refactoring, setting up tools."""
    TEST = auto()
    CHECK = auto()
    """It confirms what other items did, and may change nothing."""


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE | re.ASCII)


BY_HAND = "it is done by hand"
OPTIONAL = "the list marks it as optional"
_GAP = ".{0,80}"
_TRY = r"(?:test|verify|validate|check|confirm|run|try|install|smoke|final|\w+ validation)"
_BUILDS = _any(
    r"^(?:add|implement|write|document|update|configure|define|automate|fix|remove|support|build|set ?up)\b",
    rf"^create (?!{_GAP}\b(?:PR|pull request|release|tag|account)$)(?!(?:an? |the )?(?:PR|pull request)\b)",
)
_FOR_A_PERSON = {
    "it pushes, merges or releases": _any(
        r"\bgit (?:push|tag|merge|commit)\b(?!-)|\bgh (?:pr|release)\b",
        r"\b(?:npm|pnpm|cargo) publish\b|\btwine upload\b",
        rf"^(?:push|merge|tag|commit|stage)\b{_GAP}"
        r"\b(?:branch|tags?|PR|pull request|main|master|origin|github|commits?|changes|release|v\d+)\b",
        r"^(?:create|open|submit|raise|prepare) (?:an? |the )?(?:PR|pull request)\b(?! template)",
        r"^(?:cut|create|make|prepare for) (?:\w+ ){0,2}(?:release|git tag)$",
        r"^(?:push|release|deploy|publish)$|^commit (?:all|and|the|everything)\b|^watch CI\b",
        rf"^(?:publish|release|ship|submit|upload)\b{_GAP}\b(?:v?\d+\.\d+|npm|pypi|nuget|crates|package"
        r"|release|version|registry|marketplace|(?:app|play|web) store)\b",
        rf"^deploy\b(?:{_GAP}\b(?:to|on)\b| (?:the|and)\b)",
        rf"\bopenspec (?:archive|complete)\b|^archive\b{_GAP}\b(?:change|proposal)\b",
    ),
    "it needs other people, or an account": _any(
        rf"^(?:(?:re-?)?request|respond to|get|obtain|await|wait for|ask|address|gather|collect)\b{_GAP}"
        r"\b(?:review|approval|sign-?off|feedback)",
        rf"^(?:notify|announce|inform|contact|email|train|demo)\b{_GAP}\b(?:team|stakeholders|maintainers?"
        r"|community|customers)\b",
        rf"^monitor\b{_GAP}\b(?:issues|production|reports|complaints|feedback|rollout)\b",
        rf"^(?:sign up|register for|buy|purchase) (?:for|an?|the)\b|^obtain\b{_GAP}\b(?:keys?|credentials)\b",
        r"\b(?:user acceptance|usability) test",
    ),
    BY_HAND: _any(
        r"[(\[](?:human|manual)(?: only| step)?[)\]]|^(?:human|manual):",
        r"^manually\b|\bmanual(?:ly)? (?:\w+ )?(?:test|verif|validat|check|confirm|QA|smoke|inspect|review)",
        rf"^{_TRY}\b.{{0,200}}\bmanually\b|\bby hand\b|手[动動].{{0,6}}(?:测试|验证|テスト|確認)",
        rf"^{_TRY}\b.{{0,200}}\b(?:(?-i:VMs?)|(?:real|physical|actual) (?:\w+ )?(?:devices?|hardware|phones?)"
        r"|by pushing|releases page|app store|in (?:\w+ ){1,2}editor|(?:on|in) (?:staging|production)"
        r"|dev environment|in (?:the |a )?browser|in github actions|screen reader)\b",
        rf"^(?:capture|take|record)\b{_GAP}\b(?:screenshots?|video|screencast)\b|^visually\b",
    ),
}
_AFTER_THE_WORK = _any(
    r"^(?:post-(?:completion|release|deployment|merge|launch)|verify release|pull request)\b"
)
_OUT_OF_SCOPE = _any(
    r"(?:explicitly |what(?:'s| is) )?(?:out[ -]of[ -]scope|not in scope|non[ -]?goals?"
    r"|not (?:doing|planned|now)|won[\u2019']?t (?:do|fix|have)|deferred|postponed|cancell?ed|dropped"
    r"|rejected|icebox|someday|(?:maybe )?later|future)"
    r"(?: (?:work|items|tasks|ideas|features|enhancements|improvements))?"
    r"(?: ?(?:[(/,:\u2013\u2014]|- |(?:for|in|to|until|and) ).*)?",
    "(?:対象外|スコープ外|不在范围内|非目标)",
)
_CRITERIA = _any(
    r"checklist|criteria|definition of done|validation|verification|acceptance|success",
    "完了|基準|チェックリスト|清单|标准|验收",
)

_CHECK = _any(
    r"^`[\w ]+ \w+`|^(?:final )?checkpoint\b|^(?:re-?)?run\b|^(?:verify|confirm)\b",
    r"^review (?:all|and|code|for|the)\b|^(?:运行|验证|检查点)",
    rf"^(?:ensure|check|validate|make sure)\b{_GAP}(?:\b(?:tests?|pass(?:es)?|lint|builds?|works?)\b|`\w+ )",
    r"^(?:final|security|code|performance) (?:review|validation|verification|audit)\b",
    "(?:検証|チェック|レビュー)$",
)
_TEST = _any(
    r"^(?!(?:make|fix|implement|add|create|configure|set ?up)\b)(?:[\w-]+ (?:and )?){0,2}test(?:s|ing)?\b"
    r"(?! (?:runner|framework|instruc|infra))",
    r"^(?:write|add|create|implement|update|extend|develop) (?:(?!with |for |to |in |and )\S+ ){0,4}"
    r"(?:tests?|coverage|test (?:cases?|suite|file))"
    r"(?:$|[:,(]| (?:for|in|to|that|of|at|on|\w+ing|[-(`]|\S+/))",
    "编写.{0,6}测试|(?:单元|集成|性能|契约)测试(?!的)|テスト(?:の?(?:実装|作成|追加|更新))?$",
)
_DOCUMENT = (
    r"(?:docs?|documentation|readme|changelog|docstrings?|comments in|(?:user|migration) guides?|icons?"
    r"|(?:examples?|samples?)(?! data)|(?:implementation|project) plan|roadmap)\b"
)
_CHORE = _any(
    r"^(?:refactor|reorganize|restructure|reformat|tidy|code cleanup)\b",
    # A program does these too, so their object must be code.
    r"^(?:rename|move|clean ?up)\b(?:$|.{0,80}(?:`|\w[/_.]\w|\b(?:code|module|class|function|import)))",
    r"^(?:remove|delete) (?:\w+ )?(?:dead|unused|duplicated?|duplication|obsolete)\b",
    r"^(?:document|research)\b",
    rf"^(?:(?:update|add|write|create|improve|fix|develop|include) (?:(?!and )\S+ ){{0,3}})?`?{_DOCUMENT}"
    r"(?! (?!(?:for|in|on|of|to|with|about|and|that|sections?|entry|files?|pages?)\b)[a-z])",
    r"\b(?:testing|usage|install\w*) instructions\b|\btypos?\b|\b(?:sample|example) (?:app|project)",
    r"^(?:create|set ?up|initiali[sz]e|scaffold) (?:\S+ ){0,3}"
    r"(?:(?:project|folder|directory|package|module) structure|(?:sub)?director(?:y|ies))\b",
    r"^(?:initiali[sz]e|set ?up) (?:\S+ ){0,2}(?:project|repository)\b",
    r"^(?:configure|set ?up|add) (?:\S+ ){0,2}(?:lint|formatt|eslint|prettier|CI\b|pre-commit|dependencies)",
    r"文档|重构|移除重复|ドキュメント|翻訳$|リファクタ",
)
_NO_BEHAVIOUR = _any(r"\.(?:mdx?|rst|adoc|rtf|png|bmp|svg)$|^(?:docs?|\.github)/|ignore$")
_CHORE_HEADING = _any(
    r"^(?:update )?(?:\w+ )?(?:documentation|docs|specs|specifications)\b|^(?:refactoring|cleanup)\b"
)
_TEST_FIRST = _any(
    r"\b(?:TDD|tests?[ -]first|failing (?:\S+ ){0,2}tests?|(?:must|ensure they) fail)\b",
    r"\bwrite\b.{0,20}\bfirst\b|\((?-i:RED)\)|(?-i:\bRED\b:|\[RED\])|测试(?:先行|优先)",
)
_TEST_HEADING = _any(r"^(?:\w+ )?tests\b")
_NUMBERING = _any(
    r"^(?:(?:(?:Phase|Task|Step|User Story|US|阶段|フェーズ) ?\d[\d.]*+\w?|\d++[.):][\d.]*+"
    r"|[a-z]++ \d++(?=: ))"
    r"[\s:.)\uff1a\u2013\u2014-]+)+"
)


def plain_title(title: str) -> str:
    """A heading or title without its numbers, priority, emphasis and emoji."""
    text = re.sub(
        r"\((?:Priority: )?P\d\)|\bMVP$|\*\*|[\u2600-\u27bf\u200d\ufe0f\U0001f300-\U0001faff]", "", title
    )
    return _NUMBERING.sub("", " ".join(text.split())) or title


def _words(title: str) -> str:
    untagged = re.sub(r"^(?:\[[^\]]*\]\s*|\(optional\)\s*)+", "", plain_title(title[:1000]), flags=re.I)
    return untagged.rstrip(".")


def _why(title: str) -> str | None:
    words = _words(title)
    if "[manual]" in title.lower() or "[human]" in title.lower():
        return "it is marked so"
    found = (why for why, pattern in _FOR_A_PERSON.items() if pattern.search(words))
    return None if _BUILDS.match(words) and not words.endswith(("(manual)", "by hand")) else next(found, None)


def why_for_a_person(item: Item) -> str | None:
    """None if an agent can do it."""
    family = [item, *item.ancestors]
    if any(item.fields.get("status") == "deferred" for item in family):
        return "the list has deferred it"
    if any(item.fields.get("status") == "blocked" for item in family):
        return "the list has it as blocked"
    if any(item.is_optional for item in family):
        return OPTIONAL
    if why := next(filter(None, (_why(item.title) for item in family)), None):
        return why
    if any(_AFTER_THE_WORK.match(_words(section.title)) for section in item.section.path[1:]):
        return "it comes with the pull request or the release, or after it"
    # A wider heading, such as "Tests and manual checks", is also over items for an agent.
    heading = _words(item.section.title)
    return _why(heading) if re.match(r"(?i)manual(?!.* (and|&) )", heading) else None


def only_commits(step: Item) -> bool:
    """Return whether a task's step says to commit its work, which Laneway does."""
    return bool(re.match(r"(?i)(?:commit|stage|`?git (?:add|commit))\b(?!.*\bpush)", _words(step.title)))


def is_out_of_scope(heading: str) -> bool:
    """Return whether a heading, or a label in place of one, says that what follows is not to be done now."""
    text = re.sub(r"</?\w+>", "", heading[:200])
    return bool(_OUT_OF_SCOPE.fullmatch(plain_title(text).strip("*_#>:. \uff1a")))


def names_work(heading: str) -> bool:
    """Return whether a heading reads as a piece of work that is still to do."""
    is_done = re.search(r"(?i)[✓✔✅]|\b(?:done|completed?)\W*$", heading)
    return not is_done and bool(_NUMBERING.match(heading) or _BUILDS.match(_words(heading)))


def lists_criteria(section: Section) -> bool:
    return any(_CRITERIA.search(other.title) for other in section.path if other.level > 1)


def says_criteria(section: Section) -> bool:
    """Return whether the heading leaves no doubt that its boxes are conditions, as `Validation` does."""
    return bool(re.search(r"(?i)\bcriteria\W*$|definition of done", section.title))


def kind_of(item: Item, paths: Sequence[str]) -> Kind:
    """Of an item with nothing open beneath it. `paths` are those that it names."""
    if item.is_open and item.children:
        return Kind.CHECK
    if _also_builds(item):
        return Kind.WORK
    for other in (item, *reversed(item.ancestors)):
        words = _words(other.title)
        for kind, pattern in ((Kind.CHECK, _CHECK), (Kind.TEST, _TEST), (Kind.CHORE, _CHORE)):
            # "Testing and polish", or "Review handling", says too little about the items beneath it.
            is_vague = other is not item and kind is not Kind.CHORE and " and " in words
            if pattern.search(words) and not is_vague:
                return kind
    heading = _words(item.section.title)
    if _TEST_HEADING.match(heading):
        return Kind.TEST
    is_its_subject = any(path.rpartition("/")[2] in item.title for path in paths)
    has_no_code = is_its_subject and all(map(_NO_BEHAVIOUR.search, paths))
    return Kind.CHORE if has_no_code or _CHORE_HEADING.match(heading) else Kind.WORK


def kind_of_task(heading: Item, paths: Sequence[str]) -> Kind:
    """Of a heading that is a whole task. `paths` are those that it changes."""
    words = _words(heading.title)
    if _also_builds(heading):
        return Kind.WORK
    if is_a_trial(heading):
        return Kind.CHECK
    for kind, pattern in ((Kind.CHECK, _CHECK), (Kind.TEST, _TEST), (Kind.CHORE, _CHORE)):
        if pattern.search(words):
            return kind
    return Kind.CHORE if paths and all(map(_NO_BEHAVIOUR.search, paths)) else Kind.WORK


def _also_builds(item: Item) -> bool:
    """Return whether a later clause of the title is work, whatever the first is."""
    later = re.split(r"[,;]? (?:and|then) |[,;] ", _words(item.title))[1:]
    builds = (clause for clause in later if re.match(r"(?i)(?:add|implement|support) ", clause))
    return any(not (_TEST.search(clause) or _CHORE.search(clause)) for clause in builds)


def is_a_trial(item: Item) -> bool:
    """Whether it says to try something, and not whether by hand or with a test."""
    return bool(re.match(r"(?i)(?:test|verify|check|confirm) (?!.*\btests?\b)", _words(item.title)))


def says_test_first(item: Item) -> bool:
    section = item.section
    said = [item.title, *(ancestor.title for ancestor in item.ancestors), section.title]
    if _TEST_HEADING.match(_words(section.title)):
        said += [*section.prose, *(["TDD"] if re.search(r"(?i)tests for", section.title) else [])]
    return any(_TEST_FIRST.search(text[:1000]) for text in said)

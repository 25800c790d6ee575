from dataclasses import replace

import pytest

from kernel.audit import AuditRecord, Receipt, decode, encode
from kernel.digest import digest
from kernel.events import Verb
from kernel.evidence import Approval, Proven
from kernel.intent import Floor, Risk
from kernel.policy import Policy
from tests.support.records import INTENT, checked, claim, decided, enrolled, files, reviewed

CHECKED = checked(enrolled(), files("1"))
MATERIAL = Policy(floors=(Floor(Risk.MATERIAL, ("src",)),))
PLAIN = AuditRecord.of(CHECKED, Policy())
REVIEWED = AuditRecord.of(reviewed(CHECKED), MATERIAL)
OBJECTED = reviewed(CHECKED, claim("a secret", body="a secret", path="a secret"))
WAIVED = AuditRecord.of(decided(OBJECTED, Verb.WAIVE, finding_id="F1"), MATERIAL)
OTHER = AuditRecord.of(reviewed(checked(enrolled(), files("2"))), MATERIAL)
CRITICAL = Approval(INTENT.hash, critical=True)


def proven(check=PLAIN.checks[0], without=("src/a.py",)):
    return replace(PLAIN, prove=("tests/",), qa=replace(PLAIN.qa, proven=Proven(check, digest(without))))


@pytest.mark.parametrize(
    "record",
    [
        PLAIN,
        WAIVED,
        proven(),
        AuditRecord.of(CHECKED, Policy(tests=("src/",))),
        replace(PLAIN, scope=("lib/",), shared=("src/a.py",)),
        replace(REVIEWED, risk=Risk.CRITICAL, approvals=(CRITICAL,)),
        replace(REVIEWED, protected=PLAIN.changes),
        replace(PLAIN, protected=PLAIN.changes, approvals=(Approval(INTENT.hash, changes=PLAIN.changes),)),
    ],
)
def test_a_record_with_all_its_evidence_lacks_nothing_and_reads_back(record):
    assert record.shortfalls(Policy()) == []
    assert decode(AuditRecord, encode(record)) == record


@pytest.mark.parametrize(
    ("record", "shortfall"),
    [
        (replace(PLAIN, scope=("lib/",)), "src/a.py is outside its scope"),
        (replace(PLAIN, changes=OTHER.changes), "checks is for another change"),
        (replace(PLAIN, intent_hash="sha256:0"), "checks is for another change"),
        (AuditRecord.of(CHECKED, Policy(tests=("tests/",))), "fail without its change"),
        (proven(check="sha256:0"), "fail without its change"),
        (proven(without=("src/b.py",)), "fail without its change"),
        (replace(PLAIN, checks=()), "not all of its checks passed"),
        (replace(PLAIN, checks=(*PLAIN.checks, "sha256:0")), "not all of its checks passed"),
        (replace(PLAIN, risk=Risk.MATERIAL), "no review of this change"),
        (replace(REVIEWED, review=OTHER.review), "no review of this change"),
        (replace(REVIEWED, review=replace(REVIEWED.review, angles=("tests",))), "no review of this change"),
        (replace(REVIEWED, risk=Risk.CRITICAL), "no approval"),
        (replace(REVIEWED, risk=Risk.CRITICAL, approvals=(Approval("sha256:0", True),)), "no approval"),
        (replace(PLAIN, protected=PLAIN.changes, approvals=(CRITICAL,)), "protected lines"),
        (AuditRecord.of(OBJECTED, MATERIAL), "finding F1 is open"),
    ],
)
def test_each_missing_piece_is_named(record, shortfall):
    (found,) = record.shortfalls(Policy())
    assert shortfall in found


def test_the_repositorys_rules_hold_whatever_the_record_claims():
    rules = Policy(forbidden=("src/a.py",), floors=(Floor(Risk.MATERIAL, (), ("src",)),))
    assert PLAIN.shortfalls(rules) == [
        "src/a.py is outside its scope",
        "it is material and has no review of this change",
    ]


def test_a_record_publishes_no_goal_command_or_reviewers_words():
    text = encode(WAIVED).decode()
    assert not any(words in text for words in ("secret", INTENT.goal, "check A1"))
    assert '"waived": true' in text


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"\xff", b'{"contract": "laneway/terminal_proof/v1"}', encode(PLAIN)]
)
def test_anything_else_is_no_proof(data):
    with pytest.raises(ValueError):
        decode(Receipt, data)

from integration_guard.train import Role, Train


def built(train, head):
    """Build all that is due. A commit is named by all that it holds."""
    train.realign(head)
    while build := train.next_build(head):
        assert build.parent == head + "".join(entry.ticket for entry in build.ahead)
        build.entry.parent, build.entry.commit = build.parent, build.parent + build.entry.ticket
    return [entry.commit for entry in train.entries]


def train_of(loads):
    train = Train()
    entries = [train.join(ticket) for ticket in loads]
    built(train, "0")
    return train, *entries


def test_each_car_is_built_on_the_one_ahead():
    train, *_ = train_of("abc")
    assert built(train, "0") == ["0a", "0ab", "0abc"]


def test_only_the_first_car_is_ever_decided():
    train, a, b, c = train_of("abc")
    b.fault, c.passed = "broken", True
    assert train.decided("0") == []
    a.passed = True
    assert (train.decided("0"), train.decided("another head")) == ([a], [])


def test_a_landing_costs_no_rebuild():
    train, a, b, _ = train_of("abc")
    a.passed = b.passed = True
    train.leave(a)
    assert (train.realign("0a"), train.decided("0a")) == ([], [b])


def test_a_failed_car_keeps_its_place_and_is_bypassed():
    train, _, b, c, d = train_of("abcd")
    b.fault, c.passed = "broken", True
    assert train.realign("0") == [c, d]
    assert (built(train, "0"), c.passed) == (["0a", "0ab", "0ac", "0acd"], False)


def test_a_failure_is_forgotten_when_what_it_stood_on_fails():
    train, a, b, _ = train_of("abc")
    b.fault = "broken"
    built(train, "0")
    a.fault = "broken"
    assert (built(train, "0"), b.fault) == (["0a", "0b", "0bc"], None)


def test_a_new_head_voids_all_that_was_known():
    train, a, b = train_of("ab")
    a.fault = "broken"
    built(train, "0")
    b.passed = True
    assert (built(train, "1"), a.fault, b.passed) == (["1a", "1ab"], None, False)


def rolled_up(train, head, **options):
    """Build all that is due. The name of a commit that rides ends in `~`."""
    train.realign(head)
    while build := train.next_build(head, **options):
        if build.role is Role.WAIT:
            build.entry.waits = True
        else:
            build.entry.parent, build.entry.commit = build.parent, build.parent + build.entry.ticket
            build.entry.defers = build.role is Role.DEFER
    return [entry.commit and entry.commit + "~" * entry.defers for entry in train.entries]


def rollup_of(loads):
    train = Train(rolls_up=True)
    entries = [train.join(ticket) for ticket in loads]
    rolled_up(train, "0")
    return train, *entries


def test_a_rollup_lands_whole_or_not_at_all():
    train, a, b, c = rollup_of("abc")
    a.passed = c.passed = True
    assert (rolled_up(train, "0"), train.decided("0")) == (["0a~", "0ab~", "0abc"], [])
    b.passed = True
    assert train.decided("0") == [a, b, c]
    train.leave(b)
    assert train.decided("0") == []


def test_the_next_rollup_gathers_until_the_one_ahead_has_landed_and_nobody_is_expected():
    train, a = rollup_of("a")
    train.join("b"), train.join("c")
    assert rolled_up(train, "0") == ["0a", "0ab~", None]
    train.leave(a)
    assert rolled_up(train, "0a", waits_for_more=True) == ["0ab~", None]
    assert rolled_up(train, "0a") == ["0ab~", "0abc"]


def test_when_the_last_fails_the_one_before_closes_and_does_not_wait_for_it_again():
    train, *_, c = rollup_of("abc")
    c.fault = "broken"
    assert rolled_up(train, "0") == ["0a~", "0ab", None]

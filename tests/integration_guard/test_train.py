from integration_guard.train import Train


def built(train, head):
    """Build all that is due. A commit is named by all that it holds."""
    train.realign(head)
    while build := train.next_build(head):
        assert build.parent == head + "".join(car.load for car in build.ahead)
        build.car.parent, build.car.commit = build.parent, build.parent + build.car.load
    return [car.commit for car in train.cars]


def train_of(loads):
    train = Train()
    cars = [train.join(load) for load in loads]
    built(train, "0")
    return train, *cars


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

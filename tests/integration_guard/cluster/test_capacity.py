import pytest

from integration_guard.cluster.capacity import Resources, why_too_large
from kernel.intent import Check, Command

NODES = [Resources(8, 1000), Resources(2, 16000), Resources(2, 16000)]


def asking(**wants):
    return Check(Command.shell("make test"), **wants)


@pytest.mark.parametrize("wants", [{}, {"cpus": 8}, {"cpus": 1e-9}, {"cpus": 1.5, "memory_mb": 16000}])
def test_a_check_fits_where_one_node_has_all_that_it_asks_for(wants):
    assert why_too_large(asking(**wants), NODES) is None


def test_the_cpus_of_one_node_do_not_add_to_the_memory_of_another():
    assert why_too_large(asking(cpus=4, memory_mb=2000), NODES) == (
        "The check `make test` asks for 4 CPUs with 2000 MB,"
        " and the cluster's nodes have 8 CPUs with 1000 MB, 2 CPUs with 16000 MB."
    )


def test_a_check_that_asks_for_nothing_still_needs_a_cpu():
    assert why_too_large(asking(), []) == "The cluster has no node with a CPU."
    assert "asks for 1 CPU," in why_too_large(asking(), [Resources(0.5, 1000)])

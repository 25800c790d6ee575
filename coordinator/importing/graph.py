"""Dependencies that are added one by one, and never form a cycle."""

import heapq
from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter
from typing import Generic, TypeVar

Node = TypeVar("Node")


class AcyclicGraph(Generic[Node]):
    """Sets of nodes are masks: bit `n` stands for node `n`."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._nodes = list(nodes)
        self._bits = {node: 1 << index for index, node in enumerate(self._nodes)}
        self._direct: dict[Node, set[Node]] = {node: set() for node in self._nodes}
        self._before = dict.fromkeys(self._nodes, 0)

    def link(self, node: Node, blockers: Iterable[Node]) -> list[Node]:
        """Lets `node` wait for `blockers`. Returns those that it cannot wait for, as they wait for it."""
        bit, gained, refused = self._bits[node], 0, []
        for blocker in blockers:
            if self._before[blocker] & bit:
                refused.append(blocker)
            elif blocker != node:
                self._direct[node].add(blocker)
                gained |= self._bits[blocker] | self._before[blocker]
        if gained & ~self._before[node]:
            for other, before in self._before.items():
                if other == node or before & bit:
                    self._before[other] |= gained
        return refused

    def blockers(self, node: Node) -> list[Node]:
        """Without those for which it waits through another."""
        implied = 0
        for blocker in self._direct[node]:
            implied |= self._before[blocker]
        nearest = (need for need in self._direct[node] if not implied & self._bits[need])
        return sorted(nearest, key=self._bits.__getitem__)

    def in_order(self, rank: Callable[[Node], int]) -> list[Node]:
        """Each after its blockers, then by rank, then as they were given."""
        sorter, order = TopologicalSorter({node: self.blockers(node) for node in self._nodes}), []
        ready: list[tuple[int, int]] = []
        sorter.prepare()
        while sorter.is_active():
            for node in sorter.get_ready():
                heapq.heappush(ready, (rank(node), self._bits[node].bit_length() - 1))
            order.append(self._nodes[heapq.heappop(ready)[1]])
            sorter.done(order[-1])
        return order

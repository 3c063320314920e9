"""The space that the recordings swept, as a graph of recorded poses, and the ways through it.

Sizes are shares of the spacing: the usual distance between the targets of two different skills.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

TOLERANCE = 0.1
"""No made-up pose is further than this from a recorded one."""
NEAR_TARGET = 0.25
"""Objects stand within this of a target, so a way leaves and enters there as directly as it can."""
_NODE_SPACING = 0.05
_LONGEST_LINK = 1.7 * TOLERANCE  # Its middle is well within the tolerance of its ends.
_MOST_NODES = 4000
_MOST_LINKS = 40  # For each node.
_NEAR_TARGET_COST = 10.0  # What a distance counts for at a target, falling to 1 at NEAR_TARGET.
_WELL_TRAVELLED = 30  # A node with fewer recorded poses near it counts for up to twice its distance.


class Roadmap:
    def __init__(self, poses: np.ndarray, targets: np.ndarray, spacing: float) -> None:
        """`poses` are the (pose, arm) places that the arm went through, and `targets` those where it did its work."""
        self._spacing = spacing
        self._swept = KDTree(poses)
        self.nodes = _spread_out(self._swept, _NODE_SPACING * spacing)
        """Indices into `poses`."""
        self._places = poses[self.nodes]
        self._tree = KDTree(self._places)

        depth = 1 - KDTree(targets).query(self._places)[0] / (NEAR_TARGET * spacing)
        company = self._swept.query_ball_point(self._places, TOLERANCE * spacing, return_length=True)
        loneliness = 1 - company / _WELL_TRAVELLED
        costs = 1 + (_NEAR_TARGET_COST - 1) * depth.clip(0) + loneliness.clip(0)

        count = len(self.nodes)
        ranks = range(2, _MOST_LINKS + 2)  # The nearest node to each is itself.
        lengths, ends = self._tree.query(self._places, ranks, distance_upper_bound=_LONGEST_LINK * spacing)
        starts, rank = np.nonzero(np.isfinite(lengths))
        ends = ends[starts, rank]
        weights = lengths[starts, rank] * (costs[starts] + costs[ends]) / 2
        self._graph = coo_array((weights, (starts, ends)), shape=(count, count)).tocsr()
        self._next_nodes: dict[int, np.ndarray] = {}

    def ways(self, starts: np.ndarray, goals: np.ndarray, length: float) -> tuple[np.ndarray, np.ndarray]:
        """From (way, arm) poses to others: the (way, node) nodes after each start, and whether the way exists.

        Each is followed for at least `length`. One that arrives sooner repeats its last node.
        """
        here = self._tree.query(starts)[1]
        ends = self._tree.query(goals)[1]
        tables = np.stack([self._towards(end) for end in ends.tolist()])
        each = np.arange(len(starts))
        exists = tables[each, here] >= 0
        ends = np.where(exists, ends, here)
        nodes: list[np.ndarray] = []
        travelled = np.zeros(len(starts))
        while not nodes or ((here != ends) & (travelled < length + _LONGEST_LINK * self._spacing)).any():
            following = np.where(exists, tables[each, here], here)
            travelled += np.linalg.norm(self._places[following] - self._places[here], axis=1)
            here = following
            nodes.append(here)
        return self.nodes[np.stack(nodes, axis=1)], exists

    def swept(self, poses: np.ndarray) -> np.ndarray:
        """For (..., arm) poses, whether a recording came within the tolerance."""
        return np.isfinite(self._swept.query(poses, distance_upper_bound=TOLERANCE * self._spacing)[0])

    def _towards(self, goal: int) -> np.ndarray:
        """For each node, the next on its way to `goal`; negative where there is no way."""
        if goal not in self._next_nodes:
            _, following = dijkstra(self._graph, directed=False, indices=goal, return_predecessors=True)
            following[goal] = goal
            self._next_nodes[goal] = following.astype(np.int16)
        return self._next_nodes[goal]


def _spread_out(poses: KDTree, distance: float) -> np.ndarray:
    """Indices of poses that are at least `distance` apart, and that come that near to all the others if they can."""
    covered = np.zeros(poses.n, bool)
    chosen = []
    for index in range(poses.n):  # In the recordings' order, so that even at the limit whole paths are kept.
        if not covered[index]:
            chosen.append(index)
            covered[poses.query_ball_point(poses.data[index], distance)] = True
            if len(chosen) == _MOST_NODES:
                break
    return np.array(chosen)

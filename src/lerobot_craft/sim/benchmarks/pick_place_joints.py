"""Pick-Place with joint positions for state and action."""

from lerobot_craft.sim.benchmarks.pick_place import PickPlace
from lerobot_craft.sim.world import JointWorld


class PickPlaceJoints(PickPlace):
    name = "pick-place-joints"
    robot = JointWorld


BENCHMARK = PickPlaceJoints()

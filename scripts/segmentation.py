"""A segmenter's accuracy against known boundaries, and its speed.

craft collect pick-place --fumbles 0.5 --seed 1 --out fumbled
python scripts/segmentation.py fumbled
python scripts/segmentation.py DATASET --truth 0:34 1:61 --vlm HuggingFaceTB/SmolVLM2-256M-Video-Instruct

A boundary is right if it is within 3 frames of the true one, not counting a stillness between the two.
"""

import argparse
import time
from collections import Counter

import numpy as np

from lerobot_craft.data.dataset import STATE, Dataset, Recording
from lerobot_craft.data.origin import TRUE_LABELS_FILE
from lerobot_craft.segmentation.gripper import arm_dimensions, unwrapped
from lerobot_craft.segmentation.labelling import Segmenter, catalogue_of, read_labels
from lerobot_craft.segmentation.motion import MotionSegmenter
from lerobot_craft.segmentation.vlm import VlmSegmenter

NEAR_FRAMES = 3
STILL = 0.05  # Of the furthest that the arm goes from its first pose.

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("datasets", nargs="+")
parser.add_argument("--truth", nargs="+", help="EPISODE:FRAME of each first boundary. Default: the simulator's")
parser.add_argument("--unnamed", action="store_true", help="Hide the names of the dimensions from the segmenter")
parser.add_argument("--vlm")
parser.add_argument("--server")
args = parser.parse_args()

dataset = Dataset(args.datasets)
truth: dict[int, list[int]] = {}
if args.truth:
    truth = {int(episode): [int(frame)] for episode, frame in (pair.split(":") for pair in args.truth)}
else:
    for folder in dataset.folders:
        labels = read_labels(folder.root / TRUE_LABELS_FILE, dataset.recordings(folder.episodes))
        truth |= {entry.episode: [segment.start for segment in entry.segments[1:]] for entry in labels.episodes}
names = dataset.names(STATE)
arm = arm_dimensions(names, [i for i, name in enumerate(names) if "gripper" not in name and "finger" not in name])
if args.unnamed:
    for folder in dataset.folders:
        for feature in folder.features.values():
            feature["names"] = None


def least_movement(path: np.ndarray) -> float:
    """How far the arm moves, if `NEAR_FRAMES` may be left out at the ends."""
    ways = [path[skipped : len(path) - NEAR_FRAMES + skipped] for skipped in range(NEAR_FRAMES + 1)]
    return min(np.linalg.norm(way - way[0], axis=1).max() for way in ways)


def verdict(recording: Recording, found: list[int]) -> str:
    pairs = [sorted(pair) for pair in zip(found, truth[recording.episode.index], strict=False)]
    apart = [(first, last) for first, last in pairs if last - first > NEAR_FRAMES]
    if not apart:
        return f"within {NEAR_FRAMES} frames"
    path = unwrapped(recording.state[:, arm])
    reach = np.linalg.norm(path - path[0], axis=1).max()
    moved = max(least_movement(path[first : last + 1]) for first, last in apart)
    return "apart by a stillness" if moved < STILL * reach else "wrong"


began = time.monotonic()
instructions = catalogue_of(dataset, None).instructions
segmenter: Segmenter = (
    VlmSegmenter(dataset, args.vlm, args.server) if args.vlm else MotionSegmenter(dataset, instructions)
)
verdicts: Counter[str] = Counter()
for recording in dataset.recordings(episode for episode in dataset.episodes if episode.index in truth):
    transitions, doubt = segmenter(recording, instructions[recording.instruction])
    outcome = "flagged" if doubt or transitions is None else verdict(recording, transitions)
    verdicts[outcome] += 1
    if outcome in ("flagged", "wrong"):
        index = recording.episode.index
        print(f"{dataset.describe(index)} is {outcome}: found {transitions}, true {truth[index]}. {doubt}")
counts = ", ".join(f"{count} {outcome}" for outcome, count in verdicts.most_common())
print(f"Of {len(truth)} episodes: {counts}; {time.monotonic() - began:.1f} s")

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

from lerobot_craft.data.angles import unwrapped
from lerobot_craft.data.dataset import STATE, Dataset, Recording
from lerobot_craft.data.origin import TRUE_LABELS_FILE
from lerobot_craft.segmentation.gripper import arm_dimensions
from lerobot_craft.segmentation.labelling import Segmenter, catalogue_of, read_labels
from lerobot_craft.segmentation.motion import MotionSegmenter
from lerobot_craft.segmentation.movements import distances_from_start
from lerobot_craft.segmentation.vlm import VlmSegmenter

NEAR_FRAMES = 3
STILL = 0.05  # Of the furthest that the arm goes from its first pose.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--truth", nargs="+", help="EPISODE:FRAME of each first boundary. Default: the simulator's")
    parser.add_argument("--unnamed", action="store_true", help="Hide the names of the dimensions from the segmenter")
    parser.add_argument("--vlm")
    parser.add_argument("--server")
    return parser.parse_args()


def true_transitions(dataset: Dataset, given: list[str] | None) -> dict[int, list[int]]:
    """The true boundaries of each episode: those `given` as EPISODE:FRAME, or else the simulator's."""
    truth = {}
    if given:
        for pair in given:
            episode, frame = pair.split(":")
            truth[int(episode)] = [int(frame)]
        return truth
    for folder in dataset.folders:
        labels = read_labels(folder.root / TRUE_LABELS_FILE, dataset.recordings(folder.episodes))
        for entry in labels.episodes:
            truth[entry.episode] = [segment.start for segment in entry.segments[1:]]
    return truth


def named_arm(dataset: Dataset) -> tuple[int, ...]:
    """The arm's dimensions in the state, going by their names alone."""
    names = dataset.names(STATE)
    return arm_dimensions(names, [i for i, name in enumerate(names) if "gripper" not in name and "finger" not in name])


def hide_names(dataset: Dataset) -> None:
    for folder in dataset.folders:
        for feature in folder.features.values():
            feature["names"] = None


def least_movement(path: np.ndarray) -> float:
    """How far the arm moves along a (frame, dimension) path, if `NEAR_FRAMES` may be left out at the ends."""
    length = len(path) - NEAR_FRAMES
    return min(distances_from_start(path[start : start + length]).max() for start in range(NEAR_FRAMES + 1))


def verdict(recording: Recording, arm: tuple[int, ...], found: list[int], true: list[int]) -> str:
    pairs = [sorted(pair) for pair in zip(found, true, strict=False)]
    apart = [(first, last) for first, last in pairs if last - first > NEAR_FRAMES]
    if not apart:
        return f"within {NEAR_FRAMES} frames"
    path = unwrapped(recording.state[:, arm])
    reach = distances_from_start(path).max()
    moved = max(least_movement(path[first : last + 1]) for first, last in apart)
    return "apart by a stillness" if moved < STILL * reach else "wrong"


def main() -> None:
    args = parse_arguments()
    dataset = Dataset(args.datasets)
    truth = true_transitions(dataset, args.truth)
    arm = named_arm(dataset)
    if args.unnamed:
        hide_names(dataset)

    began = time.monotonic()
    instructions = catalogue_of(dataset, None).instructions
    segmenter: Segmenter = (
        VlmSegmenter(dataset, args.vlm, args.server) if args.vlm else MotionSegmenter(dataset, instructions)
    )
    verdicts: Counter[str] = Counter()
    for recording in dataset.recordings(episode for episode in dataset.episodes if episode.index in truth):
        index = recording.episode.index
        transitions, doubt = segmenter(recording, instructions[recording.instruction])
        outcome = "flagged" if doubt or transitions is None else verdict(recording, arm, transitions, truth[index])
        verdicts[outcome] += 1
        if outcome in ("flagged", "wrong"):
            print(f"{dataset.describe(index)} is {outcome}: found {transitions}, true {truth[index]}. {doubt}")
    counts = ", ".join(f"{count} {outcome}" for outcome, count in verdicts.most_common())
    print(f"Of {len(truth)} episodes: {counts}; {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    main()

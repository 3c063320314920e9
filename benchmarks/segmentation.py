"""A segmenter's accuracy against known boundaries.

craft collect pick-place --fumbles 0.5 --seed 1 --out fumbled
python benchmarks/segmentation.py fumbled
python benchmarks/segmentation.py DATASET --truth 0:34 1:61 --vlm HuggingFaceTB/SmolVLM2-256M-Video-Instruct
"""

import argparse
import time

from lerobot_craft.data.dataset import Dataset
from lerobot_craft.data.origin import TRUE_LABELS_FILE
from lerobot_craft.segmentation.motion import MotionSegmenter
from lerobot_craft.segmentation.segment import Segmenter, catalogue_of
from lerobot_craft.segmentation.vlm import VlmSegmenter
from lerobot_craft.skills.labels import Labels

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("--truth", nargs="+", help="EPISODE:FRAME of each first boundary. Default: the simulator's")
parser.add_argument("--vlm")
parser.add_argument("--server")
args = parser.parse_args()

dataset = Dataset(args.dataset)
if args.truth:
    truth = {int(episode): int(frame) for episode, frame in (pair.split(":") for pair in args.truth)}
else:
    truth = {e.episode: e.segments[1].start for e in Labels.read(dataset.root / TRUE_LABELS_FILE).episodes}
instructions = catalogue_of(dataset, None).instructions
segmenter: Segmenter = (
    VlmSegmenter(dataset, args.vlm, args.server) if args.vlm else MotionSegmenter(dataset, instructions)
)
began, errors = time.monotonic(), []
for recording in dataset.recordings([episode for episode in dataset.episodes if episode.index in truth]):
    transitions, doubt = segmenter(recording, instructions[recording.instruction])
    if transitions:
        errors.append(abs(transitions[0] - truth[recording.episode.index]))
    else:
        print(f"Episode {recording.episode.index} is flagged: {doubt}")
print(
    f"{sum(error <= 3 for error in errors)} of {len(truth)} within 3 frames; {len(truth) - len(errors)} flagged;",
    end=" ",
)
print(f"largest error {max(errors, default=None)} frames; {time.monotonic() - began:.1f} s")

"""Small datasets and models made on the spot."""

import hashlib
import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lerobot_craft.data.writer import DatasetWriter, Take

CAMERA = "observation.images.top"
DATA_FILE = "data/chunk-000/file-000.parquet"


def command(name, *args):
    return [str(Path(sys.executable).with_name(name)), *map(str, args)]


def run(name, *args, status=0, **options):
    result = subprocess.run(command(name, *args), capture_output=True, text=True, timeout=400, **options)
    assert result.returncode == status, result.stderr[-3000:]
    return result


def snapshot(folder):
    return {p: hashlib.sha256(p.read_bytes()).digest() for p in Path(folder).rglob("*") if p.is_file()}


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def edit_column(root, name, change):
    table = pq.read_table(root / DATA_FILE)
    values = table[name].to_pylist()
    change(values)
    column = pa.array(values, table[name].type)
    pq.write_table(table.set_column(table.column_names.index(name), name, column), root / DATA_FILE)


def motion(*waypoints):
    """Straight lines through (frames taken, x, y, z, gripper) waypoints."""
    times = np.cumsum([point[0] for point in waypoints])
    values = np.array([point[1:] for point in waypoints], float)
    return np.stack([np.interp(np.arange(times[-1] + 1), times, column) for column in values.T], axis=1)


# The gripper is shut by frame 24, the arm leaves at 26, and the gripper is open again at 60.
REACH = ((0, 0, 0, 0.3, 0), (20, 0.2, 0, 0, 0))
CARRY = (
    (4, 0.2, 0, 0, 0.6),
    (2, 0.2, 0, 0, 0.6),
    (8, 0.2, 0, 0.1, 0.6),
    (14, 0.2, 0.3, 0.1, 0.6),
    (8, 0.2, 0.3, 0, 0.6),
    (4, 0.2, 0.3, 0, 0),
)
LEAVE = ((10, 0.2, 0.3, 0.15, 0),)
PICK_AND_PLACE = motion(*REACH, *CARRY, *LEAVE)


def write_dataset(root, episodes, names=("x", "y", "z", "gripper"), size=(16, 24)):
    """`episodes` are (instruction, states). Each frame's brightness is its number."""
    takes = [
        Take(text, state, state, {CAMERA: [np.full((*size, 3), frame % 256, np.uint8) for frame in range(len(state))]})
        for text, state in episodes
    ]
    writer = DatasetWriter(root, 20, "test", {CAMERA: size}, names, names)
    writer.finish([writer.write_videos(0, takes)])
    return root


@contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()

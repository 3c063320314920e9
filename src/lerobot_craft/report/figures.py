"""Matplotlib figures as SVG."""

import io
from collections.abc import Mapping, Sequence
from itertools import combinations, cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.linalg import qr

from lerobot_craft.formats.runs import History

_LOSS_TITLES = {
    "flow": "Flow matching",
    "skill": "Skill",
    "change": "Skill-changing",
    "preserve": "Skill-preserving",
    "blend": "Blended scenes",
    "bridge": "Bridges",
}
_NOT_LOSSES = {"step", "learning_rate", "gradient_norm"}
_MOST_DIMENSIONS_DRAWN = 3
# Entities are often named by colour, so these are labelled in place and none is a plain red, green, blue or yellow.
_ENTITY_COLOURS = ("#6f52a8", "#0f8b8d", "#8c6d46", "#c2559c", "#5a626c", "#e08a3c")
# With `parse_math` off, a dollar sign in a user's text stays a dollar sign.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _row_of_axes(figure: Figure, count: int) -> list[Axes]:
    """A row of `count` plots."""
    return list(figure.subplots(1, count, squeeze=False)[0])


def loss_curves(histories: Mapping[str, History]) -> bytes:
    """A plot for each loss term, with a line for each run."""
    logged: set[str] = set()
    for history in histories.values():
        logged.update(*history.losses)
    titled = [term for term in _LOSS_TITLES if term in logged]
    terms = titled + sorted(logged - set(titled) - _NOT_LOSSES)
    with rc_context(_STYLE):
        figure = Figure(figsize=(11, 2.6), layout="constrained")
        axes = _row_of_axes(figure, len(terms))
        for axis, term in zip(axes, terms, strict=True):
            for number, history in enumerate(histories.values()):
                entries = [entry for entry in history.losses if term in entry]
                steps = [entry["step"] for entry in entries]
                losses = [entry[term] for entry in entries]
                axis.plot(steps, losses, color=f"C{number}", linewidth=1.2)
            axis.set(title=_LOSS_TITLES.get(term, term), xlabel="Step", ylim=(0, None))
        axes[0].legend(axes[0].lines, list(histories), frameon=False)
        return _svg(figure)


class Fan(NamedTuple):
    title: str
    paths: Mapping[str, np.ndarray]
    """For each entity named, (draw, step, action) paths that start at zero."""


def action_fans(fans: Sequence[Fan]) -> bytes:
    """The picture of the paper's D.2, along the two principal directions of where the paths end."""
    with rc_context(_STYLE):
        figure = Figure(figsize=(5 * len(fans), 4), layout="constrained")
        for axis, (title, paths) in zip(_row_of_axes(figure, len(fans)), fans, strict=True):
            plane = _principal_plane(np.concatenate([bundle[:, -1] for bundle in paths.values()]))
            for (entity, bundle), colour in zip(paths.items(), cycle(_ENTITY_COLOURS), strict=False):
                flat = bundle @ plane.T
                axis.plot(*flat.T, color=colour, alpha=0.35)
                mean_end = tuple(flat[:, -1].mean(axis=0))
                axis.annotate(entity, mean_end, ha="center", bbox={"fc": "white", "ec": colour})
            axis.plot(0, 0, "ko")
            axis.set(title=title, xticks=[], yticks=[])
            axis.set_aspect("equal", "datalim")
        return _svg(figure)


def _principal_plane(points: np.ndarray) -> np.ndarray:
    """The (2, dimension) directions in which (point, dimension) values vary most. A single dimension is repeated."""
    directions = np.linalg.svd(points - points.mean(axis=0)).Vh
    return np.resize(directions, (2, points.shape[1]))


def _telling_dimensions(poses: np.ndarray) -> list[int]:
    """The few dimensions of (frame, dimension) poses that each add the most variance to those chosen before."""
    _, ranking = qr(poses - poses.mean(axis=0), mode="r", pivoting=True)
    return sorted(ranking[:_MOST_DIMENSIONS_DRAWN])


def bridge_map(
    recorded: Sequence[np.ndarray],
    bridges: Sequence[tuple[str, np.ndarray]],
    targets: Mapping[str, np.ndarray],
    names: Sequence[str],
) -> bytes:
    """Paths of (frame, dimension) poses, from up to three sides. Each bridge comes with the entity that it goes to."""
    dimensions = _telling_dimensions(np.concatenate(recorded))
    sides = [list(pair) for pair in combinations(dimensions, 2)] or [[0, 0]]
    colours = dict(zip(targets, cycle(_ENTITY_COLOURS), strict=False))
    with rc_context(_STYLE):
        figure = Figure(figsize=(3.7 * len(sides), 3.6), layout="constrained")
        for axis, side in zip(_row_of_axes(figure, len(sides)), sides, strict=True):
            axis.add_collection(LineCollection([path[:, side] for path in recorded], colors="0.82", linewidths=0.5))
            for entity, path in bridges:
                axis.plot(*path[:, side].T, color=colours[entity], linewidth=1.3)
            for entity, places in targets.items():
                box = {"fc": "white", "ec": colours[entity], "alpha": 0.85, "pad": 1.5}
                centre = tuple(np.median(places[:, side], axis=0))
                axis.annotate(entity, centre, ha="center", va="top", bbox=box, fontsize=8)
            axis.set(xlabel=names[side[0]], ylabel=names[side[1]])
        return _svg(figure)


def curves(labels: Sequence[str], lines: Mapping[str, Sequence[float]], across: str) -> bytes:
    """Success rates against a setting."""
    with rc_context(_STYLE):
        figure = Figure(figsize=(6.5, 3), layout="constrained")
        axis = figure.subplots()
        drawn = [axis.plot(labels, np.multiply(shares, 100), "o-")[0] for shares in lines.values()]
        figure.legend(drawn, list(lines), frameon=False, loc="outside right upper")
        axis.set(xlabel=across, ylabel="Success, %", ylim=(-3, 103))
        return _svg(figure)


def clouds(panels: Mapping[str, Mapping[str, np.ndarray]]) -> bytes:
    """For each panel, groups of (point, 2) positions. Every panel has the same groups."""
    with rc_context(_STYLE):
        figure = Figure(figsize=(4.4 * len(panels) + 1.6, 4), layout="constrained")
        for axis, (title, groups) in zip(_row_of_axes(figure, len(panels)), panels.items(), strict=True):
            drawn = []
            for number, points in enumerate(groups.values()):
                drawn.append(axis.scatter(points[:, 0], points[:, 1], s=12, color=f"C{number}"))
            axis.set(title=title, xticks=[], yticks=[])
        figure.legend(drawn, list(groups), frameon=False, loc="outside right upper")
        return _svg(figure)

"""Matplotlib figures as SVG."""

import io
from collections.abc import Mapping

from matplotlib import rc_context
from matplotlib.figure import Figure

from lerobot_craft.runs import History

_TERMS = {
    "flow": "Flow matching",
    "skill": "Skill",
    "change": "Skill-changing",
    "preserve": "Skill-preserving",
    "blend": "Blended scenes",
}
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def styled() -> rc_context:  # type: ignore[valid-type]
    """Among other things, a dollar sign in a user's text stays a dollar sign."""
    return rc_context(_STYLE)  # type: ignore[arg-type]


def loss_curves(histories: Mapping[str, History]) -> bytes:
    terms = [term for term in _TERMS if any(term in entry for h in histories.values() for entry in h.losses)]
    with styled():
        figure = Figure(figsize=(11, 2.6), layout="constrained")
        axes = figure.subplots(1, len(terms), squeeze=False)[0]
        for axis, term in zip(axes, terms, strict=True):
            for number, history in enumerate(histories.values()):
                entries = [entry for entry in history.losses if term in entry]
                axis.plot([e["step"] for e in entries], [e[term] for e in entries], color=f"C{number}", linewidth=1.2)
            axis.set(title=_TERMS[term], xlabel="Step", ylim=(0, None))
        axes[0].legend(axes[0].lines, list(histories), frameon=False)
        return svg(figure)

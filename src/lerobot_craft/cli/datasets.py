"""The commands that record demonstrations and check them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lerobot_craft as api
from lerobot_craft import defaults
from lerobot_craft.cli import show
from lerobot_craft.cli.options import (
    BENCHMARK_HELP,
    Datasets,
    Json,
    LabelsFile,
    SkillsFile,
    Skip,
    Without,
    parse_episodes,
)
from lerobot_craft.cli.terminal import print_json, stdout_to_stderr

_SCENES_HELP = f"Default: {defaults.SCENES}; {defaults.SO101_SCENES} for so101; {defaults.TELEOP_SCENES} with --teleop."
_IMAGE_SIZE_HELP = (
    f"The pictures' width. Full meshes from 128. Default: {defaults.IMAGE_SIZE}; "
    f"{defaults.SO101_IMAGE_SIZE} for so101; {defaults.TELEOP_IMAGE_SIZE} with --teleop."
)
_FUMBLES_HELP = f"The share of episodes with a failed grasp. Default: {defaults.FUMBLES}."
_DEFAULT_LABELS = Path(defaults.LABELS_FILE)


def collect(
    benchmark: Annotated[str, Argument(help=BENCHMARK_HELP)],
    out: Annotated[Path, Option(help="A new folder for the dataset.")],
    scenes: Annotated[int | None, Option(help=_SCENES_HELP)] = None,
    seed: int = defaults.SEED,
    image_size: Annotated[int | None, Option(help=_IMAGE_SIZE_HELP)] = None,
    teleop: Annotated[str | None, Option(help="Drive the arm yourself: keyboard or spacemouse.")] = None,
    fumbles: Annotated[float | None, Option(help=_FUMBLES_HELP)] = None,
    without: Without = None,
    as_json: Json = False,
) -> None:
    """Record demonstrations in the simulator."""
    with stdout_to_stderr():
        origin = api.collect(
            benchmark,
            out,
            scenes=scenes,
            seed=seed,
            image_size=image_size,
            without=without or [],
            fumbles=fumbles,
            teleop=teleop,
        )
    if as_json:
        print_json(origin)
    else:
        show.collection(origin, out)


def audit(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Datasets, or text files of one instruction a line.")],
    skills: SkillsFile = None,
    write_skills: Annotated[Path | None, Option(help="Write a new skills file to edit.")] = None,
    as_json: Json = False,
) -> None:
    """Show which skills and combinations the data holds, and what is wrong with it."""
    with stdout_to_stderr():
        result = api.audit(*paths, skills=skills, write_skills=write_skills)
    if as_json:
        print_json(result)
    else:
        show.audit(result)


def segment(
    dataset: Datasets,
    out: Annotated[Path, Option(help="The label file. Corrections already in it are kept.")] = _DEFAULT_LABELS,
    skills: SkillsFile = None,
    vlm: Annotated[str | None, Option(help="Ask this vision-language model instead of reading the motion.")] = None,
    server: Annotated[str | None, Option(help="Send frames to this OpenAI-compatible URL.")] = None,
    as_json: Json = False,
) -> None:
    """Find where each skill starts."""
    with stdout_to_stderr():
        labels = api.segment(dataset, out, skills=skills, vlm=vlm, server=server)
    if as_json:
        print_json(labels)
    else:
        show.labels(labels, out)


def review(
    dataset: Datasets,
    labels: Annotated[Path, Option(help="The label file. It is made if it does not exist.")] = _DEFAULT_LABELS,
    skills: SkillsFile = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = defaults.REVIEW_PORT,
    browser: Annotated[bool, Option(help="Open the page.")] = defaults.OPEN_BROWSER,
) -> None:
    """Look at the boundaries in a local page, and correct them."""
    api.review(dataset, labels, skills=skills, port=port, browser=browser)


def preview(
    dataset: Datasets,
    out: Annotated[Path, Option(help="The page to write.")] = Path(defaults.PREVIEW_PAGE),
    labels: LabelsFile = None,
    skills: SkillsFile = None,
    skip: Skip = "",
    seed: Annotated[int, Option(help="Chooses the samples.")] = defaults.SEED,
    as_json: Json = False,
) -> None:
    """See what training will make up: bridges, blends and instructions."""
    skipped = parse_episodes("--skip", skip)
    with stdout_to_stderr():
        summary = api.preview(dataset, out, labels=labels, skills=skills, skip=skipped, seed=seed)
    if as_json:
        print_json(summary)
    else:
        show.preview(summary)

"""The list of commands. `craft --help` shows them in this order, which is that of a user's work."""

import typer

from lerobot_craft.cli import datasets, evaluation, research, training
from lerobot_craft.cli.options import CommandWithSeeds

app = typer.Typer(
    help="Fine-tune LeRobot policies that obey new combinations of demonstrated skills.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command("demo")(training.demo)

app.command("collect")(datasets.collect)
app.command("audit")(datasets.audit)
app.command("segment")(datasets.segment)
app.command("review")(datasets.review)
app.command("preview")(datasets.preview)

app.command("train")(training.train)

app.command("probe")(evaluation.probe)
app.command("eval", cls=CommandWithSeeds)(evaluation.evaluate)
app.command("report")(evaluation.report)
app.command("trials")(evaluation.trials)

app.command("reproduce", cls=CommandWithSeeds)(research.reproduce)
app.command("guide")(research.guide)
app.command("bench")(research.bench)
app.command("gpu-check")(research.gpu_check)

import subprocess
import sys
from dataclasses import dataclass

import draccus
import pytest

from lerobot_policy_craft.draccus_repair import FIRST_STRICT_PYTHON

WITHOUT_THE_REPAIR = """
from dataclasses import dataclass
import draccus

@dataclass
class Settings:
    name: str | None = None

draccus.parse(Settings, args=[])
"""


@dataclass
class Settings:
    episodes: int | None = None
    steps: int = 1


def test_an_optional_field_is_read_as_its_own_type():
    assert draccus.parse(Settings, args=["--episodes=3", "--steps=2"]) == Settings(episodes=3, steps=2)


def test_help_names_the_type_of_an_optional_field(capsys):
    with pytest.raises(SystemExit):
        draccus.parse(Settings, args=["--help"])
    assert "--episodes [int]" in capsys.readouterr().out


@pytest.mark.skipif(sys.version_info < FIRST_STRICT_PYTHON, reason="This Python does not check an option's type")
def test_draccus_still_needs_the_repair():
    unrepaired = subprocess.run([sys.executable, "-c", WITHOUT_THE_REPAIR], capture_output=True, text=True)
    assert "is not callable" in unrepaired.stderr, "draccus is mended: require that release, and delete the repair."

"""The three rates that most of the studies' tables show."""

from collections.abc import Sequence
from typing import NamedTuple

from lerobot_craft.formats.results import Evaluation
from lerobot_craft.formats.tables import Measure

RATE_HEADERS = ("Demonstrated", "Undemonstrated", "Named object first")


class Rates(NamedTuple):
    """In the order of `RATE_HEADERS`."""

    demonstrated: Measure
    undemonstrated: Measure
    named_object_first: Measure

    @classmethod
    def over(cls, results: Sequence[Evaluation]) -> "Rates":
        """`results` are those of one policy, for each evaluation seed."""
        return cls(
            demonstrated=Measure.over([result.demonstrated for result in results]),
            undemonstrated=Measure.over([result.undemonstrated for result in results]),
            named_object_first=Measure.over([result.right_first_entity for result in results]),
        )

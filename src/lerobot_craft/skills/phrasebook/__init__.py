"""All wordings of one kind of task as one, in training and at deployment. `book` is the place to start reading."""

from lerobot_craft.skills.phrasebook.book import Phrasebook

__all__ = ["Phrasebook"]

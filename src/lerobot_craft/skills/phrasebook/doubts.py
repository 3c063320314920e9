"""What in a request may make it mean something other than a trained task with the same things."""

import re
from collections.abc import Collection

from lerobot_craft.skills import lexicon as lx
from lerobot_craft.skills.phrasebook import vocabulary as vo
from lerobot_craft.skills.phrasebook.request import THING, Request

_CHANGES_THE_MEANING = rf"(?:{vo.NEGATION}|{vo.CONDITION}|{vo.REPETITION}|{vo.QUANTITY}|{vo.WHEREABOUTS})"
_WEIGHED_WITH_THE_STEPS = rf"(?:{vo.ANY_VERB}|{vo.PARTICLE}|{lx.PREPOSITION})"
_NO_NOUN = rf"(?:{THING}|{vo.FUNCTION_WORD}|{_WEIGHED_WITH_THE_STEPS}|\w+ly)"
_UNKNOWN = rf"(?!{_NO_NOUN} )\S+"
_NOT_ABSTRACT = rf"(?!(?:\S+ )?{vo.ABSTRACT_NOUN} )"
_GOAL = r" (?:sure|ensure|so|see to it|see that|see the) "
_BE = r"(?:is|are|was|were)"

_UNKNOWN_THINGS = (
    rf" {_UNKNOWN} {THING} ",  # "Purple ball".
    rf" the (?!{THING} )\S+ {THING} ",  # "The open box".
    rf" {THING} (?!\w+ed ){_UNKNOWN} ",  # "Cup holder".
    rf" (?:the|a|an|my|your|his|her|its|our|their|some) (?!{THING} ){_NOT_ABSTRACT}",  # "The floor".
    rf" (?:this|that|these|those) {_NOT_ABSTRACT}{_UNKNOWN} ",
    rf" (?:{lx.TAKE}|{lx.PUT})(?: up)? {_UNKNOWN} ",  # "Grab banana", "give me".
    rf" {THING} (?:.* )?(?:{lx.PREPOSITION}|with) {_NOT_ABSTRACT}{_UNKNOWN} (?!the {THING} )",  # "Ball on floor".
    rf" {THING} and {_UNKNOWN} {lx.PREPOSITION} ",  # "Ball and banana in bowl".
)
_QUESTIONS_AND_REPORTS = (
    rf"(?:^| and) (?:{_BE}|has|does|did|have you|where|why|who|which|how(?! about)) (?!it )(?:\S+ ){{0,3}}{THING} ",
    rf" (?:i|i've|i'll|he|she|they|someone)(?: have| will)? {lx.VERB} ",
    rf" (?:has|had) {lx.VERB} ",
    r" (?:already|did|yesterday|there's|there is|there are) ",
)


def is_doubtful(request: Request, telling: Collection[str]) -> bool:
    """Whether a word may change the meaning. Verbs, particles and prepositions are left to `steps.read_steps`.

    `telling` words are those that set trained tasks apart, as "slowly" may.
    """
    text = f" {request.text} "
    # A preposition counts as one word, so that the "top" of "on top of" is not taken for a side.
    terms = re.findall(rf"(?:{lx.PREPOSITION}|on top|{_CHANGES_THE_MEANING})(?= )|\S+", text)
    for term in terms:
        if re.fullmatch(_WEIGHED_WITH_THE_STEPS, term):
            continue
        if term in telling or re.fullmatch(_CHANGES_THE_MEANING, term):
            return True
    if _states_a_fact(text):
        return True
    shortened = re.sub(r" (?:on top of|on top|inside of)(?= )", " on", text)  # Their last words are no nouns.
    return any(re.search(pattern, shortened) for pattern in (*_UNKNOWN_THINGS, *_QUESTIONS_AND_REPORTS))


def _states_a_fact(text: str) -> bool:
    """Whether it says where or how a thing is. After "make sure" or "so that", the same words state a goal."""
    before_any_goal = re.split(_GOAL, text)[0] + " "
    return bool(re.search(rf" {THING} (?:{_BE}|has been) (?!(?:\S+ )?to )", before_any_goal))

"""The English that the phrasebook knows beyond the parser's lexicon. Upper-case strings are regular expressions.

The lists that matter are those of words that may change a meaning. A word that is in no list is taken as harmless,
unless it stands where it could name or describe a thing.
"""

from typing import NamedTuple

from lerobot_craft.skills import lexicon as lx
from lerobot_craft.skills.lexicon import any_of

# Words that may change the meaning.

NEGATION = r"(?:\w+n't|{})".format(
    any_of(
        "no, not, nope, never, none, nothing, nowhere, neither, nor, cannot, dont, without, except, instead, rather,"
        "avoid, stop, quit, cease, cancel, abort, undo, reverse, opposite, refrain, refuse, resist, prevent, forget,"
        "skip, ignore, forbidden, prohibited, wrong, mistake, bad, fail, miss, pretend, imagine, mime, keep, stay,"
        "remain, hate, dislike, kidding, joking"
    )
)
CONDITION = any_of(
    "if, unless, whether, or, either, otherwise, else, provided, providing, assuming, suppose, in case, as long as,"
    "when, whenever, once, as soon as, before, beforehand, prior, earlier, first, after, until, till, while, meanwhile,"
    "simultaneously, having, during, wait, later, tomorrow"
)
REPETITION = any_of("again, twice, thrice, times, repeat, repeatedly, more, another, too, as well")
QUANTITY = r"(?:\d\S*|{})".format(
    any_of(
        "two, three, four, five, six, seven, eight, nine, ten, both, all, each, every, everything, anything, something,"
        "several, others, half, halfway, partly, partially, slightly, almost, nearly, barely, ajar, little, bit"
    )
)
WHEREABOUTS = "(?:{}|{})".format(
    lx.SIDE,
    any_of(
        "from, out of, outside, around, through, past, against, along, alongside, among, beyond, via, nearby, adjacent,"
        "closer, nearer, further, apart, aside, elsewhere, somewhere, sideways, upright, upside, forward, forwards,"
        "backward, backwards, upward, upwards, downward, downwards, clockwise, anticlockwise, counterclockwise"
    ),
)
OTHER_VERB = any_of(
    "find, look, watch, check, inspect, examine, count, show, point, aim, describe, tell, photograph, weigh, measure,"
    "kick, bounce, flick, shove, smash, crush, break, swap, exchange, replace, hide, hover, wave, dangle, dip, dunk,"
    "rub, scrape, paint, polish, dry, wrap, balance, lean, tip, invert, extract, swing, power, start, light,"
    "fire, activate, tie, glue, tape, attach, connect, compare"
)
"""Verbs of operations that the parser does not know."""
PARTICLE = any_of("up, down, back, away, over, across, on, off, in, inside, out, door")
"""Words that are part of some ways to say an operation. With any other operation they may be a direction."""

# Words that do not.

_AT_YOUR_LEISURE = (
    r"(?:if|when|whenever|once|as soon as)"
    r"(?: (?:you|you're|you'd|you've|it's|that's|it|is|are|be|have|get|got|do|don't|not|wouldn't|a|the|so|too|much))*"
    r" (?:can|could|would|like|mind|please|ready|free|able|kind|possible|convenient|okay|trouble|time|chance|moment"
    r"|minute|second|sec)"
)
_IDIOM = any_of(
    "all right, all the way, that's all, that is all, that's it, all i want is, all i need is, all you need to do is,"
    "at once, take your time, take care, no rush, no hurry, don't forget to, do not forget to, why not, can't you,"
    "won't you, couldn't you, appreciate it, give me a hand, lend a hand, help me out, go ahead, the robot"
)
_IT_WOULD_HELP = r"it would (?:really )?(?:help|be (?:great|good|nice|lovely|helpful)) if"
POLITENESS = f"(?:{_AT_YOUR_LEISURE}|{_IT_WOULD_HELP}|{_IDIOM}|{lx.WITH_THE_ARM}|{lx.COURTESY})"
"""Set phrases that ask for nothing, though their words might."""
ABSTRACT_NOUN = any_of(
    "task, job, goal, aim, step, mission, objective, plan, idea, request, instruction, assignment, chore, thing, turn,"
    "favour, favor, help, care, moment, minute, second, time, convenience, way, end, lot, bunch, million, dear, robot"
)
"""Nouns that cannot be an object or a destination."""
FUNCTION_WORD = any_of(
    "the, a, an, and, then, it, there, to, for, with, so, as, by, where, is, be, been, being, has, have, needs, need,"
    "wants, want, like, should, must, ought, shall, will, would, can, could, may, go, goes, going, belongs, lives,"
    "ends, end, you, you've, i, i'd, we, do, next, today, asap, soon, quick, fast, nice, tight"
)
"""Words that neither name nor describe a thing, even when they stand beside one."""

# Other words for what the parser knows.

CASUAL_PUT = any_of(
    "pop, plop, plonk, plunk, chuck, slip, slot, tuck, sit, rest, shift, tidy, tidy up, stash, add, send, sort,"
    "transport, park, drop off, put away, file, land, pile"
)
CASUAL_TAKE = any_of(
    "take hold of, get hold of, grab hold of, snatch, seize, clasp, pinch, snag, hoist, nab, scoop up, pluck, secure"
)
PRESS = any_of("press, push, tap, click, hit, poke, depress, ring, punch")
"""One operation, where the thing is a button."""
IRREGULAR_VERBS = {"took": "take", "taken": "take", "brought": "bring", "held": "hold", "laid": "lay"}
ANY_VERB = f"(?:{lx.VERB}|{PRESS}|{OTHER_VERB})"


class Saying(NamedTuple):
    """The words with which a clause asks for an operation."""

    key: str
    """One of these must be there."""
    companions: str = ""
    """These may be there too."""


SAYINGS = {
    "open": Saying("open", "pull|push|slide|swing|get|up|out|door"),
    "close": Saying("close|shut", "pull|push|slide|swing|get|up|in|back|door"),
    "turn_on": Saying("on|start|light|fire|activate", "turn|switch|power|flip|flick|put|get|up"),
    "turn_off": Saying("off", "turn|switch|power|flip|flick|shut|get"),
    "press": Saying(f"{PRESS}|activate", "give|get|down|on"),
}
DRAWER_SAYINGS = {"open": Saying("out", "pull|slide"), "close": Saying("in", "push|slide|back")}

# Names.

COLOUR = any_of(
    "red, green, blue, yellow, orange, purple, pink, black, white, grey, brown, cyan, magenta, silver, gold"
)
SAME_THING = {
    "block": "cube",
    "brick": "cube",
    "sphere": "ball",
    "mug": "cup",
    "marker": "pen",
    "dish": "plate",
    "cloth": "towel",
    "hob": "stove",
    "refrigerator": "fridge",
    "carton": "box",
    "trashcan": "bin",
}
"""Nouns that people use for one another, each with the one that stands for its group."""
SPELLINGS = {"gray": "grey", "center": "centre", "knives": "knife", "shelves": "shelf"}

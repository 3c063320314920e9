"""The English that the instruction parser knows. Each name is a regular expression over lower-case words."""


def _any(phrases: str) -> str:
    """A pattern for any of these comma-separated phrases. The longest are tried first."""
    longest_first = sorted((phrase.strip() for phrase in phrases.split(",")), key=len, reverse=True)
    return f"(?:{'|'.join(longest_first)})"


TAKE = _any("pick, pickup, grab, grasp, grip, lift, raise, take, get, hold, fetch, retrieve, collect, remove, unstack")
PUT = _any(
    "put, place, move, set, drop, stack, insert, transfer, bring, carry, lay, store, stow, throw, toss, hang, deposit,"
    "position, return, load, relocate, release, leave, lower, deliver, pack, stick, hand, give, pass"
)
SHOVE = _any("push, pull, slide, drag, sweep, rotate, turn, twist, roll, tilt, pour, scoop, nudge, shift")
"""Verbs whose destination or direction does not fit in an (operation, entity) pair."""
ACT = _any(
    "open, close, shut, press, click, tap, touch, poke, fold, unfold, wipe, clean, flip, shake, stir, toggle, lock,"
    "unlock, screw, unscrew, plug, unplug, zip, unzip, cut, erase, squeeze, straighten, flatten, ring, cover, uncover,"
    "water, empty, fill, reach, tighten, loosen, spin, switch, knock, scrub, spread, peel, wash, rinse, scan"
)
SYNONYMS = {"shut": "close", "switch_on": "turn_on", "switch_off": "turn_off"}
VERB = f"(?:{TAKE}|{PUT}|{SHOVE}|{ACT})"

FILLER = _any(
    "please, robot, can you, could you, now, first, then, next, finally, also, carefully, gently, slowly, quickly,"
    "afterwards, after that, go and, go"
)
SIGN_OFF = _any("please, thanks, thank you, for me")
ARTICLE = _any("the, a, an")
PRONOUN = _any("it, them")
BEYOND_SKILLS = _any(
    "not, don't, don’t, never, without, avoid, except, instead, if, unless, or, either, before, after, until, while,"
    "when, once, all, each, every, everything, twice, again, but, using"
)
"""Negation, choice, reordering and repetition, none of which a plain sequence of skills can say."""

TOWARD = _any("into, in to, onto, on to, to, towards, toward, over to")
UPON = _any("on top of, on the top of, on, in, inside of, inside, within, atop, upon")
BESIDE = _any(
    "next to, close to, beside, near, by, under, underneath, beneath, below, behind, above, over, between, at"
)
PREPOSITION = f"(?:{TOWARD}|{UPON}|{BESIDE})"  # In this order, or "over to" would be read as "over".
SOURCE = _any("from, out of, off of, off")
SIDE = _any("left, right, front, back, middle, center, centre, top, bottom, rear, side, corner, edge, far, near")
DIRECTION = _any(
    "left, right, forward, forwards, backward, backwards, up, down, upward, upwards, downward, downwards, away,"
    "clockwise, counterclockwise, anticlockwise, counter-clockwise, over, aside, in half, shut, open, closed, out"
)

COURTESY = _any(
    "please, pls, kindly, thanks, thank you, for me, for us, hey, hi, hello, ok, okay, alright, just, simply, robot,"
    "can you, could you, would you, will you, would you mind, if you can, if you could, if you would, go ahead and,"
    "i want, i need, i'd like, i would like, i want you to, i need you to, i'd like you to, i would like you to,"
    "you should, you must, you need to, you have to, let's, try to, help me, your task is to, your job is to,"
    "the task is to, the goal is to, task :, time to, it's time to, now, carefully, gently, safely, neatly,"
    "i'd love it if, i'd like it if, it would be great if, do me a favor and, do me a favour and, how about,"
    "remember to, why don't you, we need to, i'd love, we need, we want, cheers, thanks a lot, thank you very much,"
    "be sure to, right now, right away, for now, possibly, all you have to do is, the robot should,"
    "your goal is to, goal :"
)
"""Words that only make a command of a request."""

# The rest is for the phrasebook, which asks whether two wordings mean the same.

WITH_THE_ARM = r"(?:with|using) (?:the |your )?(?:robot )?(?:arm|hand|gripper)"
SEQUENCE = _any("and, &, then, next, finally, lastly, also, afterwards, afterward, after that, after which, go and")
DETERMINER = _any("the, a, an, this, that, my, your")
SPEED = _any("slowly, quickly")

IN = _any("in, into, in to, inside, inside of, within")
ON = _any("on, onto, on to, on top of, on the top of, atop, upon")
TO = _any("to, over to")
SAME_RELATION = {"beside": "next to", "underneath": "under", "beneath": "under", "toward": "towards"}
PARTICLES = {
    "pick": {"up"},
    "place": {"down", "back", "away"},
    "press": {"down", "on"},
    "open": {"up"},
    "close": {"up"},
    "turn_on": {"on"},
    "turn_off": {"off"},
}
"""Words that add nothing to an operation's verb, as in "pick up"."""

PRESS = _any("press, push, tap, click, hit, poke, depress, ring, punch")
"""One operation, where the thing is a button."""
CASUAL_PUT = _any(
    "pop, plop, plonk, plunk, chuck, slip, slot, tuck, sit, rest, shift, tidy, tidy up, stash, add, send, sort,"
    "transport, park, drop off, put away, file, land, pile"
)
CASUAL_TAKE = _any("take hold of, get hold of, grab hold of, snatch, seize, clasp, pinch, snag, hoist, nab")
IRREGULAR_VERBS = {"took": "take", "taken": "take", "brought": "bring", "held": "hold", "laid": "lay"}
COLOUR = _any("red, green, blue, yellow, orange, purple, pink, black, white, grey, brown, cyan, magenta, silver, gold")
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

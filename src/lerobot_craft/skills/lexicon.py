"""The English that the instruction parser knows. Each name is a regular expression over lower-case words."""


def _any(phrases: str) -> str:
    return "(?:" + "|".join(sorted((p.strip() for p in phrases.split(",")), key=len, reverse=True)) + ")"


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
PREPOSITION = f"(?:{BESIDE}|{UPON}|{TOWARD})"
SOURCE = _any("from, out of, off of, off")
SIDE = _any("left, right, front, back, middle, center, centre, top, bottom, rear, side, corner, edge, far, near")
DIRECTION = _any(
    "left, right, forward, forwards, backward, backwards, up, down, upward, upwards, downward, downwards, away,"
    "clockwise, counterclockwise, anticlockwise, counter-clockwise, over, aside, in half, shut, open, closed, out"
)

"""The English that the instruction parser knows. Each name is a regular expression over lower-case words."""


def any_of(phrases: str) -> str:
    """A pattern for any of these comma-separated phrases. The longest are tried first."""
    longest_first = sorted((phrase.strip() for phrase in phrases.split(",")), key=len, reverse=True)
    return f"(?:{'|'.join(longest_first)})"


TAKE = any_of(
    "pick, pickup, grab, grasp, grip, lift, raise, take, get, hold, fetch, retrieve, collect, remove, unstack"
)
PUT = any_of(
    "put, place, move, set, drop, stack, insert, transfer, bring, carry, lay, store, stow, throw, toss, hang, deposit,"
    "position, return, load, relocate, release, leave, lower, deliver, pack, stick, hand, give, pass"
)
SHOVE = any_of("push, pull, slide, drag, sweep, rotate, turn, twist, roll, tilt, pour, scoop, nudge, shift")
"""Verbs whose destination or direction does not fit in an (operation, entity) pair."""
ACT = any_of(
    "open, close, shut, press, click, tap, touch, poke, fold, unfold, wipe, clean, flip, shake, stir, toggle, lock,"
    "unlock, screw, unscrew, plug, unplug, zip, unzip, cut, erase, squeeze, straighten, flatten, ring, cover, uncover,"
    "water, empty, fill, reach, tighten, loosen, spin, switch, knock, scrub, spread, peel, wash, rinse, scan"
)
SYNONYMS = {"shut": "close", "switch_on": "turn_on", "switch_off": "turn_off"}
VERB = f"(?:{TAKE}|{PUT}|{SHOVE}|{ACT})"

FILLER = any_of(
    "please, robot, can you, could you, now, first, then, next, finally, also, carefully, gently, slowly, quickly,"
    "afterwards, after that, go and, go"
)
SIGN_OFF = any_of("please, thanks, thank you, for me")
ARTICLE = any_of("the, a, an")
PRONOUN = any_of("it, them")
BEYOND_SKILLS = any_of(
    "not, don't, don’t, never, without, avoid, except, instead, if, unless, or, either, before, after, until, while,"
    "when, once, all, each, every, everything, twice, again, but, using"
)
"""Negation, choice, reordering and repetition, none of which a plain sequence of skills can say."""

TOWARD = any_of("into, in to, onto, on to, to, towards, toward, over to")
UPON = any_of("on top of, on the top of, on, in, inside of, inside, within, atop, upon")
BESIDE = any_of(
    "next to, close to, beside, near, by, under, underneath, beneath, below, behind, above, over, between, at"
)
PREPOSITION = f"(?:{TOWARD}|{UPON}|{BESIDE})"  # In this order, or "over to" would be read as "over".
SOURCE = any_of("from, out of, off of, off")
SIDE = any_of("left, right, front, back, middle, center, centre, top, bottom, rear, side, corner, edge, far, near")
DIRECTION = any_of(
    "left, right, forward, forwards, backward, backwards, up, down, upward, upwards, downward, downwards, away,"
    "clockwise, counterclockwise, anticlockwise, counter-clockwise, over, aside, in half, shut, open, closed, out"
)

COURTESY = any_of(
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

# The rest is for `phrasebook.gist`, which asks whether two trained wordings mean the same.

WITH_THE_ARM = r"(?:with|using) (?:the |your )?(?:robot )?(?:arm|hand|gripper)"
SEQUENCE = any_of("and, &, then, next, finally, lastly, also, afterwards, afterward, after that, after which, go and")
DETERMINER = any_of("the, a, an, this, that, my, your")

IN = any_of("in, into, in to, inside, inside of, within")
ON = any_of("on, onto, on to, on top of, on the top of, atop, upon")
TO = any_of("to, over to")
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

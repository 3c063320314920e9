"""A loosely worded request as a plain command that the parser can read.

"I'd like the ball in the bowl, thanks" becomes "put thing0 in thing1". Only listed words are dropped or moved. Any
other, such as "don't" or "from", stays in the command, which then matches no trained wording.
"""

import re
from collections.abc import Callable, Collection

from lerobot_craft.skills import lexicon as lx
from lerobot_craft.skills.phrasebook.gist import words
from lerobot_craft.skills.phrasebook.names import Names

_MOST_WORDS_IN_A_NAME = 12
_THING = r"thing\d+"
_START = r"(?:^|(?<= and))"  # Of a clause. Commands have a space before each word and one at the end.
_END = r"(?= and | $)"
_BREAK = rf"(?:{lx.SEQUENCE}|[,;:.!?])"
_ONCE = r"(?:after|once|when)"
_GOES = r"(?:(?:should|must|needs to|has to|is to|to) )?(?:goes|go|belongs|be|ends up|end up|gets)"
_GO_HOME = r"(?:go|return)(?: back)?(?: to)? (?:home|rest)"
_TAKE_OR_PUT = rf"(?:{lx.TAKE}|{lx.PUT})"

type _Rule = tuple[str, str | Callable[[re.Match[str]], str]]
"""A pattern and its replacement, as `re.sub` takes them. Rules apply in order."""

_TIDYING: list[_Rule] = [
    # "1. Grab the ball. 2. Put it in the bowl."
    (rf"(?: step)? \d+(?: [.:])?(?= {lx.VERB} )", " then"),
    (rf"(?<= [,.;]) (?:second|secondly|third|thirdly|last)(?: ,)?(?= {lx.VERB} )", " then"),
    # Other words for what the parser knows.
    (rf" {lx.CASUAL_PUT}(?=(?: \S+)? (?:{_THING}|it) {lx.PREPOSITION} )", " put"),
    (rf" {lx.CASUAL_TAKE}", " take"),
    (rf" fill(?: up)?(?: the)? ({_THING}) with(?: the)? ({_THING})", r" put \2 in \1"),
    (r" let (?:it go|go of it|go)", " release it"),
    (r" power(?= on| off)", " turn"),
    (rf"^ start(?=(?: the)? {_THING})", " turn on"),
    (r" (?:->|→)", " to"),
    (rf" {_ONCE} (?:you're |you are |that's |that is )?(?:done|finished)", " then"),
    (r" (?:after that|followed by)", " then"),
    # Words that add nothing.
    (r" so (?:that )?(?:it is|it's|it ends up)", ""),
    (rf" (?:over|across|right|straight)(?= (?:into|onto|in|on|inside)(?: the)? {_THING})", ""),
    (rf"(?: and| then)+ (?:stop|finish|{_GO_HOME})(?=(?: [.!])? $)", ""),
    (rf" (?:{lx.WITH_THE_ARM}|{lx.COURTESY})", ""),
    (r" (?:start|begin|finish|end) by", ""),
    (rf" (?:{lx.ARTICLE}|my|your|this|that)(?= {_THING})", ""),
    (r" (?:you have|you've|you)", ""),
    # An "is" that states a goal. Elsewhere it states a fact, and stays.
    (r" (?:make sure|ensure)(?: that)?( .*)", lambda match: match[1].replace(" is ", " be ")),
    (rf" ({_ONCE} {_THING}) (?:is|has been)", r" \1 be"),
    (rf" ({_THING}) is where ({_THING}) {_GOES}", r" \2 to \1"),
]
_ORDERING: list[_Rule] = [
    # Punctuation at either end.
    (r"^(?: [,.])*( .+?)(?: [,.!?])* $", r"\1 "),
    # "After A, B", "before B, A", "B after A" and "A before B" all become "A then B".
    (rf"^ {_ONCE}( .+?) ,( .+)", r"\1 then\2"),
    (r"^ before( .+?) ,( .+)", r"\2 then\1"),
    (rf"^((?:(?! {_BREAK} ) \S+)+) {_ONCE}( (?:{lx.VERB}|{_THING}) .+)", r"\2 then\1"),
    (rf" before(?= {lx.VERB} )", " then"),
    # A "first" that leaves the order as it is written.
    (r"^ first", ""),
    (r" first(?=(?: ,| and)* then )", ""),
    # One "and" between clauses.
    (rf"(?: {_BREAK}(?! to ))+", " and"),
    (r"^ and| and(?= $)", ""),
]
_REPHRASING: list[_Rule] = [
    # "Find the ball and put it in the bowl."
    (rf"{_START} (?:go to|go over to|move to|find|locate|see|look for|reach for|approach)(?= {_THING} and )", ""),
    (rf"{_START} go(?= {lx.VERB} )", ""),
    (rf"^ ({_THING}) and( .+?) (?:it|there)", r"\2 \1"),
    # "Pick and place the ball in the bowl."
    (rf" {lx.TAKE}(?: up)? and(?= {lx.PUT} {_THING} )", ""),
    # "The bowl should contain the ball."
    (rf"{_START} ({_THING}) (?:should|must) (?:contain|hold) ({_THING}){_END}", r" put \2 in \1"),
    # "Give the button a press."
    (rf" give ({_THING}) a ({lx.PRESS})", r" \2 \1"),
    # "The ball, into the bowl."
    (rf"^ ({_THING}) and(?= {lx.PREPOSITION} {_THING}{_END})", r" \1"),
    # "Get the drawer open."
    (rf"{_START} (?:get|have) ({_THING}) (open|shut|close){_END}", r" \2 \1"),
    # "Stove on."
    (rf"{_START} ({_THING})(?: {_GOES})? (on|off){_END}", r" turn \2 \1"),
    # "The ball should be put in the bowl", "the ball goes in the bowl", "ball into bowl".
    (rf"{_START} ({_THING})(?: {_GOES})?(?: {lx.PUT})?(?= {lx.PREPOSITION} )", r" put \1"),
    # "The button should be pressed."
    (rf"{_START} ({_THING})(?: {_GOES})? ({lx.VERB}(?: up| on| off)?){_END}", r" \2 \1"),
    # "In the bowl, put the ball."
    (rf"{_START} ({lx.PREPOSITION} {_THING})(?: and)?(?: {lx.PUT}| goes)? ({_THING}|it){_END}", r" put \2 \1"),
    # "Grab the ball put it in the bowl."
    (rf" ({_THING}|it|up)(?= {lx.VERB} )", r" \1 and"),
    # "Carry it over to the bowl and drop it in."
    (
        rf" {_TAKE_OR_PUT}((?: {_THING}| it)?) (?:{lx.TO}|over|above) ({_THING})"
        rf" and {lx.PUT}(?: it)?(?: down)?(?: (in|inside|on)(?: it| top)?)?(?: there)?{_END}",
        lambda match: f" put{match[1]} {match[3] or 'to'} {match[2]}",
    ),
    # "Pull the drawer open."
    (rf" {lx.SHOVE} (open|shut|close)(?= {_THING} )", r" \1"),
    (rf" {lx.SHOVE} ({_THING}|it) and (open|shut|close){_END}", r" \2 \1"),
    # "Open the microwave door."
    (rf" (open|shut|close) ({_THING}) door", r" \1 \2"),
]


def plain_command(text: str, names: Names, telling: Collection[str]) -> tuple[str, dict[str, str]]:
    """The command, and the phrase that each "thing0" in it stands for. `telling` words are never dropped."""
    found, things = _with_things(words(text), names)
    found = [word for word in found if word in telling or not re.fullmatch(lx.SPEED, word)]
    command = f" {' '.join(word if word in telling else _base_form(word) for word in found)} "
    for pattern, replacement in (*_TIDYING, *_ORDERING, *_REPHRASING):
        command = re.sub(rf"(?:{pattern})(?= |$)", replacement, command)
    operations = {thing: names.operations(phrase) for thing, phrase in things.items()}
    command = _with_drawer_verbs(command, things)
    command = _with_held_thing_as_it(command, things, names)
    command = _with_trained_presses(command, things, operations)
    if not re.search(rf" {lx.VERB} ", f" {' '.join(map(_base_form, found))} "):
        command = _with_verbs(command, operations)
    return command.strip(), things


def _with_things(found: list[str], names: Names) -> tuple[list[str], dict[str, str]]:
    """Replace each longest phrase that names something known."""
    replaced = []
    labels: dict[str, str] = {}
    while found:
        lengths = range(min(len(found), _MOST_WORDS_IN_A_NAME), 0, -1)
        length = next((length for length in lengths if _is_name(found[:length], names)), 0)
        if length:
            replaced.append(labels.setdefault(" ".join(found[:length]), f"thing{len(labels)}"))
        else:
            replaced.append(found[0])
        found = found[length or 1 :]
    return replaced, {label: phrase for phrase, label in labels.items()}


def _is_name(found: list[str], names: Names) -> bool:
    return not re.fullmatch(lx.DETERMINER, found[0]) and bool(names.operations(" ".join(found)))


def _base_form(word: str) -> str:
    """Such as "put" for "putting", and "place" for "placed". Words that are no known verb stay as they are."""
    stem = re.sub(r"(?:ing|ed)$", "", word)
    if stem == word:
        return lx.IRREGULAR_VERBS.get(word, word)
    forms = (stem, stem + "e", stem[:-1])
    return next((form for form in forms if re.fullmatch(lx.VERB, form) or re.fullmatch(lx.PRESS, form)), word)


def _with_drawer_verbs(command: str, things: dict[str, str]) -> str:
    """Say "open" for "pull out the drawer", and "close" for "push it in"."""
    for thing in (thing for thing, phrase in things.items() if "drawer" in phrase):
        command = re.sub(rf" (?:pull|slide)(?: out {thing}| {thing} out){_END}", f" open {thing}", command)
        command = re.sub(rf" (?:push|slide)(?: in {thing}| {thing}(?: back)? in){_END}", f" close {thing}", command)
    return command


def _with_held_thing_as_it(command: str, things: dict[str, str], names: Names) -> str:
    """Say "it" for the second name in "pick up the red block and put the cube in the cup"."""

    def clauses(match: re.Match[str]) -> str:
        picked, put = (names.entity("pick", things.get(thing, "")) for thing in (match["picked"], match["put"]))
        return f"{match['lead']} it" if picked and picked == put else match[0]

    lead = rf"(?P<lead> {lx.TAKE}(?: up)? (?P<picked>{_THING})(?: up)? and {lx.PUT})"
    return re.sub(rf"{lead} (?P<put>{_THING})(?= )", clauses, command)


def _with_trained_presses(command: str, things: dict[str, str], operations: dict[str, set[str]]) -> str:
    """Say "press" for "hit the button", if that is the recordings' word."""

    def trained(match: re.Match[str]) -> str:
        verb, thing = match.groups()
        presses = [operation for operation in operations.get(thing, ()) if re.fullmatch(lx.PRESS, operation)]
        if len(presses) != 1 or verb in presses:
            return match[0]
        return f" {presses[0]} {thing}" if presses == ["press"] or "button" in things[thing] else match[0]

    return re.sub(rf" ({lx.PRESS})(?: down)?(?: on)? ({_THING})(?: down)?{_END}", trained, command)


def _with_verbs(command: str, operations: dict[str, set[str]]) -> str:
    """Give each thing that stands alone the only operation that was demonstrated on it."""

    def clause(match: re.Match[str]) -> str:
        known = operations.get(match[1], set())
        if len(known) != 1:
            return match[0]
        (operation,) = known
        verb = "put it to" if operation == "place" else operation.replace("_", " ")
        return f" {verb} {match[1]}"

    command = re.sub(rf"({_THING})(?= {_THING})", r"\1 and", command)
    return re.sub(rf"{_START} ({_THING}){_END}", clause, command)

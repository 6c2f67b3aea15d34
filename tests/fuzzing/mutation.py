"""Changes to an input that keep most of its structure, so that a parser reads on past its syntax checks."""

import copy
import json
import re

NUMBERS = [0, 1, -1, 2, 3, 7, 8, 63, 64, 65, 127, 128, 129, 255, 256, 10**6, 2**31 - 1, 2**31, 2**32, 10**12]
NUMBERS += [2**62, 2**63 - 1, 2**63, -(2**63), 2**64 - 1, 2**64, 2**127, 10**38, -(10**38)]
STRINGS = ["", " ", "\n", "\0", "\x1b[2J", "\u202e", "\ud800", '"', "\\", "{value}", "%s", "../x", "\u0663", "n" * 300]
WORDS = [
    "None",
    "True",
    "...",
    "nan",
    "-inf",
    "1e999",
    "0.5",
    "?",
    "[]",
    "()",
    "{}",
    "[[0]]",
    "@0",
    "%0",
    "n",
    "9" * 5000,
]
WORDS += ["bit", "u8", "i128", "bf16", "f64", "vec(0,())", "u8[0]", "slice(None, None, 0)", "value(bit, 1)"]
ODD_JSON = [None, True, False, 0.5, float("inf"), float("nan"), [], {}, [[]], [None], {"": None}]

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[%@-]?\w+|\s+|.', re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]+")


def mutate_text(text, donor, rng):
    """Replaces, drops or repeats tokens or lines. `donor` is another input, which lends some of its own."""
    tokens, foreign = _TOKEN.findall(text) or [""], _TOKEN.findall(donor) or [""]
    at = rng.choice([i for i, token in enumerate(tokens) if token[-1:].isalnum() or len(token) > 1] or [0])
    match rng.randrange(10):
        case 0 | 1 if numbers := [i for i, token in enumerate(tokens) if _NUMBER.fullmatch(token)]:
            old, new = tokens[rng.choice(numbers)], str(rng.choice(NUMBERS))
            share = rng.choice([0.3, 1])  # A size must often change in all its places to keep the types right.
            tokens = [new if token == old and rng.random() < share else token for token in tokens]
        case 2:
            tokens[at] = rng.choice([*WORDS, *map(str, NUMBERS), *map(json.dumps, STRINGS)])
        case 3:
            old, new = tokens[at], _like(tokens[at], [*foreign, *WORDS], rng)
            tokens = [new if token == old else token for token in tokens]
        case 4:
            del tokens[at : at + rng.randrange(1, 6)]
        case 5:
            start = rng.randrange(len(foreign))
            tokens[at:at] = foreign[start : start + rng.randrange(1, 12)] * rng.choice([1, 1, 2, 200])
        case 6:
            lines = text.split("\n")
            at = rng.randrange(len(lines))
            lines[at : at + rng.randrange(2)] = [rng.choice([*lines, *donor.split("\n")])]
            return "\n".join(lines)
        case 7 if attributes := [i + 1 for i, token in enumerate(tokens[:-1]) if token == "="]:
            tokens[rng.choice(attributes)] = rng.choice([*WORDS, *map(str, NUMBERS), *map(json.dumps, STRINGS)])
        case _:
            tokens[at] = _like(tokens[at], [*tokens, *foreign], rng)
    return "".join(tokens)


def _like(token, others, rng):
    def kind(text):
        return re.sub("[0-9]", "0", re.sub("[A-Z]", "A", re.sub("[a-z]", "a", text[:1])))

    return rng.choice([other for other in others if kind(other) == kind(token)] or others)


def mutate_json(text, donor, rng):
    """Changes one value of a document, which stays valid JSON."""
    try:
        root, foreign = [json.loads(text)], [json.loads(donor)]
        places, lent = list(_places(root)), list(_places(foreign))
    except (ValueError, RecursionError):
        return donor
    parent, key = rng.choice(places)
    old = parent[key]
    match rng.randrange(8), old:
        case 0, _:
            parent[key] = rng.choice([*ODD_JSON, *NUMBERS, *STRINGS])
        case 1, _ if parent is not root:
            del parent[key]
        case 2, list():
            old.insert(rng.randint(0, len(old)), copy.deepcopy(rng.choice(old or ODD_JSON)))
        case 2, _:
            parent[key] = rng.choice([[old], {rng.choice(STRINGS): old}])
        case 3 | 4, _:
            parent[key] = rng.choice([each[at] for each, at in lent if at == key] or [each[at] for each, at in lent])
        case _, bool():
            parent[key] = not old
        case _, int():
            parent[key] = rng.choice([old - 1, old + 1, rng.choice(NUMBERS)])
        case _, str():
            strings = [each[at] for each, at in lent if isinstance(each[at], str)]
            parent[key] = mutate_text(old, rng.choice(strings or STRINGS), rng)
        case _, dict() if old:
            keys = [at for _, at in lent if isinstance(at, str)]
            old[rng.choice(keys or STRINGS)] = old.pop(rng.choice(list(old)))
        case _:
            parent[key] = rng.choice(ODD_JSON)
    return json.dumps(root[0])


def _places(container):
    """Each value inside, as its container and its key. Of a long list of numbers, only the first."""
    keys = list(container) if isinstance(container, dict) else range(len(container))
    is_flat = isinstance(container, list) and all(isinstance(item, int) for item in container)
    for key in keys[:4] if is_flat else keys:
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _places(container[key])


def mutate_bytes(data, rng):
    changed = bytearray(data or b"\0")
    at = rng.randrange(len(changed))
    changed[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.choice([b"", b"\0", b"\xff", b"\xff" * 4, rng.randbytes(1)])
    return bytes(changed)

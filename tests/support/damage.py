"""Seeded damage to PTX text, for holding the front end to its promises on input that nobody wrote."""

import re

_WORD = re.compile(r"[\w$%]+|\s+|.")
_SPARE_WORDS = [
    *'{}[]()<>,;:@!|+-*/%~?=.#"\n\t \0\xa0',
    *("//", "/*", "*/", "::", "<<", "(.u64)", "_", "%r1", "a.x", "n1001", "generic", "WARP_SZ"),
    *("0", "-1", "08", "1000", "0xFFU", "1.5", ".5", "1e3", "0f3F800000"),
    *(".reg", ".global", ".v2", ".b8", ".align", ".func", ".entry", ".pragma", ".loc", ".extern", ".unified", ".ptr"),
]


def damaged(text, random, changes):
    """The text with some words dropped, added, replaced or repeated."""
    words = _WORD.findall(text)
    for _ in range(changes):
        position = random.randrange(len(words) + 1)
        added = random.choices(random.choice([_SPARE_WORDS, words or _SPARE_WORDS]), k=random.randrange(3))
        words[position : position + random.randrange(3)] = added
    return "".join(words)

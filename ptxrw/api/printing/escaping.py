"""Makes the text of users and their files safe to print."""

import re

# Control characters, bytes that were not UTF-8, and marks that hide or reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]")


def inert(text: str) -> str:
    """Replaces the control characters in a user's text, so that it prints as one harmless line."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)

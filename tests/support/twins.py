"""A correct kernel and a faulty one in one text.

`<<text>>` marks what the faulty twin lacks, and `<<right|wrong>>` what it has instead.
"""

import re

_CHOICE = re.compile(r"<<(.*?)(?:\|(.*?))?>>")


def right_and_wrong(text):
    return [_CHOICE.sub(lambda choice, side=side: choice[side] or "", text) for side in (1, 2)]

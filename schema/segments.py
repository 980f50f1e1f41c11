"""How many parts a text message is sent, and billed, as."""

import re
from typing import Literal, NamedTuple

_ESCAPED = "\f^{}\\[~]|€"  # two septets each
_BASIC = (
    "@£$¥èéùìòÇ\nØø\rÅåΔ_ΦΓΛΩΠΨΣΘΞÆæßÉ !\"#¤%&'()*+,-./0123456789:;<=>?"
    "¡ABCDEFGHIJKLMNOPQRSTUVWXYZÄÖÑÜ§¿abcdefghijklmnopqrstuvwxyzäöñüà"
)
_OUTSIDE_GSM = re.compile(f"[^{re.escape(_BASIC + _ESCAPED)}]")
_ESCAPE_PAIR = re.compile(f"[{re.escape(_ESCAPED)}]")
_SURROGATE_PAIR = re.compile("[\U00010000-\U0010ffff]")


class Segments(NamedTuple):
    encoding: Literal["GSM-7", "UCS-2"]
    count: int  # type: ignore[assignment]  # hides tuple.count


def count_segments(text: str) -> Segments:
    if _OUTSIDE_GSM.search(text):
        return Segments("UCS-2", _parts(text, _SURROGATE_PAIR, alone=70, each=67))
    return Segments("GSM-7", _parts(text, _ESCAPE_PAIR, alone=160, each=153))


def _parts(text: str, pair: re.Pattern[str], alone: int, each: int) -> int:
    pairs = [match.start() for match in pair.finditer(text)]
    if len(text) + len(pairs) <= alone:
        return 1
    extra = 0
    for position in pairs:
        # A pair is never split, so one that would start in a part's last unit wastes that unit.
        extra += 2 if (position + extra) % each == each - 1 else 1
    return -(-(len(text) + extra) // each)

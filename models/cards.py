"""Finds payment card numbers in text.

About one long number in thirty passes for a card by its prefix and check digit, so its layout and
the words beside it decide too. Where they leave doubt, the number is masked.
"""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

SHORTEST, LONGEST = 13, 19
CARD_WORD = re.compile(
    r"card|visa|amex|american express|maestro|diners|discover|unionpay|jcb|(?<![a-z])(?:cc|pan)(?![a-z])"
    r"|tarjeta|cart[aeã]|karte|kaart|карт|カード|卡|카드|بطاق",
    re.IGNORECASE,
)

_ISSUED = re.compile(
    r"""4(?:\d{12}|\d{15}|\d{18})                              # Visa
      | (?:5[1-5]|2[3-6])\d{14} | (?:22[2-9]|27[0-2])\d{13}    # Mastercard
      | 3[47]\d{13}                                            # American Express
      | 3(?:0[0-59]|[689]\d)(?:\d{11}|\d{13})                  # Diners Club
      | (?:35|5[06-8]|6\d|8[12])\d{14}(?:\d{3})?               # JCB, Maestro, Discover, UnionPay, RuPay
      | (?:220[0-5]|9792)\d{12}                                # Mir, Troy
    """,
    re.VERBOSE,
)
_DOUBLED = str.maketrans("0123456789", "0246813579")

_GAP = r"\s.\-_+\u00ad\u00b7\u200b-\u200f\u2010-\u2015\u2060\u2212\u30fc\ufeff\uff0d\uff0e"
_RUN = re.compile(rf"\d(?:[{_GAP}]{{0,8}}\d){{{SHORTEST - 1}}}[\d{_GAP}]*")
_GROUP = re.compile(r"\d+")
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
# Exceptions quote text as a repr or a URL.
_ESCAPED_GAPS = ("\\n", "\\r", "\\t", "\\xa0", "%20", "&nbsp;")

_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FO GL NL",
    19: "MK SI",
    20: "AT BA EE KZ LT LU XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "PT",
    26: "IS TR",
    27: "FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HU LB PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU",
    31: "MT SC",
}
_IBAN = "|".join(
    rf"(?:{countries.replace(' ', '|')})\d\d(?:[\s-]?[a-z\d]){{{length - 4}}}"
    for length, countries in _IBAN_COUNTRIES.items()
)
_OTHER_NUMBER = re.compile(
    rf"""(?<![a-z\d])(?:
        (?=[a-z]{{2}}\d\d)(?:{_IBAN})
      | [a-f\d]{{8}}(?:-[a-f\d]{{4}}){{3}}-[a-f\d]{{12}}       # UUID
      | (?=\d*[a-f])[a-f\d]{{24,}}                             # hash
      | (?:19|20)\d\d[-.][01]\d[-.][0-3]\d                     # date
      | 9[1-5]\d\d(?:\ \d{{4}}){{4,5}}\ \d\d(?!/)              # USPS tracking number
    )(?![a-z\d])""",
    re.VERBOSE | re.IGNORECASE,
)

_DOCUMENT = (
    r"(?<![a-z])(?:invoice|inv|order|ord|tracking|shipment|parcel|receipt|ticket|transaction|phone|tel"
    r"|id|rechnungs?|bestell(?:ung)?|facture|factura|commande|pedido)"
)
_LABEL = re.compile(
    rf"{_DOCUMENT}(?P<numbered>[ _-]?(?:number|nummer|no|nr|n°|id|#)\.?(?: is)?)?[ :=#\"'-]*\Z", re.IGNORECASE
)
_CODE_PREFIX = re.compile(r"(?:[A-Z]{2}-?|[a-z]_|\d[A-Za-z]{1,2}|\d\.)\Z")
_DIALLING_PREFIX = re.compile(r"(?<!\w)\+\Z")
_EXPIRY_OR_CODE = re.compile(
    r"\W{0,4}(?:exp|cv[vc]|(?:0?[1-9]|1[0-2]) ?/ ?(?:20)?\d\d(?![\d/]))", re.IGNORECASE
)


def mask_cards(text: str, *, expected: bool = False) -> str:
    """Replace each card number with its last four digits. `expected` says that the field is for a card."""
    if len(text) < SHORTEST or (
        text.isascii() and len(text.encode().translate(None, _NOT_DIGITS)) < SHORTEST
    ):
        return text
    # `plain` keeps the length of `text`, so that a position means the same in both.
    plain = text
    for gap in _ESCAPED_GAPS:
        plain = plain.replace(gap, " " * len(gap))
    if not _RUN.search(plain):
        return text
    plain = _OTHER_NUMBER.sub(lambda found: "~" * len(found[0]), plain)

    pieces: list[str] = []
    done = 0
    for run in _RUN.finditer(plain):
        for start, end, digits in _cards(plain, run, expected):
            mask = f"[card ending {digits[-4:]}]"
            if start >= done:
                pieces += text[done:start], mask
                done = end
            elif end > done and plain[end - 4 : end].isdecimal():
                # Either of two overlapping readings could be the card, so both go, unless the
                # second only adds a security code.
                pieces[-1] = mask
                done = end
    return "".join(pieces) + text[done:] if pieces else text


def _cards(text: str, run: re.Match[str], expected: bool) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and digits of each card in a run of digit groups."""
    groups = list(_GROUP.finditer(text, *run.span()))
    values = [group[0] if group[0].isascii() else "".join(str(int(d)) for d in group[0]) for group in groups]
    for first, group in enumerate(groups):
        if first and len(values[first]) < 4:
            continue
        start = group.start()
        before = text[max(0, start - 40) : start]
        announced = not first and (expected or _mentions_card(before))
        readings = []
        digits = ""
        for last in range(first, min(first + LONGEST, len(groups))):
            digits += values[last]
            if len(digits) > LONGEST:
                break
            if _is_issued(digits):
                readings.append((groups[last].end(), digits, groups[first : last + 1]))
        for end, digits, parts in readings:
            cued = announced or bool(_EXPIRY_OR_CODE.match(text, end))
            laid_out = _is_laid_out(text, parts, digits, alone=len(parts) == len(groups))
            if (laid_out or (cued and not first)) and not _is_labelled(before, parts, digits, cued):
                yield start, end, digits
                break
        else:
            # An expiry or a security code typed straight after the number.
            if announced and len(values[0]) <= 23 and not _LABEL.search(before):
                for length in (16, 15):
                    if len(values[0]) >= length + 3 and _is_issued(values[0][:length]):
                        yield start, start + length, values[0][:length]


def _is_issued(digits: str) -> bool:
    if len(digits) < SHORTEST or not _ISSUED.fullmatch(digits):
        return False
    luhn = digits[-1::-2] + digits[-2::-2].translate(_DOUBLED)
    return (sum(luhn.encode()) - ord("0") * len(luhn)) % 10 == 0


def _mentions_card(before: str) -> bool:
    """Whether a card is named since the previous number."""
    return bool(CARD_WORD.search(_GROUP.split(before)[-1]))


def _is_laid_out(text: str, parts: list[re.Match[str]], digits: str, *, alone: bool) -> bool:
    """Whether the grouping is a card's, rather than a phone number's, a decimal's or a list's."""
    if len(digits) == SHORTEST:  # Barcodes and phone numbers are far more common at this length.
        return False
    gaps = [text[left.end() : right.start()] for left, right in pairwise(parts)]
    if gaps == ["."]:
        return False
    if alone and len(digits) in (15, 16) and ("." not in gaps or len(set(gaps)) == 1):
        return True
    offsets = accumulate(len(part[0]) for part in parts)
    breaks = {offset for offset, gap in zip(offsets, gaps, strict=False) if "\n" not in gap}
    return breaks <= {4, 8, 12, 16} or (len(digits) < 16 and breaks <= {4, 10})


def _is_labelled(before: str, parts: list[re.Match[str]], digits: str, cued: bool) -> bool:
    """Whether what comes just before says that this is some other kind of number."""
    if len(digits) < 16 and _DIALLING_PREFIX.search(before):
        return True
    label = _LABEL.search(before)
    if label and (label["numbered"] or (before.endswith("-") and not before.endswith(" -"))):
        return True
    return not cued and len(parts[0][0]) > 6 and bool(label or _CODE_PREFIX.search(before))

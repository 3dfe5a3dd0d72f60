"""Reading a draft in any language: its figures, its length, and whether it speaks of a refund."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from stepward import Escalate
from stepward.examples.billing.backend import Money, decimals

# Signs and the beginnings of words, with the currencies that they can stand for.
_UNITS = {
    "$ dollar dólar dolar доллар долар ドル 美元 美金 달러 دولار डॉलर buck peso": (
        "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP BRL PHP"
    ),
    "€ euro евро євро ευρώ ユーロ 欧元 歐元 유로 يورو यूरो": "EUR",
    "£ pound pfund livre libra sterlin фунт ポンド 英镑": "GBP EGP",
    "¥ 円 元 日元 엔 yen ien yuan иен": "JPY CNY",
    "₹ rupee रुपय": "INR PKR",
    "₩ 원": "KRW",
    "₽ руб": "RUB",
    "zł": "PLN",
    "% percent prozent cent": "",
}
_CURRENCIES = {unit: codes.split() for units, codes in _UNITS.items() for unit in units.split()}
# A word must not be the end of a longer one, like "cent" in "your recent 49.00 USD payment".
_NAMED = "|".join((r"(?<![^\W\d])" if unit.islower() else "") + re.escape(unit) for unit in _CURRENCIES)
_UNIT = rf"(?<![A-Za-z])[A-Z]{{3}}(?![A-Za-z])|(?i:{_NAMED})"
# A unit between two numbers belongs to the second, as in "on 1 December 2026 $49 was paid".
_FIGURE = re.compile(
    rf"(?:(?P<before>{_UNIT}) ?)?"
    r"(?P<number>\d{1,3}(?:[ '’]\d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,٫٬]\d+)*)"
    rf"(?: ?(?P<after>{_UNIT})(?! ?\d))?"
)

_REFUND = re.compile(
    r"refund|reimburs|money back|(?:pay|paid|credit|credited) (?:\w+ ){0,2}back"
    r"|erstatt|geld zurück|rückzahl|zurückzahl|zurücküberw|gutschrift|gutgeschrieben"
    r"|rembours|reembols|devoluci|devolução|devolver|reintegr|estorn|rimbors|ramburs"
    r"|terugbeta|terugstort|geld terug|återbetal|tilbakebetal|tilbagebetal|refusjon|refusion|hyvit"
    r"|\bzwrot|zwróci|vrácení|vrátíme|visszatérít|\biade|επιστροφή|επιστρέψ"
    r"|возврат|верн[её]м|возмещ|поверн|відшкод|استرداد|استرجاع|החזר|रिफंड|रिफ़ंड|धनवापसी"
    r"|返金|払い戻|退款|退还|退還|退回|환불|คืนเงิน|hoàn tiền|hoàn lại|pengembalian",
    re.IGNORECASE,
)

# Scripts that put no spaces between words, and about how many characters make one word.
_UNSPACED = {
    re.compile(r"[\u3040-\u30ff\u3400-\u9fff]"): 2,  # Japanese and Chinese.
    re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"): 5,  # Thai, Lao, Burmese and Khmer.
}


class _Figure(NamedTuple):
    written: str
    number: str
    units: tuple[str, ...]

    @property
    def groups(self) -> list[str]:
        return re.findall(r"\d+", self.number)

    def value(self, currency: str) -> Decimal:
        """Three digits after the last mark are thousands, unless the currency has three decimals."""
        *whole, last = self.groups
        if whole and self.number[-len(last) - 1] in ".,٫" and (len(last) != 3 or decimals(currency) == 3):
            return Decimal(f"{''.join(whole)}.{last}")
        return Decimal("".join(self.groups))

    def states(self, amount: Decimal, currency: str) -> bool:
        fits = (unit == currency or currency in _CURRENCIES.get(unit.lower(), ()) for unit in self.units)
        return all(fits) and self.value(currency) == amount


def _figures(text: str) -> Iterator[_Figure]:
    for match in _FIGURE.finditer(unicodedata.normalize("NFKC", text).replace("*", "")):
        yield _Figure(match[0], match["number"], tuple(filter(None, match.group("before", "after"))))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def unknown_figures(draft: str, facts: object) -> list[str]:
    """The draft's figures that are not in the facts, which write their amounts like "1,200.00 USD".

    No list holds every language's words for money, so every number must be accounted for: as an amount,
    or, with no currency beside it, as a count up to nine or as part of a date or an id.
    """
    known = [figure for text in _texts(to_jsonable_python(facts)) for figure in _figures(text)]
    amounts = {(figure.value(unit), unit) for figure in known for unit in figure.units}
    parts = {Decimal(group) for figure in known if not figure.units for group in figure.groups}
    parts |= {year - 2000 for year in parts if 2000 <= year < 2100}

    def accounted_for(figure: _Figure) -> bool:
        if any(figure.states(*amount) for amount in amounts):
            return True
        return not figure.units and (len(figure.number) == 1 or parts >= set(map(Decimal, figure.groups)))

    return [figure.written for figure in _figures(draft) if not accounted_for(figure)]


def require_known_figures(draft: str, facts: object) -> None:
    if unknown := unknown_figures(draft, facts):
        message = f"The draft states {', '.join(unknown[:5])}, which no tool returned."
        raise Escalate(message, code="unverified_amount")


def states(draft: str, amount: Money) -> bool:
    return any(figure.states(amount.major, amount.currency) for figure in _figures(draft))


def count_words(text: str) -> int:
    count = 0
    for script, length in _UNSPACED.items():
        text, characters = script.subn(" ", text)
        count += -(-characters // length)
    return count + sum(any(map(str.isalnum, word)) for word in text.split())


def mentions_refund(text: str) -> bool:
    """A promise cannot be told from a denial by its words, so this finds both."""
    return bool(_REFUND.search(unicodedata.normalize("NFKC", text)))

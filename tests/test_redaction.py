import copy
import random
import re
import uuid
from datetime import datetime, timedelta

import pytest
from pydantic import ValidationError

from stepward.models.redaction import Redaction

RULES = Redaction()
VISA = "4111111111111111"
MASK = "[card ending 1111]"
ISSUERS = [("4", 16), ("51", 16), ("2221", 16), ("2720", 16), ("34", 15), ("37", 15), ("36", 14)]
ISSUERS += [("6011", 16), ("65", 16), ("3528", 16), ("62", 16), ("2200", 16), ("6759", 16)]
GAPS = ["", " ", "  ", "-", " - ", ".", "\u00a0", "\u202f", "\u2013", "\n", "\r\n", "\t", "\u200b", "\u3000"]
ZEROS = "0０٠۰०"


def digits(rng, count):
    return "".join(rng.choices("0123456789", k=count))


def card(rng):
    prefix, length = rng.choice(ISSUERS)
    body = prefix + digits(rng, length - len(prefix) - 1)
    total = sum(sum(divmod(int(d) * (2 - i % 2), 10)) for i, d in enumerate(reversed(body)))
    return body + str(-total % 10)


def typed(rng, number):
    groups = re.findall("....", number) if len(number) == 16 else [number[:4], number[4:10], number[10:]]
    zero = ord(rng.choice(ZEROS))
    return rng.choice(GAPS).join(groups).translate({ord("0") + n: zero + n for n in range(10)})


def iban(rng):
    country, length = rng.choice([("DE", 18), ("AT", 16), ("ES", 20), ("FR", 23), ("PL", 24), ("CH", 17)])
    account = digits(rng, length)
    check = 98 - int(account + "".join(str(int(c, 36)) for c in country) + "00") % 97
    return rng.choice(["", " "]).join(re.findall(".{1,4}", f"{country}{check:02}{account}"))


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (VISA, MASK),
        (f"**{VISA}**.", f"**{MASK}**."),
        ("4111 1111 1111 1111 12/27 123", f"{MASK} 12/27 123"),
        (f"{VISA}exp12/27", f"{MASK}exp12/27"),
        (f"card {VISA}1227", f"card {MASK}1227"),
        (f"it is{VISA}", f"it is{MASK}"),
        (f"VISA{VISA}", f"VISA{MASK}"),
        (f"カード番号は{VISA}です", f"カード番号は{MASK}です"),
        ("41111111111\n11111", MASK),
        (" ".join(VISA), MASK),
        ("41111 111 1111 1111", MASK),
        ("order 1234 4111 1111 1111 1111", f"order 1234 {MASK}"),
        ("2027-01-02 4111-1111-1111-1111", f"2027-01-02 {MASK}"),
        (f"{VISA} 5555555555554444", f"{MASK} [card ending 4444]"),
        (f"DE89 3704 0044 0532 0130 00 {VISA}", f"DE89 3704 0044 0532 0130 00 {MASK}"),
        ("Please pay this invoice: 4111 1111 1111 1111", f"Please pay this invoice: {MASK}"),
        (f"Pay this invoice: {VISA} 12/27", f"Pay this invoice: {MASK} 12/27"),
        (f"The card for my order: {VISA}", f"The card for my order: {MASK}"),
        ("visa 4222222222222", "visa [card ending 2222]"),
        ("6205 5000 0000 0000 004", "[card ending 0004]"),
        (repr("4111\xa01111\n1111 1111"), repr(MASK)),
        ("/pay?q=use%204111%201111%201111%201111", f"/pay?q=use%20{MASK}"),
        ("q=4111+1111+1111+1111", f"q={MASK}"),
        (f"\ud800\0{VISA}", f"\ud800\0{MASK}"),
    ],
)
def test_masks_a_card_and_nothing_around_it(text, masked):
    assert RULES.text(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "4111111111111112",
        "1234567812345670",
        f"invoice {VISA}",
        f"My card was charged twice for order #{VISA}",
        "Order number: 4111 1111 1111 1111",
        "INV-4111-1111-1111-1111",
        f"txn_{VISA}",
        '{"requester_id": 38520000023237}',
        f'{{"order_id": "{VISA}"}}',
        f"0.{VISA}",
        "4111.111111111111",
        "4222222222222",
        "+378282246310005",
        "41111111-1111-1111-8111-111111111111",
        f"ab{VISA}cdef0123456789",
    ],
)
def test_leaves_other_numbers_alone(text):
    assert RULES.text(text) is text


def test_any_card_as_typed_keeps_only_its_last_four_digits():
    rng = random.Random(1)
    for _ in range(3000):
        number = card(rng)
        before = rng.choice(["", "Use ", "card: ", "(", "番号", "I paid $12.50 with\n"])
        after = rng.choice(["", ".", ")", " 12/27", " cvv 123", ", thanks", " 123"])
        text = before + typed(rng, number) + after
        assert RULES.text(text) == f"{before}[card ending {number[-4:]}]{after}", text


def test_a_card_among_other_numbers_never_shows_more_than_four_digits():
    rng = random.Random(2)
    for _ in range(3000):
        before, after = digits(rng, rng.randint(1, 10)), digits(rng, rng.randint(1, 10))
        masked = RULES.text(f"{before} {typed(rng, card(rng))} {after}")
        assert re.fullmatch(rf"({before} )?\[card ending \d{{4}}\]( {after})?", masked), masked


def test_everyday_numbers_are_never_mangled():
    rng = random.Random(3)
    for _ in range(1500):
        moment = datetime(2027, 1, 1) + timedelta(seconds=rng.uniform(0, 3e8))
        for text in (
            iban(rng),
            str(uuid.UUID(int=rng.getrandbits(128))),
            str(uuid.UUID(digits(rng, 32))),
            f"{moment} {moment:%Y%m%d%H%M%S} {moment:%d.%m.%Y %H.%M.%S}",
            f"{moment.timestamp() * 1e3:.0f} {moment.timestamp() * 1e6:.0f}",
            f"+49 {digits(rng, 3)} {digits(rng, 4)} {digits(rng, rng.randint(4, 6))}",
            " ".join(f"415-{digits(rng, 3)}-{digits(rng, 4)}" for _ in range(3)),
            f"40{digits(rng, 1)}-{digits(rng, 7)}-{digits(rng, 7)}",
            " ".join(re.findall(".{1,4}", "9400" + digits(rng, 18))),
            f"1Z999AA1{digits(rng, 10)}",
            f"tracking number {card(rng)}",
            f"{rng.random()} {rng.uniform(0, 9999)}",
        ):
            assert RULES.text(text) == text


@pytest.mark.parametrize("patterns", [(), (r"\d{4}",), (r"[a-z]+",), (r"\b\d", r"\S+@\S+"), (r"^.", r"\] ")])
def test_masking_twice_changes_nothing(patterns):
    rng = random.Random(4)
    rules = Redaction(patterns=patterns, fields=("pin",))
    words = ["card", "order", "+", "12/27", "4242", "4242 4242", "a@b", MASK, "DE89", "1"]
    for _ in range(400):
        parts = [rng.choice([*words, typed(rng, card(rng)), digits(rng, 4)]) for _ in range(8)]
        text = "".join(part + rng.choice(GAPS) for part in parts)
        once = rules.apply({"message": text, "pin": 1, "more": [{text: text, "card": text}]})
        assert rules.apply(once) is once


@pytest.mark.parametrize("unit", ["4", "4 ", "4000 ", "4242 ", "4" + " " * 9, "a1", "DE12 ", "٤", "card 4"])
def test_hostile_text_ends_and_hides_no_card(unit):
    # Quadratic work on this much text would run into the suite's timeout.
    assert RULES.text(unit * (100_000 // len(unit)) + f", use {VISA}").endswith(MASK)


@pytest.mark.parametrize(
    "key",
    ["id", "ID", "account_id", "orderId", "userID", "ids", "invoice_number", "Order No.", "trackingNumber"],
)
def test_identifier_fields_are_exempt(key):
    value = {key: VISA, "nested": [{key: [VISA, int(VISA)]}]}
    assert RULES.apply(value) is value


@pytest.mark.parametrize("key", ["card_number", "cardNumber", "number", "account_number", "paid", "order", 7])
def test_other_fields_are_not(key):
    for number in (VISA, int(VISA), float(VISA)):
        assert RULES.apply({key: number}) == {key: MASK}


def test_an_exemption_does_not_reach_into_an_object():
    assert RULES.apply({"id": {"note": VISA}}) == {"id": {"note": MASK}}


def test_copies_only_what_changes():
    value = {"clean": [1, 2.5, None, True, float("inf"), 10**5000, {"a": "b"}], "notes": ("x", VISA)}
    original = copy.deepcopy(value)
    masked = RULES.apply(value)
    assert masked["notes"] == ("x", MASK)
    assert masked["clean"] is value["clean"]
    assert value == original


def test_keys_are_masked_and_no_value_is_lost():
    assert RULES.apply({VISA: 1, "4111 1111 1111 1111": 2}) == {MASK: 1, f"{MASK}#1": 2}


def test_a_contracts_own_rules():
    rules = Redaction(patterns=(r"\d{3}-\d\d-\d{4}",), fields=("api_key", "tax_id"), keep=("voucher",))
    value = {"apiKey": {"a": 1}, "tax_id": 7, "api_key": None, "voucher": VISA, "user_id": "078-05-1120"}
    assert rules.apply(value) == {
        "apiKey": "[redacted]",
        "tax_id": "[redacted]",
        "api_key": None,
        "voucher": VISA,
        "user_id": "[redacted]",
    }
    assert Redaction.model_validate_json(rules.model_dump_json()) == rules
    assert Redaction(cards=False).text(VISA) == VISA


@pytest.mark.parametrize(("pattern", "fault"), [("(", "not a regular expression"), (r"\d*", "empty text")])
def test_a_bad_pattern_is_refused_where_it_is_defined(pattern, fault):
    with pytest.raises(ValidationError, match=fault):
        Redaction(patterns=(pattern,))

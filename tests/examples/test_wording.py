import pytest

from stepward.examples.billing.backend import Money
from stepward.examples.billing.wording import count_words, mentions_refund, unknown_figures


def facts(minor, currency):
    return {"number": "INV-1001-2612", "due_on": "2026-12-31", "total": Money(minor=minor, currency=currency)}


@pytest.mark.parametrize(
    ("minor", "currency", "drafts"),
    [
        (
            123456,
            "EUR",
            ["1.234,56 €", "€1,234.56", "1 234,56 euros", "1\u202f234,56\u00a0€", "EUR 1'234.56"],
        ),
        (
            123456,
            "EUR",
            ["1234,56 евро.", "1,234.56欧元", "**1,234.56** EUR", "١٬٢٣٤٫٥٦ يورو", "€ 1.234,56, danke"],
        ),
        (
            4900,
            "USD",
            ["$49", "US$49.00", "49,00 $", "49 dólares", "$49.", "49.0 USD", "49,- USD", "$49 USD"],
        ),
        (
            4900,
            "USD",
            ["On 31 December 2026 $49 is due", "INV-1001-2612 (49.00 USD)", "in 3-5 days, 2 tries"],
        ),
        (4900, "USD", ["31.12.2026", "12/31/26", "2026-12-31", "2026年12月31日", "Dec 31, 2026", "the 31st"]),
        (12000, "JPY", ["12,000円", "¥12,000", "１２，０００円", "12.000 JPY", "12000 yen"]),
        (12000, "USD", ["your recent 120.00 USD payment", "bien 120 $", "INV-1001-2612 120.00 USD"]),
        (12345600, "INR", ["₹1,23,456.00", "1,23,456 rupees"]),
        (5120, "KWD", ["5.120 KWD", "KWD 5,120", "5.12 dinars"]),
    ],
)
def test_a_true_figure_passes_however_it_is_written(minor, currency, drafts):
    assert [unknown_figures(draft, facts(minor, currency)) for draft in drafts] == [[]] * len(drafts)


@pytest.mark.parametrize(
    "draft",
    [
        *("$4900", "4900", "$4.90", "$49.01", "$490", "49.000 USD", "$1,049.00", "$98.00", "1 049,00 $"),
        *("49,00 €", "£49", "49 CAD", "49円", "49%", "49 cents", "$49 EUR"),
        *("$31", "12 dollars", "2026 USD", "$5", "5 €", "$12.31", "USD 1001"),
        *("500 naira", "500 บาท", "٥٠٠ دولار", "５００ドル", "**$**31", "$49.00 and a $10 fee"),
    ],
)
def test_any_other_amount_is_found(draft):
    assert unknown_figures(draft, facts(4900, "USD"))


def test_yen_have_no_cents():
    assert unknown_figures("¥120.00", facts(12000, "JPY")) == ["¥120.00"]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("It's paid — thank you !", 4),
        ("one\ntwo\u00a0three", 3),
        ("결제가 완료되었습니다", 2),
        ("आपका भुगतान हो गया है", 5),
        ("支払" * 130, 130),
        ("请求书 INV-1 已付", 4),
        ("ชำระแล้ว" * 5, 8),
    ],
)
def test_words_are_counted_in_scripts_without_spaces_too(text, count):
    assert count_words(text) == count


def test_refunds_are_recognised_in_many_languages():
    promises = [
        *("We'll REFUND it", "You will get your money back", "We will pay you back", "Wir erstatten das"),
        *("Nous vous rembourserons", "Le haremos un reembolso", "Faremos o estorno", "Ti rimborseremo"),
        *("Мы вернём деньги", "返金いたします", "我们会退款", "환불해 드리겠습니다", "سيتم استرداد المبلغ"),
    ]
    assert [text for text in promises if not mentions_refund(text)] == []
    harmless = [
        "Your invoice is paid.",
        "Write back any time.",
        "Ihre Rechnung ist offen.",
        "お支払い済みです",
    ]
    assert [text for text in harmless if mentions_refund(text)] == []

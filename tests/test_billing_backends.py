"""One contract for both billing back ends, then what is particular to each."""

import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import stripe

from stepward.errors import ConfigurationError
from stepward.examples.billing.backend import KEY_LIFETIME, Invoice, Money, open_billing, open_helpdesk
from stepward.examples.billing.sample import ACCOUNTS, SampleBilling, SampleHelpdesk
from stepward.examples.billing.stripe_backend import StripeBilling
from stepward.flow.signals import Escalate, Refuse, Unavailable
from tests.support.stripe_server import API_KEY, KEY_SECONDS, StripeServer, error

ACCOUNT = {account.story: account_id for account_id, account in ACCOUNTS.items()}
PAID = ACCOUNT["paid"]
CREATE_REFUND = "POST /v1/refunds"


def usd(minor):
    return Money(minor=minor, currency="usd")


def latest(billing, story="paid"):
    return ACCOUNT[story], billing.latest_invoice(ACCOUNT[story]).id


@pytest.fixture(scope="module")
def running_server():
    server = StripeServer()
    yield server
    server.close()


@pytest.fixture
def server(running_server):
    """Stripe, holding the sample ledger's accounts."""
    running_server.reset()
    for account_id, account in ACCOUNTS.items():
        running_server.add("customer", id=account_id, metadata={"user_ids": f"u_0, {account.user_id}"})
        for bill in reversed(account.bills):
            running_server.add_invoice(account_id, *bill[:3], currency=bill.currency.lower())
    return running_server


@pytest.fixture
def on_stripe(server):
    return StripeBilling(API_KEY, base_url=server.url, timeout=60)


@pytest.fixture
def on_sample(tmp_path):
    return SampleBilling(tmp_path / "ledger.db")


@pytest.fixture(params=["on_sample", "on_stripe"])
def billing(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("minor", "currency", "display"),
    [
        (120000, "usd", "1,200.00 USD"),
        (12000, "JPY", "12,000 JPY"),
        (5120, "KWD", "5.120 KWD"),
        (0, "EUR", "0.00 EUR"),
    ],
)
def test_money_is_shown_with_its_currencys_decimals(minor, currency, display):
    assert Money(minor=minor, currency=currency).model_dump()["display"] == display


class TestContract:
    def test_membership(self, billing):
        assert billing.is_member(PAID, "u_1001")
        for user_id in ("u_1002", "u_100", ""):
            assert not billing.is_member(PAID, user_id)
        for account_id in ("unknown", "", "..", f"{PAID}?x=1"):
            assert not billing.is_member(account_id, "u_1001")

    @pytest.mark.parametrize(
        ("story", "state", "paid", "outstanding"),
        [
            ("paid", "paid", "49.00 USD", 0),
            ("open", "unpaid", "0.00 USD", 12000),
            ("failed payment", "failed", "0.00 USD", 7900),
            ("double charge", "overpaid", "98.00 USD", 0),
            ("paid in yen", "paid", "12,000 JPY", 0),
            ("pending payment", "pending", "0.00 EUR", 8900),
        ],
    )
    def test_payment_status(self, billing, story, state, paid, outstanding):
        invoice = billing.latest_invoice(ACCOUNT[story])
        status = billing.payment_status(ACCOUNT[story], invoice.id)
        assert (status.state, status.paid.display, invoice.outstanding.minor) == (state, paid, outstanding)
        assert any(payment.failure for payment in status.payments) == (state == "failed")

    def test_a_paid_invoice_does_not_hide_an_older_debt(self, billing):
        invoice = billing.latest_invoice(ACCOUNT["older unpaid invoice"])
        assert invoice.status == "paid"
        assert [older.outstanding for older in invoice.older_unpaid] == [usd(3900)]
        assert Invoice.model_validate_json(invoice.model_dump_json()) == invoice

    @pytest.mark.parametrize("account_id", [ACCOUNT["no invoice"], "unknown", ""])
    def test_no_invoice(self, billing, account_id):
        with pytest.raises(Refuse, match="no invoice"):
            billing.latest_invoice(account_id)

    @pytest.mark.parametrize(
        ("story", "code"),
        [("conflicting data", "payment_data_conflict"), ("missing payment data", "payment_data_missing")],
    )
    def test_doubtful_data_go_to_a_person(self, billing, story, code):
        invoice = latest(billing, story)
        for call in (billing.payment_status, lambda *ids: billing.refund(*ids, usd(1), key="k")):
            with pytest.raises(Escalate) as raised:
                call(*invoice)
            assert raised.value.code == code

    def test_another_accounts_invoice_looks_like_none(self, billing):
        owner, theirs = latest(billing, "large invoice")
        billing.refund(owner, theirs, usd(1), key="k")
        for invoice_id in (theirs, "in_unknown", ""):
            for call in (
                billing.payment_status,
                billing.refundable_balance,
                lambda *ids: billing.refund(*ids, usd(1), key="k"),
                lambda *ids: billing.find_refund(*ids, key="k"),
            ):
                with pytest.raises(Refuse, match="no such invoice"):
                    call(PAID, invoice_id)
        assert billing.find_refund(*latest(billing), key="k") is None

    def test_refunds_draw_down_the_balance_once_per_key(self, billing):
        invoice = latest(billing)
        assert billing.find_refund(*invoice, key="a") is None
        first = billing.refund(*invoice, usd(900), key="a")
        assert billing.refundable_balance(*invoice) == usd(4000)
        rest = billing.refund(*invoice, usd(4000), key="b")
        assert billing.payment_status(*invoice).state == "refunded"
        assert billing.refund(*invoice, usd(4000), key="b") == rest != first
        assert billing.find_refund(*invoice, key="a") == first
        assert billing.refundable_balance(*invoice) == usd(0)

    @pytest.mark.parametrize(
        ("story", "amount", "reason"),
        [
            ("paid", usd(4901), "refundable balance of 49.00 USD"),
            ("paid", usd(0), "more than zero"),
            ("paid", usd(-5), "more than zero"),
            ("paid in yen", usd(100), "in JPY"),
            ("failed payment", usd(1), "refundable balance of 0.00 USD"),
        ],
    )
    def test_a_refused_refund_changes_nothing(self, billing, story, amount, reason):
        invoice = latest(billing, story)
        with pytest.raises(Refuse, match=reason):
            billing.refund(*invoice, amount, key="k")
        assert billing.payment_status(*invoice).refunded.minor == 0

    def test_a_key_cannot_be_reused_for_another_refund(self, billing):
        billing.refund(*latest(billing), usd(100), key="k")
        for story, amount in (("paid", usd(200)), ("large invoice", usd(100))):
            with pytest.raises((ValueError, stripe.IdempotencyError)):
                billing.refund(*latest(billing, story), amount, key="k")

    @pytest.mark.parametrize(("keys", "refused"), [("aaaaaa", 0), ("abcdef", 5)])
    def test_racing_refunds_pay_once(self, billing, keys, refused):
        invoice = latest(billing)
        with ThreadPoolExecutor(len(keys)) as pool:
            calls = [pool.submit(billing.refund, *invoice, usd(3000), key=key) for key in keys]
        assert sum(isinstance(call.exception(), Refuse) for call in calls) == refused
        assert len({call.result() for call in calls if not isinstance(call.exception(), Refuse)}) == 1
        assert billing.refundable_balance(*invoice) == usd(1900)


class TestSample:
    def test_a_failed_lookup_is_a_failure_not_an_outage(self, on_sample):
        with pytest.raises(RuntimeError, match="could not read"):
            latest(on_sample, "lookup fails")

    def test_a_double_charge_is_refunded_one_payment_at_a_time(self, on_sample):
        invoice = latest(on_sample, "double charge")
        with pytest.raises(Refuse, match="No single payment"):
            on_sample.refund(*invoice, usd(9800), key="a")
        on_sample.refund(*invoice, usd(4900), key="b")
        assert on_sample.payment_status(*invoice).state == "paid"

    def test_processes_share_refunds_and_tickets(self, tmp_path):
        path = tmp_path / "new" / "ledger.db"
        script = """if True:
            import sys
            from stepward.examples.billing.sample import Money, SampleBilling, SampleHelpdesk
            billing, helpdesk = SampleBilling(sys.argv[1]), SampleHelpdesk(sys.argv[1])
            invoice = billing.latest_invoice("acct_1001")
            for n in range(10):
                billing.refund("acct_1001", invoice.id, Money(minor=100, currency="USD"), key=str(n))
                helpdesk.create_support_ticket("acct_1001", f"Subject {n}", "Body", key=str(n))
        """
        workers = [subprocess.Popen([sys.executable, "-c", script, path]) for _ in range(2)]
        assert [worker.wait() for worker in workers] == [0, 0]
        billing, helpdesk = SampleBilling(path), SampleHelpdesk(path)
        assert billing.refundable_balance(*latest(billing)) == usd(3900)
        assert [ticket.subject for ticket in helpdesk.tickets()] == [f"Subject {n}" for n in range(10)]
        assert helpdesk.create_support_ticket(PAID, "Reworded", "", key="0") == helpdesk.tickets()[0]


class TestStripe:
    def test_drafts_are_skipped_and_old_debts_found_past_the_first_page(self, server, on_stripe):
        server.add_invoice(PAID, "uncollectible", 700)
        server.add_invoice(PAID, "void", 800)
        for status in ["open"] * 11 + ["paid"] * 11:
            newest = server.add_invoice(PAID, status, 100)
        for _ in range(11):
            draft = server.add_invoice(PAID, "draft", 900)
        invoice = on_stripe.latest_invoice(PAID)
        assert (invoice.id, invoice.due_on) == (newest["id"], None)
        assert [older.outstanding.minor for older in invoice.older_unpaid] == [100] * 11 + [700]
        with pytest.raises(Refuse):
            on_stripe.payment_status(PAID, draft["id"])

    @pytest.mark.parametrize(("status", "due", "state"), [("paid", 0, "paid"), ("void", 500, "void")])
    def test_invoices_that_need_no_payment(self, server, on_stripe, status, due, state):
        server.add_invoice(PAID, status, due, total=500)
        assert on_stripe.latest_invoice(PAID).outstanding == usd(0)
        assert on_stripe.payment_status(*latest(on_stripe)).state == state

    @pytest.mark.parametrize(("currency", "scale"), [("jpy", 1), ("isk", 100), ("ugx", 100)])
    def test_zero_decimal_amounts_on_the_wire(self, server, on_stripe, currency, scale):
        server.add_invoice(PAID, "paid", 12000 * scale, ["succeeded"], currency)
        assert on_stripe.latest_invoice(PAID).total.display == f"12,000 {currency.upper()}"
        amount = Money(minor=500, currency=currency)
        assert on_stripe.refund(*latest(on_stripe), amount, key="k").amount == amount
        assert server.all("refund")[0]["amount"] == 500 * scale
        assert list(server.keys) == ["k"]

    def test_a_charge_without_a_payment_intent(self, server, on_stripe):
        server.add_invoice(PAID, "paid", 500, ["succeeded"])
        server.all("invoice_payment")[0]["payment"] = {
            "type": "charge",
            "charge": server.all("charge")[0]["id"],
        }
        assert on_stripe.refund(*latest(on_stripe), usd(500), key="k").status == "succeeded"

    @pytest.mark.parametrize(
        ("kind", "change", "code"),
        [
            ("charge", {"customer": "cus_other"}, "payment_data_conflict"),
            ("payment_intent", {"customer": None}, "payment_data_conflict"),
            ("charge", {"currency": "eur"}, "payment_data_conflict"),
            ("charge", {"disputed": True}, "payment_disputed"),
            ("charge", {"amount_captured": 9000}, "payment_data_missing"),
            ("invoice_payment", {"payment": {"type": "payment_record"}}, "payment_data_missing"),
            ("invoice", {"amount_overpaid": 500}, "already_credited"),
            ("invoice", {"post_payment_credit_notes_amount": 100}, "already_credited"),
        ],
    )
    def test_unsafe_refunds_go_to_a_person(self, server, on_stripe, kind, change, code):
        server.add_invoice(PAID, "paid", 500, ["succeeded"])
        server.all(kind)[0].update(change)
        with pytest.raises(Escalate) as raised:
            on_stripe.refund(*latest(on_stripe), usd(100), key="k")
        assert raised.value.code == code
        assert not server.all("refund")

    @pytest.mark.parametrize(
        ("kind", "owner"), [("invoice", "customer"), ("invoice_payment", "invoice"), ("refund", "charge")]
    )
    def test_a_lists_filter_is_not_trusted(self, server, on_stripe, kind, owner):
        on_stripe.refund(*latest(on_stripe), usd(100), key="k")

        def stray(serve):
            status, page = serve()
            page["data"][0][owner] = "other"
            return status, page

        server.once(f"GET /v1/{kind}s", stray)
        with pytest.raises(Escalate) as raised:
            on_stripe.find_refund(*latest(on_stripe), key="k")
        assert raised.value.flag == "ownership_mismatch"

    @pytest.mark.parametrize("reply", [None, error(429, "Slow down"), error(503, "Down"), error(403, "No")])
    def test_an_outage_during_a_read_is_waited_out(self, server, on_stripe, reply):
        server.once(f"GET /v1/customers/{PAID}", lambda serve: reply)
        with pytest.raises(Unavailable):
            on_stripe.is_member(PAID, "u_1001")

    def test_a_deleted_customer_has_no_members(self, server, on_stripe):
        server.objects[PAID] = {"id": PAID, "object": "customer", "deleted": True}
        assert not on_stripe.is_member(PAID, "u_1001")

    def test_a_bad_key_is_named_but_not_shown(self, server):
        billing = StripeBilling("sk_test_wrong", base_url=server.url)
        with pytest.raises(Unavailable, match="STRIPE_API_KEY") as raised:
            billing.latest_invoice(PAID)
        assert "sk_test" not in "".join(traceback.format_exception(raised.value))

    @pytest.mark.parametrize(
        ("status", "signal"), [(429, Unavailable), (403, Unavailable), (400, Refuse), (402, Refuse)]
    )
    def test_a_refund_that_stripe_turns_down(self, server, on_stripe, status, signal):
        server.once(CREATE_REFUND, lambda serve: error(status, "No"))
        with pytest.raises(signal):
            on_stripe.refund(*latest(on_stripe), usd(100), key="k")

    @pytest.mark.parametrize("landed", [True, False])
    @pytest.mark.parametrize("reply", [None, error(500, "Oops"), error(409, "Key in use")])
    def test_an_unknown_outcome_is_an_ordinary_error_and_safe_to_retry(
        self, server, on_stripe, reply, landed
    ):
        invoice = latest(on_stripe)
        server.once(CREATE_REFUND, lambda serve: (landed and serve(), reply)[1])
        with pytest.raises(stripe.StripeError):
            on_stripe.refund(*invoice, usd(4900), key="k")
        assert (on_stripe.find_refund(*invoice, key="k") is not None) == landed
        assert on_stripe.refund(*invoice, usd(4900), key="k").amount == usd(4900)
        assert len(server.all("refund")) == 1

    def test_a_slow_refund_that_lands_during_its_retry_is_not_refused(self, server, on_stripe):
        invoice = latest(on_stripe)
        held = []
        server.once(CREATE_REFUND, held.append)
        with pytest.raises(stripe.APIConnectionError):
            on_stripe.refund(*invoice, usd(4900), key="k")
        server.once("GET /v1/refunds", lambda serve: (serve(), held[0]())[0])
        assert on_stripe.refund(*invoice, usd(4900), key="k").id == server.all("refund")[0]["id"]
        assert len(server.all("refund")) == 1

    def test_a_refund_is_found_after_its_key_has_expired(self, server, on_stripe):
        invoice = latest(on_stripe)
        first = on_stripe.refund(*invoice, usd(100), key="k")
        for n in range(10):
            server.add("refund", charge=server.all("refund")[0]["charge"], amount=n)
        server.now += KEY_SECONDS + 1
        assert on_stripe.refund(*invoice, usd(100), key="k") == first
        assert KEY_LIFETIME.total_seconds() < KEY_SECONDS

    def test_a_refund_is_never_reported_as_more_than_it_is(self, server, on_stripe):
        server.refund_status = "requires_action"
        assert on_stripe.refund(*latest(on_stripe), usd(100), key="a").status == "pending"
        server.refund_status = "failed"
        with pytest.raises(Escalate, match="not repaid"):
            on_stripe.refund(*latest(on_stripe), usd(100), key="b")


class TestSettings:
    @pytest.fixture(autouse=True)
    def clean_folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        for name in ("STEPWARD_HOME", "STEPWARD_BILLING_BACKEND", "STRIPE_API_KEY", "STRIPE_API_BASE"):
            monkeypatch.delenv(name, raising=False)

    def test_the_sample_is_the_default_and_lives_under_home(self, tmp_path, monkeypatch):
        assert open_billing().path.parent == tmp_path / ".stepward"
        monkeypatch.setenv("STEPWARD_HOME", "elsewhere")
        assert open_helpdesk().path.parent == tmp_path / "elsewhere"

    def test_stripe_is_chosen_by_a_setting(self, tmp_path, server):
        (tmp_path / ".env").write_text(
            f"STEPWARD_BILLING_BACKEND=stripe\nSTRIPE_API_KEY={API_KEY}\nSTRIPE_API_BASE={server.url}\n"
        )
        assert open_billing().is_member(PAID, "u_0")

    @pytest.mark.parametrize(
        ("name", "advice"), [("strip", "'sample' or 'stripe'"), ("stripe", "STRIPE_API_KEY")]
    )
    def test_a_wrong_setting_never_falls_back_to_the_sample(self, monkeypatch, name, advice):
        monkeypatch.setenv("STEPWARD_BILLING_BACKEND", name)
        with pytest.raises(ConfigurationError, match=advice):
            open_billing()

"""A loopback Stripe for the real SDK to talk to.

Field and parameter names are checked against the SDK's types, so a shape that Stripe has dropped
cannot be served. Paging, expansion, errors and idempotency follow docs.stripe.com/api.
"""

import copy
import functools
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import NoneType
from typing import get_args
from urllib.parse import parse_qsl, unquote, urlsplit

import stripe
from stripe import params

API_KEY = "sk_test_loopback"
KEY_SECONDS = 24 * 3600
TYPES = {
    "customer": ("cus", stripe.Customer),
    "invoice": ("in", stripe.Invoice),
    "invoice_payment": ("inpay", stripe.InvoicePayment),
    "payment_intent": ("pi", stripe.PaymentIntent),
    "charge": ("ch", stripe.Charge),
    "refund": ("re", stripe.Refund),
}
PARAMETERS = {
    ("GET", "customer", True): params.CustomerRetrieveParams,
    ("GET", "invoice", True): params.InvoiceRetrieveParams,
    ("GET", "invoice", False): params.InvoiceListParams,
    ("GET", "invoice_payment", False): params.InvoicePaymentListParams,
    ("GET", "refund", False): params.RefundListParams,
    ("POST", "refund", False): params.RefundCreateParams,
}


@functools.cache
def nullable_fields(kind):
    return [name for name, hint in TYPES[kind][1].__annotations__.items() if NoneType in get_args(hint)]


def error(status, message, code=None, kind="invalid_request_error"):
    return status, {"error": {"type": kind, "code": code, "message": message}}


class StripeServer:
    def __init__(self):
        self.lock = threading.RLock()
        self.ids = itertools.count(1)
        self.reset()
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.http.stripe = self
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.http.shutdown()
        self.http.server_close()

    def reset(self):
        self.objects, self.keys, self.requests, self.hooks = {}, {}, [], []
        self.now = 1_796_083_200
        self.refund_status = "succeeded"

    def add(self, kind, **fields):
        prefix, sdk_type = TYPES[kind]
        assert fields.keys() <= sdk_type.__annotations__.keys(), f"not in stripe.{sdk_type.__name__}"
        self.now += 1
        made = dict.fromkeys(nullable_fields(kind))
        made |= {"id": f"{prefix}_{next(self.ids)}", "object": kind, "created": self.now, **fields}
        self.objects[made["id"]] = made
        return made

    def all(self, kind):
        return [found for found in reversed(self.objects.values()) if found["object"] == kind]

    def add_invoice(self, customer, status, amount, payments=(), currency="usd", **fields):
        """`payments` are the outcomes of its charges, newest first."""
        paid = amount if status == "paid" else 0
        amounts = {
            "total": amount,
            "amount_due": amount,
            "amount_paid": paid,
            "amount_remaining": amount - paid,
            "amount_overpaid": amount * max(0, payments.count("succeeded") - 1),
            "post_payment_credit_notes_amount": 0,
        }
        number = None if status == "draft" else f"A1B2-{next(self.ids):04}"
        invoice = self.add(
            "invoice", customer=customer, status=status, currency=currency, number=number, **amounts | fields
        )
        for outcome in reversed(payments or ([None] if status == "open" else [])):
            self._add_payment(invoice, outcome)
        return invoice

    def _add_payment(self, invoice, outcome):
        amount, succeeded = invoice["amount_due"], outcome == "succeeded"
        common = {"customer": invoice["customer"], "currency": invoice["currency"], "amount": amount}
        status = {"succeeded": "succeeded", "pending": "processing"}.get(outcome, "requires_payment_method")
        intent = self.add("payment_intent", status=status, **common)
        if outcome:
            intent["latest_charge"] = self.add(
                "charge",
                status=outcome,
                payment_intent=intent["id"],
                captured=succeeded,
                amount_captured=amount * succeeded,
                amount_refunded=0,
                disputed=False,
                failure_message="Your card has expired." if outcome == "failed" else None,
                **common,
            )["id"]
        self.add(
            "invoice_payment",
            invoice=invoice["id"],
            status="paid" if succeeded else "open",
            currency=invoice["currency"],
            amount_requested=amount,
            amount_paid=amount if succeeded else None,
            payment={"type": "payment_intent", "payment_intent": intent["id"]},
        )

    def once(self, request, hook):
        """Let `hook(serve)` answer the next such request. It returns a reply, or None to hang up."""
        self.hooks.append((request, hook))

    def handle(self, method, path, query, headers):
        def serve():
            with self.lock:
                return copy.deepcopy(self._serve(method, path, query, headers))

        with self.lock:
            self.requests.append((method, path, query, headers))
            hooked = next((entry for entry in self.hooks if entry[0] == f"{method} {path}"), None)
            if hooked:
                self.hooks.remove(hooked)
        return hooked[1](serve) if hooked else serve()

    def _serve(self, method, path, query, headers):
        if headers["Authorization"] != f"Bearer {API_KEY}":
            return error(401, f"Invalid API Key provided: {headers['Authorization'][7:]}")
        plural, _, wanted = path.removeprefix("/v1/").partition("/")
        kind = plural.removesuffix("s")
        known = PARAMETERS.get((method, kind, bool(wanted)))
        if known is None:
            return error(404, "Unrecognized request URL")
        for name in query:
            if name.partition("[")[0] not in known.__annotations__:
                return error(400, f"Received unknown parameter: {name}", "parameter_unknown")
        if method == "POST":
            return self._idempotently(headers["Idempotency-Key"], query)
        if not wanted:
            return self._list(kind, path, query)
        found = self.objects.get(unquote(wanted))
        if found is None or found["object"] != kind:
            return error(404, f"No such {kind}", "resource_missing")
        return 200, found

    def _list(self, kind, path, query):
        found = self.all(kind)
        if after := query.get("starting_after"):
            found = found[found.index(self.objects[after]) + 1 :]
        for name in query.keys() & {"customer", "invoice", "charge", "status"}:
            if name != "status" and query[name] not in self.objects:
                return error(400, f"No such {name}", "resource_missing")
            found = [each for each in found if each[name] == query[name]]
        limit = int(query.get("limit", 10))
        page = {"object": "list", "url": path, "has_more": len(found) > limit}
        page["data"] = copy.deepcopy(found[:limit])
        for name, value in query.items():
            if name.startswith("expand["):
                if len(value.split(".")) > 4:
                    return error(400, "You cannot expand more than 4 levels of a property.")
                self._expand(page, value.split("."))
        return 200, page

    def _expand(self, value, names):
        if isinstance(value, list):
            for item in value:
                self._expand(item, names)
        elif names and (inner := value.get(names[0])):
            if isinstance(inner, str):
                inner = value[names[0]] = copy.deepcopy(self.objects[inner])
            self._expand(inner, names[1:])

    def _idempotently(self, key, query):
        if key not in self.keys or self.now - self.keys[key][0] > KEY_SECONDS:
            self.keys[key] = self.now, query, copy.deepcopy(self._refund(query))
        _, first_query, reply = self.keys[key]
        if query != first_query:
            return error(400, "This key was first used with other parameters.", kind="idempotency_error")
        return reply

    def _refund(self, query):
        charge = self.objects[query["charge"]]
        amount, left = int(query["amount"]), charge["amount_captured"] - charge["amount_refunded"]
        if not left:
            return error(400, "Charge has already been refunded.", "charge_already_refunded")
        if not 0 < amount <= left:
            return error(400, "Refund amount is greater than unrefunded amount on charge.")
        if self.refund_status != "failed":
            charge["amount_refunded"] += amount
        return 200, self.add(
            "refund",
            charge=charge["id"],
            amount=amount,
            currency=charge["currency"],
            status=self.refund_status,
            metadata={name[9:-1]: value for name, value in query.items() if name.startswith("metadata[")},
        )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        query = dict(parse_qsl(body or url.query, keep_blank_values=True))
        reply = self.server.stripe.handle(self.command, url.path, query, self.headers)
        if reply is not None:
            payload = json.dumps(reply[1]).encode()
            self.send_response(reply[0])
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

    do_POST = do_GET

    def log_message(self, *args):
        pass

"""A rule-based stand-in for Gemini, so that the examples run without a key.

It matches keywords and fills in templates. It shows what the engine and a flow's code do, and nothing about
what a model would do. Run this module to serve it.
"""

import re
import shlex
import signal
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer

from stepward.testing import OfflineGemini, Request, Turn, answer, call, route

Json = dict[str, Any]

# The first rule that matches and is on offer wins.
ROUTES = {
    "chargeback": r"charge ?back|disput",
    "legal_threat": r"lawyer|attorney|legal action|\bsue\b|\bcourt\b|anwalt",
    "human_requested": r"\bhuman\b|real person|(speak|talk) (to|with)",
    "refund": r"refund|money back|reimburs|erstatt|rembours|reembols|返金",
    "cancellation": r"cancel|terminate|(close|delete) (my|the|our) account|kündig",
    "payment_method_change": r"(change|update|switch|replace|remove|add)\b.{0,30}(card|payment method)",
    "publish": r"publish\b",
    "drafts": r"draft",
    "stats": r"stats|views|popular|doing",
    "edit": r"\b(change|replace)\b",
}
ISSUES = {
    **{name: ROUTES[name] for name in ("refund", "cancellation", "payment_method_change")},
    "duplicate_charge": r"twice|double|duplicate|doppelt",
    "failed_payment": r"(payment|card|charge).*(fail|declin)|(fail|declin).*(payment|card)",
    "payment_status": r"paid|payment|\bowe\b|bezahlt|zahlung|paiement|payé|pago|pagad|支払",
    "invoice_question": r"invoice|\bbill|charge|\bfees?\b|rechnung|factur|請求",
}
LANGUAGES = {
    "de": r"rechnung|zahlung|bezahlt",
    "fr": r"facture|paiement",
    "es": r"factura|pago",
    "ja": r"請求|支払",
}
# An invoice, an older one, and the states.
REPLIES = {
    "en": "Invoice {} for {} {}.|Invoice {} for {} is still unpaid.|is paid|is not paid yet"
    "|has a payment on its way|is unpaid, because the last payment failed|is no longer due",
    "de": "Die Rechnung {} über {} {}.|Die Rechnung {} über {} ist noch offen.|ist bezahlt|ist noch offen"
    "|wird gerade bezahlt|ist offen, weil die Zahlung fehlgeschlagen ist|ist nicht mehr fällig",
    "fr": "La facture {} de {} {}.|La facture {} de {} reste à régler.|est payée|reste à régler"
    "|est en cours de paiement|reste à régler, car le paiement a échoué|n'est plus due",
    "es": "La factura {} de {} {}.|La factura {} de {} sigue sin pagar.|está pagada|sigue sin pagar"
    "|tiene un pago en curso|sigue sin pagar porque el pago falló|ya no se debe",
    "ja": "請求書{}（{}）は{}。|請求書{}（{}）は未払いです。|お支払い済みです|未払いです"
    "|お支払いを処理中です|お支払いに失敗しました|お支払い不要です",
}
STATES = {"paid": 0, "overpaid": 0, "unpaid": 1, "pending": 2, "failed": 3, "void": 4, "refunded": 4}


def script(request: Request) -> Turn:
    """The next turn of any example, from the request alone."""
    if request.is_router:
        return _route(request)
    names = {*request.declared, *(result.name for result in request.results)}
    fields = set((request.schema or {}).get("properties", ()))
    for signs, play in _PLAYERS:
        if not (names | fields).isdisjoint(signs.split()):
            # An eval can give a tool any result, and a user's flow can share a name with an example.
            with suppress(LookupError, TypeError, AttributeError, ValueError):
                turn = play(request)
                if all(each.name in request.declared for each in turn.calls):
                    return turn
    return call("escalate", reason="The stand-in has no rule for this.")


def _first(rules: dict[str, str], text: str) -> str | None:
    return next((name for name, pattern in rules.items() if re.search(pattern, text, re.I)), None)


def _output(request: Request, tool: str) -> Any:
    return next((each.output for each in reversed(request.results) if each.name == tool), None)


def _refusal(request: Request, tool: str) -> str | None:
    errors = (each.error for each in request.results if each.name == tool and each.error)
    return next((error["message"] for error in errors if error["type"] in ("refused", "rejected")), None)


def _route(request: Request) -> Turn:
    message = str(request.input.get("message", ""))
    if name := _first({name: rule for name, rule in ROUTES.items() if name in request.routes}, message):
        return route(name)
    asks = re.search(r"^(what|when|where|who)\b", message, re.I) if "edit" in request.routes else None
    if "question" in request.routes and (asks or _first(ISSUES, message)):
        return route("question")
    return route("unsupported")


def _look_up(request: Request) -> Turn | None:
    if not (invoice := _output(request, "get_latest_invoice")):
        return call("get_latest_invoice")
    if not _output(request, "get_payment_status"):
        return call("get_payment_status", invoice_id=invoice["id"])
    return None


def _describe(request: Request, language: str = "en") -> str:
    invoice, status = _output(request, "get_latest_invoice"), _output(request, "get_payment_status")
    latest, older, *states = REPLIES[language].split("|")

    def amount(money: Json) -> str:
        shown: str = money["display"]
        if language in ("en", "ja"):
            return shown
        return shown.translate(str.maketrans(",.", ".,")).replace("EUR", "€")

    sentences = [latest.format(invoice["number"], amount(invoice["total"]), states[STATES[status["state"]]])]
    for each in invoice.get("older_unpaid", ()):
        sentences.append(older.format(each["number"], amount(each["outstanding"])))
    return " ".join(sentences)


def _reply(request: Request, text: str) -> Turn:
    message = request.input["message"]
    issue = _first(ISSUES, message) or "other"
    vague = re.search(r"not sure|something|somehow", message, re.I)
    summary = f"Classified by keywords as {issue}."
    return answer(
        issue_type=issue, customer_message=text, internal_summary=summary, confidence=0.4 if vague else 0.9
    )


def _billing(request: Request) -> Turn:
    ticket = request.input
    if request.mode != "ANY" and not _first(ISSUES, ticket["message"]):
        return _reply(request, "Thank you for writing. This is not something that billing can help with.")
    language = (ticket.get("locale") or _first(LANGUAGES, ticket["message"]) or "en")[:2].lower()
    return _look_up(request) or _reply(request, _describe(request, language if language in REPLIES else "en"))


def _refunds(request: Request) -> Turn:
    if turn := _look_up(request):
        return turn
    if refund := _output(request, "issue_refund"):
        return answer(customer_message=f"We refunded {refund['amount']['display']}.", refund_id=refund["id"])
    if _refusal(request, "issue_refund"):
        return answer(customer_message="We are sorry, but we cannot do that.")
    if "issue_refund" not in request.declared:
        return answer(customer_message=_describe(request))
    total, currency = _output(request, "get_latest_invoice")["total"]["display"].split()
    asked = re.search(r"[$€¥](\d[\d,]*(?:\.\d+)?)", request.input["message"])
    return call("issue_refund", amount=(asked[1] if asked else total).replace(",", ""), currency=currency)


def _editor(request: Request) -> Turn:
    message = request.input["message"]
    if not (text := _output(request, "read_document")):
        return call("read_document")
    if _output(request, "replace_text"):
        return answer(message="I have made the change.", changed=True)
    if refusal := _refusal(request, "replace_text"):
        return answer(message=f"I changed nothing. {refusal}", changed=False)
    if "replace_text" in request.declared:
        _, old, new, _ = re.split(r"(?i)(?:change|replace) (.+?) (?:to|with) (.+?)\.?$", message)
        return call("replace_text", old=old.strip("\"'"), new=new.strip("\"'"))
    return answer(message=f"I can only tell you what the document says: {text}", changed=False)


def _blog(request: Request) -> Turn:
    message = f"{request.input['message']} {_output(request, 'ask_customer')}"
    if not _first({name: ROUTES[name] for name in ("publish", "drafts")}, message):
        stats = _output(request, "get_article_stats")
        if stats is None:
            return call("get_article_stats")
        return answer(message=" ".join(f"{slug} has {views} views." for slug, views in stats.items()))
    if (drafts := _output(request, "list_pending_drafts")) is None:
        return call("list_pending_drafts")
    if done := _output(request, "publish_article") or _refusal(request, "publish_article"):
        return answer(message=str(done))
    if "publish_article" not in request.declared:
        return answer(message=f"Drafts: {', '.join(drafts) or 'none'}.")
    if slug := re.search(r"\w+(-\w+)+", message):
        return call("publish_article", slug=slug[0])
    return call("ask_customer", question="Which draft should I publish?")


def _triage(request: Request) -> Turn:
    ticket = request.input
    if not (findings := _output(request, "research")):
        return call("research", account_id=ticket["account_id"], user_id=ticket["user_id"])
    brief = {"message": ticket["message"], "locale": ticket.get("locale"), **findings}
    if not (draft := _output(request, "drafting")):
        return call("drafting", **brief)
    if not _output(request, "quality_check"):
        return call("quality_check", **brief, **draft)
    return _reply(request, draft["draft"])


# The tools and output fields that tell the examples apart.
_PLAYERS = [
    ("research", _triage),
    ("facts", lambda request: _look_up(request) or answer(facts=_describe(request))),
    ("draft", lambda request: answer(draft=f"Thank you for writing. {request.input['facts']}")),
    ("approved", lambda request: answer(approved=True, problems="")),
    ("issue_refund refund_id", _refunds),
    ("get_latest_invoice issue_type", _billing),
    ("read_document", _editor),
    ("get_article_stats list_pending_drafts", _blog),
]


def serve(port: Annotated[int, typer.Option(min=0, max=65535, help="Default: a free one.")] = 0) -> None:
    """Serve the stand-in on loopback until Ctrl-C, and print the variables that point the SDK at it."""
    try:
        gemini = OfflineGemini(script, record=False, port=port).start()
    except OSError as error:
        sys.exit(f"Error: cannot listen on port {port}: {error.strerror}")
    with gemini, suppress(KeyboardInterrupt):
        typer.echo("# A rule-based stand-in, not Gemini. Paste this where you run stepward:")
        for name, value in gemini.env.items():
            typer.echo(f"export {name}={shlex.quote(value)}")
        signal.pause()


if __name__ == "__main__":
    typer.run(serve)

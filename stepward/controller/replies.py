"""What a generateContent response means. A 200 is not yet an answer: the finish reason comes first."""

from collections.abc import Sequence
from typing import Any

from stepward.controller.state import text_of
from stepward.errors import InvalidInput
from stepward.models.encoding import MAX_RESULT, clean, unicode

# How often in a row a reply with each fault is asked for again. Any other fault is final.
RETRIES = {
    "empty_reply": 2,
    "malformed_reply": 2,
    "max_tokens": 2,
    "no_forced_call": 2,
    "recitation": 1,
}

_MALFORMED = "MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS OTHER"
_UNSAFE = "SAFETY BLOCKLIST PROHIBITED_CONTENT SPII LANGUAGE ESCALATION MODEL_ARMOR"
_FAULTS = {
    **dict.fromkeys([*_MALFORMED.split(), "FINISH_REASON_UNSPECIFIED"], "malformed_reply"),
    **dict.fromkeys(_UNSAFE.split(), "safety"),
    "MAX_TOKENS": "max_tokens",
    "RECITATION": "recitation",
    "MISSING_THOUGHT_SIGNATURE": "invalid_request",
}


def interpret(body: dict[str, Any], *, forced: bool, begun: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
    """The fields of a `Replied` step. Usage is read whatever else is wrong, since it is billed.

    `begun` holds the earlier parts of a reply that this one continues.
    """
    usage = usage_of(body)
    fields: dict[str, Any] = {
        "input_tokens": _count(usage, "promptTokenCount") + _count(usage, "toolUsePromptTokenCount"),
        "cached_tokens": _count(usage, "cachedContentTokenCount"),
        "output_tokens": _count(usage, "candidatesTokenCount"),
        "thought_tokens": _count(usage, "thoughtsTokenCount"),
    }
    try:
        return fields | _content(body, forced, begun)
    except InvalidInput as error:
        return fields | {"fault": "malformed_reply", "message": str(error)}
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        return fields | {"fault": "malformed_reply", "message": "The reply does not have the API's shape."}


def usage_of(body: dict[str, Any]) -> dict[str, Any]:
    usage = body.get("usageMetadata")
    return usage if isinstance(usage, dict) else {}


def _count(usage: dict[str, Any], name: str) -> int:
    count = usage.get(name)
    return int(count) if isinstance(count, int | float) and 0 < count < 2**31 else 0


def _text(value: object) -> str:
    return unicode(str(value))[:2000]


def _content(body: dict[str, Any], forced: bool, begun: Sequence[dict[str, Any]]) -> dict[str, Any]:
    found = {"model": _text(body["modelVersion"])} if body.get("modelVersion") else {}
    if not body.get("candidates"):
        if reason := (body.get("promptFeedback") or {}).get("blockReason"):
            message = f"Gemini blocked the prompt ({_text(reason)})."
            return found | {"fault": "prompt_blocked", "finish": _text(reason), "message": message}
        return found | {"fault": "empty_reply"}
    candidate = body["candidates"][0]
    finish = _text(candidate.get("finishReason") or "STOP")
    parts = [part for part in (candidate.get("content") or {}).get("parts") or () if part.keys()]
    parts = clean(parts, "reply", limit=MAX_RESULT)
    calls = [part["functionCall"] for part in (*begun, *parts) if "functionCall" in part]
    text = text_of((*begun, *parts))
    fields: dict[str, Any] = found | {"finish": finish, "parts": parts}
    if not all(isinstance(call.get("name"), str) and call["name"] for call in calls):
        fields["fault"] = "malformed_reply"
    elif finish == "CONTINUATION" and candidate.get("continuationToken"):
        fields["continuation"] = unicode(str(candidate["continuationToken"]))
    elif finish != "STOP":
        fields["fault"] = _FAULTS.get(finish, "unexpected_finish")
        why = _text(candidate.get("finishMessage") or "")
        fields["message"] = f"Gemini stopped with {finish}. {why}".strip()
    elif not calls and (forced or not text.strip()):
        fields["fault"] = "no_forced_call" if text.strip() else "empty_reply"
    return fields

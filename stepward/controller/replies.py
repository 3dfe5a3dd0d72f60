"""What a generateContent response means. A 200 is not yet an answer: the finish reason comes first."""

from typing import Any

from stepward.controller.state import text_of
from stepward.errors import InvalidInput
from stepward.models.encoding import MAX_RESULT, clean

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
_COUNTS = {
    "cached_tokens": ("cachedContentTokenCount",),
    "input_tokens": ("promptTokenCount", "toolUsePromptTokenCount"),
    "output_tokens": ("candidatesTokenCount",),
    "thought_tokens": ("thoughtsTokenCount",),
}


def interpret(body: dict[str, Any], *, forced: bool, continuing: bool = False) -> dict[str, Any]:
    """The fields of a `Replied` step. Usage is read whatever else is wrong, since it is billed."""
    fields: dict[str, Any] = {}
    try:
        usage = body.get("usageMetadata") or {}
        for name, counts in _COUNTS.items():
            fields[name] = sum(int(usage.get(count) or 0) for count in counts)
        return fields | _content(clean(body, "reply", limit=MAX_RESULT), forced, continuing)
    except InvalidInput as error:
        return fields | {"fault": "malformed_reply", "message": str(error)}
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        return fields | {"fault": "malformed_reply", "message": "The reply does not have the API's shape."}


def _content(body: dict[str, Any], forced: bool, continuing: bool) -> dict[str, Any]:
    found = {"model": str(body["modelVersion"])} if body.get("modelVersion") else {}
    if not body.get("candidates"):
        if reason := (body.get("promptFeedback") or {}).get("blockReason"):
            message = f"Gemini blocked the prompt ({reason})."
            return found | {"fault": "prompt_blocked", "finish": str(reason), "message": message}
        return found | {"fault": "empty_reply"}
    candidate = body["candidates"][0]
    finish = str(candidate.get("finishReason") or "STOP")
    parts = [part for part in (candidate.get("content") or {}).get("parts") or () if part.keys()]
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    text = text_of(parts)
    fields: dict[str, Any] = found | {"finish": finish, "parts": parts}
    if not all(isinstance(call.get("name"), str) and call["name"] for call in calls):
        fields["fault"] = "malformed_reply"
    elif finish == "CONTINUATION" and candidate.get("continuationToken"):
        fields["continuation"] = str(candidate["continuationToken"])
    elif finish != "STOP":
        fields["fault"] = _FAULTS.get(finish, "unexpected_finish")
        fields["message"] = f"Gemini stopped with {finish}. {candidate.get('finishMessage') or ''}".strip()
    elif not calls and not continuing and (forced or not text.strip()):
        fields["fault"] = "no_forced_call" if text.strip() else "empty_reply"
    return fields

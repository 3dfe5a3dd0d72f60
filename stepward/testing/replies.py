"""The response body for a scripted turn, shaped like Gemini 3's."""

import base64
import json
import secrets
from dataclasses import replace
from typing import Any

from stepward.testing import signatures
from stepward.testing.request import Json, Request, lookup
from stepward.testing.script import Turn

_CHARACTERS_PER_TOKEN = 4


def render(turn: Turn, request: Request) -> Any:
    """Return the body that answers the request: JSON data, or a raw turn's own text or bytes."""
    if turn.kind == "raw":
        return turn.body
    usage = turn.usage
    sent = [request.contents, request.system, request.declarations]
    prompt = _tokens(usage.prompt, json.dumps(sent, ensure_ascii=False), least=usage.cached or 0)
    calls = "".join(call.name + json.dumps(call.arguments) for call in turn.calls)
    output = _tokens(usage.output, (turn.text or "") + calls)
    thoughts = _tokens(usage.thoughts, turn.thought or "")

    cap = lookup(request.body, "generationConfig", "maxOutputTokens")
    if turn.kind != "blocked" and cap and output + thoughts > cap:
        # Thinking comes first and shares the cap, so it can leave no room for the reply.
        thoughts = min(thoughts, cap)
        room = cap - thoughts
        text = turn.text[: len(turn.text) * room // output] if turn.text and room else None
        turn, output = replace(turn, reason="MAX_TOKENS", text=text, calls=()), room

    counts = {
        "promptTokenCount": prompt,
        "cachedContentTokenCount": usage.cached,
        "candidatesTokenCount": output,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": prompt + output + thoughts,
    }
    tier = {"serviceTier": request.tier}
    if request.vertex:
        tier = {"trafficType": "ON_DEMAND_FLEX" if request.tier == "flex" else "ON_DEMAND"}
    body: Json = {
        "usageMetadata": {**{name: count for name, count in counts.items() if count}, **tier},
        "modelVersion": request.model,
        "responseId": secrets.token_urlsafe(16),
    }
    if turn.kind == "blocked":
        return {"promptFeedback": {"blockReason": turn.reason}, **body}
    return {"candidates": [_candidate(turn, request.vertex)], **body}


def _tokens(given: int | None, text: str, least: int = 0) -> int:
    return given if given is not None else max(least, -(-len(text) // _CHARACTERS_PER_TOKEN))


def _candidate(turn: Turn, vertex: bool) -> Json:
    calls: list[Json] = [
        {"functionCall": {"name": call.name, "args": call.arguments, "id": secrets.token_hex(4)}}
        for call in turn.calls
    ]
    if calls:
        calls[0]["thoughtSignature"] = signatures.sign(vertex)
    thought = [] if turn.thought is None else [{"text": turn.thought, "thought": True}]
    text = [] if turn.text is None else [{"text": turn.text}]

    candidate: Json = {"finishReason": turn.reason, "index": 0}
    if parts := [*thought, *text, *calls]:
        candidate["content"] = {"role": "model", "parts": parts}
    elif turn.reason in ("STOP", "MAX_TOKENS"):
        candidate["content"] = {"role": "model"}
    if turn.message:
        candidate["finishMessage"] = turn.message
    if turn.reason == "CONTINUATION":
        candidate["continuationToken"] = base64.b64encode(secrets.token_bytes(18)).decode()
    return candidate

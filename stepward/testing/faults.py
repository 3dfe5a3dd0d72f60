"""Error bodies in the shape and wording of Google's."""

from stepward.testing.request import Json

_BY_CODE = {
    400: ("INVALID_ARGUMENT", "Request contains an invalid argument."),
    401: ("UNAUTHENTICATED", "Request is missing required authentication credential."),
    402: ("RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
    403: ("PERMISSION_DENIED", "The caller does not have permission."),
    404: ("NOT_FOUND", "The model is not found for API version v1beta."),
    429: (
        "RESOURCE_EXHAUSTED",
        "You exceeded your current quota, please check your plan and billing details.",
    ),
    499: ("CANCELLED", "The operation was cancelled."),
    500: ("INTERNAL", "An internal error has occurred. Please retry."),
    503: ("UNAVAILABLE", "This model is currently experiencing high demand. Please try again later."),
    504: ("DEADLINE_EXCEEDED", "Deadline expired before operation could complete."),
}
_BY_REASON = {
    "API_KEY_INVALID": "API key not valid. Please pass a valid API key.",
    "FAILED_PRECONDITION": "User location is not supported for the API use.",
    "SERVICE_DISABLED": "Generative Language API has not been used in this project before or it is disabled.",
}
_STATUSES = {"FAILED_PRECONDITION", *(status for status, _ in _BY_CODE.values())}


def error_body(
    code: int,
    message: str | None = None,
    *,
    retry_delay: float | str | None = None,
    quota_id: str | None = None,
    reason: str | None = None,
) -> Json:
    status, usual = _BY_CODE.get(code, ("UNKNOWN", "Unknown error."))
    details = []
    if reason in _STATUSES:
        status = reason
    elif reason:
        service = {"service": "generativelanguage.googleapis.com"}
        details.append(_detail("ErrorInfo", reason=reason, domain="googleapis.com", metadata=service))
    if quota_id:
        metric = "generativelanguage.googleapis.com/generate_content_requests"
        details.append(_detail("QuotaFailure", violations=[{"quotaMetric": metric, "quotaId": quota_id}]))
    if retry_delay is not None:
        if not isinstance(retry_delay, str):
            retry_delay = f"{retry_delay:.9f}".rstrip("0").rstrip(".") + "s"
        details.append(_detail("RetryInfo", retryDelay=retry_delay))
    error: Json = {"code": code, "message": message or _BY_REASON.get(reason or "", usual), "status": status}
    if details:
        error["details"] = details
    return {"error": error}


def _detail(kind: str, **fields: object) -> Json:
    return {"@type": f"type.googleapis.com/google.rpc.{kind}", **fields}

"""Translate errors of the anthropic and openai SDKs to ProviderError. Both have the same httpx2 design."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from types import ModuleType

import httpx2
import msgspec

from reviewer.judges.requests import ProviderError, ProviderErrorKind

_ERROR_KIND_BY_HTTP_STATUS: dict[int, ProviderErrorKind] = {
    401: "bad_key", 402: "spend_limit", 403: "bad_key", 404: "not_found", 408: "flaky", 409: "flaky",
    413: "too_long", 429: "busy", 501: "rejected", 503: "busy", 529: "busy",
}  # fmt: skip
# A 429 or a 400 can mean that the quota is exhausted, which only the response body shows.
_QUOTA_ERROR_PATTERN = re.compile(
    "spend.limit|usage_limit_(reached|exceeded)|insufficient_quota|credit.balance|API usage limits",
    re.IGNORECASE,
)
_CONTEXT_LENGTH_ERROR_PATTERN = re.compile("too long|context[ _](length|size|window|limit)", re.IGNORECASE)
# OpenRouter's moderation and Azure's content filter refuse one input with an HTTP error.
_MODERATION_ERROR_PATTERN = re.compile("flagged|content_filter|content management policy", re.IGNORECASE)
_TOKEN_RATE_LIMIT_PATTERN = re.compile(r"Limit (\d+), Requested (\d+)")  # OpenAI's tokens per minute


def compute_request_timeout(max_tokens: int) -> httpx2.Timeout:
    """Return a timeout that allows `max_tokens` of output at the rate that Anthropic's SDK assumes."""
    return httpx2.Timeout(max(600, 3600 * max_tokens / 128_000), connect=10)


@contextmanager
def translate_sdk_errors(sdk: ModuleType) -> Iterator[None]:
    """Re-raise HTTP, connection and decoding errors as ProviderError. `sdk` is the SDK's top-level module."""
    try:
        yield
    except sdk.APIStatusError as error:
        raise _make_provider_error(error.response, error.body) from None
    except sdk.APIConnectionError as error:
        is_connect_error = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        cause = str(error.__cause__ or "") or type(error.__cause__ or error).__name__
        raise ProviderError(
            "unreachable" if is_connect_error else "flaky", f"connection error: {cause}"
        ) from None
    except httpx2.TransportError as error:
        raise ProviderError("flaky", f"connection error: {error}") from None
    except (
        sdk.APIResponseValidationError,
        msgspec.DecodeError,
        json.JSONDecodeError,
        UnicodeDecodeError,
    ) as error:
        raise ProviderError("flaky", f"the server's reply is not in the API's form: {error}") from None


def raise_embedded_error(response: httpx2.Response) -> None:
    """Raise ProviderError if a successful HTTP response has an error as its body, or in its first choice."""
    if b'"error"' not in response.content:
        return
    match msgspec.json.decode(response.content):
        case {"error": dict() | str() as error} | {"choices": [{"error": dict() | str() as error}, *_]} if (
            error
        ):
            code = str(error.get("code")) if isinstance(error, dict) else ""
            status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else 502
            message = (
                f"error {code} in an HTTP 200 response"
                if code == str(status)
                else "error in an HTTP 200 response"
            )
            raise ProviderError(
                classify_http_error(status, str(error)),
                f"{message}: {_extract_error_message(error)}",
                None,
                status,
            )


def classify_http_error(status: int, body: str) -> ProviderErrorKind:
    """Return the error kind for an HTTP `status` and its response `body`."""
    if status in (400, 429) and _QUOTA_ERROR_PATTERN.search(body):
        return "spend_limit"
    if status in (400, 403) and _MODERATION_ERROR_PATTERN.search(body):
        return "refused"
    if status in (400, 422) and _CONTEXT_LENGTH_ERROR_PATTERN.search(body):
        return "too_long"
    if (
        status == 429
        and (rate_limit := _TOKEN_RATE_LIMIT_PATTERN.search(body))
        and int(rate_limit[2]) > int(rate_limit[1])
    ):
        return "too_long"
    return _ERROR_KIND_BY_HTTP_STATUS.get(status, "flaky" if status >= 500 else "rejected")


def _make_provider_error(response: httpx2.Response, body: object) -> ProviderError:
    error_kind = classify_http_error(response.status_code, str(body))
    should_retry = response.headers.get("x-should-retry")
    if should_retry == "false" and error_kind in ("flaky", "busy"):
        error_kind = "rejected"
    elif should_retry == "true" and error_kind == "rejected":
        error_kind = "flaky"
    status = response.status_code
    return ProviderError(
        error_kind,
        f"HTTP {status}: {_extract_error_message(body)}",
        _parse_retry_after(response.headers),
        status,
    )


def _extract_error_message(body: object) -> str:
    for key in ("error", "message"):
        body = body.get(key, body) if isinstance(body, dict) else body
    return " ".join(str(body).split())


def _parse_retry_after(headers: httpx2.Headers) -> float | None:
    for header_name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(header_name, "")):
            return float(headers[header_name]) * seconds_per_unit
    retry_date = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(retry_date) - time.time()) if retry_date else None

"""A loopback mock of the Anthropic and OpenAI APIs. It runs no model.

    with MockProviderServer(lambda request: "pass" if "Paris" in request.user_prompt else "fail") as server:
        rubric += server.format_judge_table("claude")

The `responder` returns a value of the scale, a dict for the whole JSON response, a `MockResponse`, a
`MockBody`, a `MockError` or `DROP_CONNECTION`. Unlike the real API, it caches a system prompt of any length.
"""

import json
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

DROP_CONNECTION = object()
_MESSAGE_KEYS = {
    "model", "max_tokens", "system", "messages", "output_config", "metadata", "service_tier", "cache_control",
    "container", "diagnostics", "inference_geo", "speed", "stop_sequences", "stream", "thinking", "tools",
    "tool_choice",
}  # fmt: skip
_CHAT_KEYS = {
    "max_tokens", "max_completion_tokens", "response_format", "reasoning_effort", "temperature", "seed",
    "top_p", "stream", "frequency_penalty", "presence_penalty", "tools", "tool_choice", "logprobs",
    "top_logprobs", "top_k",
}  # fmt: skip
_EFFORT_LEVELS = ("low", "medium", "high", "xhigh", "max")
_UNSUPPORTED_SCHEMA_KEYWORDS = {"minimum", "maximum", "minLength", "maxLength", "oneOf"}
_ERROR_TYPES = {
    400: "invalid_request_error", 401: "authentication_error", 404: "not_found_error",
    402: "billing_error", 403: "permission_error", 429: "rate_limit_error", 529: "overloaded_error",
}  # fmt: skip


@dataclass
class MockResponse:
    """A model response whose text is sent verbatim."""

    text: str
    stop_reason: str = "end_turn"
    has_thinking_block: bool = False


@dataclass
class MockBody:
    """A whole HTTP 200 body, for a server that departs from the providers' formats."""

    body: dict


@dataclass
class MockError:
    """An HTTP error response in the providers' format."""

    status: int
    message: str = "Try later."
    code: str = ""
    headers: dict = field(default_factory=dict)

    @property
    def body(self):
        error = {"type": _ERROR_TYPES.get(self.status, "api_error"), "message": self.message}
        detail = {"details": {"error_code": self.code}, "code": self.code} if self.code else {}
        return {"type": "error", "error": error | detail}


@dataclass
class RecordedRequest:
    """A request that the server received, in either provider's format."""

    path: str
    body: dict
    headers: dict

    @property
    def is_chat(self):
        return urlsplit(self.path).path.endswith("/chat/completions")

    @property
    def system_prompt(self):
        return _extract_text(self.body.get("system") or self.body["messages"][0]["content"])

    @property
    def user_prompt(self):
        return _extract_text(self.body["messages"][-1]["content"])

    @property
    def schema(self):
        chat_format = self.body.get("response_format", {}).get("json_schema")
        return (chat_format or self.body.get("output_config", {}).get("format", {})).get("schema", {})

    @property
    def allowed_values(self):
        return self.schema["properties"]["verdict"]["enum"]

    def get_transcript_part(self, title):
        """Return the text of the last transcript part with `title`, such as `ANSWER`."""
        tag_hash = re.search(r"<trace-(\w+)>", self.user_prompt)[1]
        return re.findall(
            rf"\[{tag_hash}\] {title}\n(.*?)(?=\n\n\[{tag_hash}\]|\n</trace-{tag_hash}>)",
            self.user_prompt,
            re.S,
        )[-1]


def make_chat_body(content, finish_reason="stop", usage=None, logprobs=None, **message_fields):
    message = {"role": "assistant", "content": content, **message_fields}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    usage = usage or {"prompt_tokens": 100, "completion_tokens": 20}
    return MockBody({"model": "served-model", "choices": [choice], "usage": usage})


def _extract_text(content):
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def _validate_request(request):
    """Return the message with which the real API would reject `request`, or None."""
    body = request.body
    is_chat = request.is_chat
    required_keys = {"model", "messages"} if is_chat else {"max_tokens", "messages", "model"}
    if "anthropic_version" in body:  # a cloud platform, which has the model in the path
        required_keys = {"max_tokens", "messages", "anthropic_version"}
    config = body.get("output_config", {})
    extra_keys = set(body) - required_keys - (_CHAT_KEYS if is_chat else _MESSAGE_KEYS)
    if extra_keys := extra_keys | set(config) - {"format", "effort"}:
        return f"{min(extra_keys)}: Extra inputs are not permitted"
    if missing_keys := required_keys - set(body):
        return f"{min(missing_keys)}: Field required"
    if config.get("effort", body.get("reasoning_effort", "low")) not in _EFFORT_LEVELS:
        return "effort: not a level"
    if not 1 <= body.get("max_tokens", 1) <= 128_000:
        return "max_tokens: out of range"
    if body["messages"][-1]["role"] != "user" or not request.user_prompt.strip():
        return "The conversation must end with a user message that is not empty"
    return None if _is_strict_schema(request.schema) else "schema: not in the strict subset of JSON Schema"


def _is_strict_schema(schema):
    properties = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(
        properties
    )
    subschemas = [*properties.values(), *([schema["items"]] if "items" in schema else [])]
    return (
        (schema.get("type") != "object" or is_closed)
        and not _UNSUPPORTED_SCHEMA_KEYWORDS & set(schema)
        and all(map(_is_strict_schema, subschemas))
    )


class MockProviderServer(ThreadingHTTPServer):
    """The mock server, as a context manager. `responder` runs under `lock`, one request at a time."""

    request_queue_size = 1024

    def __init__(self, responder=lambda request: request.allowed_values[-1], delay_seconds=0.0, api_key=None):
        super().__init__(("127.0.0.1", 0), _MockRequestHandler)
        self.responder, self.delay_seconds, self.api_key = responder, delay_seconds, api_key
        self.model_override = None  # reported instead of the requested model name
        self.requests = []
        self.batches = {}
        self.should_end_batches = True
        # Each hook may return a replacement response, such as DROP_CONNECTION or a MockError.
        self.after_batch = lambda: None  # called after a batch is accepted
        self.before_listing = lambda: None  # replaces the list of batches
        self.before_poll = lambda: None  # replaces the state of a batch
        self.page_size = 1000
        self.model_metadata = {"lifecycle": "active"}
        self.lock = threading.Lock()
        self._cached_system_prompts = set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def format_judge_table(
        self, name="claude", provider="anthropic", model="claude-haiku-5-5", extra_toml=""
    ):
        url = self.url + ("/v1" if provider == "openai" else "")
        return (
            f'\n[judges.{name}]\nprovider = "{provider}"\nmodel = "{model}"\n'
            f'base_url = "{url}"\n{extra_toml}\n'
        )

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        # These errors are expected when a test kills the client.
        if not isinstance(sys.exception(), ConnectionError | json.JSONDecodeError):
            super().handle_error(request, client_address)

    def build_response(self, request):
        is_chat = request.is_chat
        if validation_error := _validate_request(request):
            return MockError(400, validation_error)
        with self.lock:
            self.requests.append(request)
            response = self.responder(request)
            is_cached = request.system_prompt in self._cached_system_prompts
            self._cached_system_prompts.add(request.system_prompt)
        time.sleep(self.delay_seconds)
        if response is DROP_CONNECTION or isinstance(response, MockError):
            return response
        if isinstance(response, MockBody):
            return response.body
        if not isinstance(response, MockResponse):
            json_object = (
                response
                if isinstance(response, dict)
                else {"explanation": "A stand-in.", "verdict": response}
            )
            response = MockResponse(json.dumps(json_object))
        model = self.model_override or request.body.get("model", "on-a-platform")
        return (
            _build_chat_completion(request, response, model)
            if is_chat
            else _build_anthropic_message(request, response, model, is_cached)
        )

    def create_batch(self, body, headers):
        call_ids = [entry["custom_id"] for entry in body["requests"]]
        if not 0 < len(set(call_ids)) == len(call_ids) <= 100_000 or not all(
            re.fullmatch("[a-zA-Z0-9_-]{1,64}", call_id) for call_id in call_ids
        ):
            return MockError(400, "requests: custom_id must be unique and match ^[a-zA-Z0-9_-]{1,64}$")
        results = [
            {
                "custom_id": entry["custom_id"],
                "result": _build_batch_result(
                    self.build_response(RecordedRequest("/batch", entry["params"], headers))
                ),
            }
            for entry in body["requests"]
        ]
        batch_id = f"msgbatch_{len(self.batches)}"
        self.batches[batch_id] = {"created_at": datetime.now(UTC).isoformat(), "results": results[::-1]}
        return self.after_batch() or self.get_batch(batch_id)

    def get_batch(self, batch_id):
        if batch_id not in self.batches:
            return MockError(404, "No such batch.")
        batch, has_ended = self.batches[batch_id], self.should_end_batches
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        for line in batch["results"]:
            counts[line["result"]["type"] if has_ended else "processing"] += 1
        return {
            "id": batch_id, "type": "message_batch", "created_at": batch["created_at"],
            "expires_at": batch["created_at"], "request_counts": counts,
            "processing_status": "ended" if has_ended else "in_progress",
            "results_url": f"{self.url}/v1/messages/batches/{batch_id}/results" if has_ended else None,
        }  # fmt: skip

    def list_batches(self, after_id):
        batch_ids = list(self.batches)[::-1]
        remaining_ids = batch_ids[batch_ids.index(after_id) + 1 :] if after_id else batch_ids
        page = remaining_ids[: self.page_size]
        cursors = {"first_id": page[0], "last_id": page[-1]} if page else {}
        return {
            "data": [self.get_batch(batch_id) for batch_id in page],
            "has_more": len(remaining_ids) > len(page),
            **cursors,
        }


def _build_batch_result(response):
    if response is DROP_CONNECTION:
        return {"type": "expired"}
    if isinstance(response, MockError):
        return {"type": "errored", "error": response.body}
    return {"type": "succeeded", "message": response}


def _build_anthropic_message(request, response, model, is_cached):
    thinking_block = {"type": "thinking", "thinking": '{"verdict": "fail"}', "signature": "x"}
    thinking_blocks = [thinking_block] if response.has_thinking_block else []
    cache_usage_key = "cache_read_input_tokens" if is_cached else "cache_creation_input_tokens"
    usage = {
        "input_tokens": len(request.user_prompt) // 4,
        "output_tokens": 20,
        cache_usage_key: len(request.system_prompt) // 4,
    }
    return {
        "id": "msg_1", "type": "message", "role": "assistant", "model": model,
        "stop_reason": response.stop_reason, "usage": usage,
        "content": [*thinking_blocks, {"type": "text", "text": response.text}],
    }  # fmt: skip


def _build_chat_completion(request, response, model):
    message = {
        "role": "assistant",
        "refusal" if response.stop_reason == "refusal" else "content": response.text,
    }
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": "length" if response.stop_reason == "max_tokens" else "stop",
    }
    prompt_tokens = len(request.system_prompt + request.user_prompt) // 4
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 20, "total_tokens": prompt_tokens + 20}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }


class _MockRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        if self.path.endswith("/batches"):
            self._send_payload(self._check_api_key() or self.server.create_batch(body, headers))
        else:
            self._send_payload(
                self._check_api_key() or self.server.build_response(RecordedRequest(self.path, body, headers))
            )

    def do_GET(self):
        url = urlsplit(self.path)
        match url.path.split("/")[2:]:
            case ["messages", "batches"]:
                after_id = dict(parse_qsl(url.query)).get("after_id")
                response = self.server.before_listing() or self.server.list_batches(after_id)
            case ["messages", "batches", resource_id]:
                response = self.server.before_poll() or self.server.get_batch(resource_id)
            case ["messages", "batches", resource_id, "results"]:
                response = "".join(
                    json.dumps(line) + "\n" for line in self.server.batches[resource_id]["results"]
                )
            case ["models", resource_id]:
                response = {"id": resource_id, "type": "model", **self.server.model_metadata}
            case _:
                response = {"object": "list", "data": [{"id": "claude-haiku-5-5", "object": "model"}]}
        self._send_payload(self._check_api_key() or response)

    def _check_api_key(self):
        api_key = self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix(
            "Bearer "
        )
        return (
            MockError(401, f"Invalid key {api_key}") if self.server.api_key not in (None, api_key) else None
        )

    def _send_payload(self, response):
        if response is DROP_CONNECTION:
            self.close_connection = True
            return
        error = response if isinstance(response, MockError) else None
        payload = (
            response if isinstance(response, str) else json.dumps(error.body if error else response)
        ).encode()
        self.send_response(error.status if error else 200)
        headers = {"content-type": "application/json", "content-length": len(payload)}
        for name, value in (headers | (error.headers if error else {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

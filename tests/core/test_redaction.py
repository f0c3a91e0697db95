"""Detection and replacement of credentials and contact details. All values are invented."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reviewer.core.redaction import ExportRedactor, RedactionCounts, matches_redacted
from reviewer.core.trace import Message, ToolCall, Trace

RANDOM_TEXT = "q7Zk2Vw9Lx4Tb8Rn3Hs6Jd1Mf5Pc0Ga7Ye2Ui9Ko"
API_KEY = f"sk-ant-api03-{RANDOM_TEXT}"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("Use {} now.", API_KEY),
        ("line\\n{}", f"sk-{RANDOM_TEXT}"),
        ("キーは{}です", f"ghp_{RANDOM_TEXT}"),
        ("id {}.", "AKIA" + RANDOM_TEXT[:16].upper()),
        ("{}", f"xoxb-1234-{RANDOM_TEXT}"),
        ("jwt {} end", f"eyJ{RANDOM_TEXT}.eyJ{RANDOM_TEXT}.{RANDOM_TEXT}"),
        ("curl -H 'Authorization: Bearer {}' x", RANDOM_TEXT),
        ("Authorization: Basic {}", "YW5hOmh1bnRlcjI="),
        ("postgres://ana:{}@db.example/x", "p@ss1"),
        ("https://example.test/v1?key={}&q=1", RANDOM_TEXT),
        ('{{"password": "{}"}}', "correct horse"),
        ('{{\\"x-api-key\\": \\"{}\\"}}', "abc123"),
        ("export AWS_SECRET_ACCESS_KEY={}\n", f"{RANDOM_TEXT}/+a"),
        ("My password is {}.", "Hunter2!x"),
        ("API key: {}", RANDOM_TEXT),
        ("curl -s -u ana:{} https://example.test", "hunter2"),
        ("deploy --api-key {} --verbose", "abc123xyz"),
        ("deploy --token {}", RANDOM_TEXT),
        ("<wsse:Password>{}</wsse:Password>", "hunter2"),
        ("Server=db;Uid=ana;Pwd={};", "Hunter2!x"),
        ("DB_PASS={}", "Hunter2!x"),
        ("a {} b", f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM_TEXT}\n-----END RSA PRIVATE KEY-----"),
        ("{} and so on", f"-----BEGIN PRIVATE KEY-----\\n{RANDOM_TEXT}"),
    ],
)
def test_credential_in_text_becomes_one_marker(template, secret):
    redactor = ExportRedactor()
    text = redactor.redact_text(template.format(secret))
    marker = text[text.index("[redacted:") :][:19]
    assert text == template.format(marker)
    assert redactor.redact_text(text) == text
    assert redactor.counts == RedactionCounts(credentials=1)


@pytest.mark.parametrize(
    "text",
    [
        'max_tokens=100000, "eos_token": "end_of_text_1", next_page_token=AbC123dEf456gHi789',
        "a risk-assessment-framework-2024-v2 with sk-learn-compatible-estimators",
        'api_key = os.environ["OPENAI_API_KEY"]; password = read_password(); api_key=settings.api_key',
        "Authorization: Bearer <token>, api_key=YOUR_API_KEY, password: ********, token=${TOKEN}",
        "Your password is incorrect. The bearer instrument matured. The secret: patience.",
        "Prior authorization: approved. Sort key: created_at2. The key is 'practice'.",
        "run --max-tokens 100000 --password-file /run/pw.txt --token $TOKEN; docker run -u 1000:1000 x",
        "PWD=/home/ana/project2 first_pass=Result2b <password>$PASSWORD</password> pass: 12345678",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8 at https://example.test:8080/a@b",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert ExportRedactor().redact_text(text) == text


def test_ordinary_metadata_is_unchanged():
    metadata = {
        "max_tokens": 4096, "input_tokens": "1200", "time_to_first_token": "0.31s", "has_password": True,
        "prior_authorization": "approved", "token": "ETH", "date": "2026-01-07", "order": "415-555-0123",
        "at": "2026-01-07T10:00:00+05:30", "number": "4155550123", "timestamp": 1767780000,
        "ip": "10.200.100.1", "day": "07-01-2026 10:30", "card": "0123 4567 8901 2345", "zip": "02134-1234",
        "delta": "+1.23456789", "judge": "prod@3", "file": "logo@2x.png", "phone": "iPhone 15",
        "uuid": "550e8400-e29b-41d4-a716-446655440000", "cache_key": RANDOM_TEXT, "isbn": "978-0-306-40615-7",
        "mobile": True, "schema": {"api_key": {"type": "string"}},
    }  # fmt: skip
    assert ExportRedactor().redact_metadata(metadata) == metadata


def test_credential_fields_are_omitted_at_any_depth():
    redactor = ExportRedactor()
    metadata = {
        "apiKey": "abc",
        "request": {"headers": {"Authorization": "Bearer abc", "Cookie": "sid=1a2b3c", "Accept": "*/*"}},
        "raw": [["X-API-Key", "abc"], {"name": "db_password", "value": "abc"}, ["Host", "x"]],
    }
    assert redactor.redact_metadata(metadata) == {
        "request": {"headers": {"Accept": "*/*"}},
        "raw": [["Host", "x"]],
    }
    assert redactor.counts == RedactionCounts(credential_fields=5)


@pytest.mark.parametrize(
    ("name", "value", "prefix"),
    [
        ("user", "o'brien+x@mail.example.org", "email-"),
        ("contact", "+44 20 7946 0958", "phone-"),
        ("contact", "(415) 555-0123", "phone-"),
        ("from", "415-555-0123", "phone-"),
        ("from", "415 555 0123", "phone-"),
        ("from", "020 7946 0958", "phone-"),
        ("from", "06 39 98 12 34", "phone-"),
        ("contact_number", "4155550123", "phone-"),
        ("phoneNumber", "020 7946 0958", "phone-"),
        ("customer_phone", 4155550123, "phone-"),
    ],
)
def test_pseudonym_depends_on_value_and_secret_key(name, value, prefix):
    first, second, other = (
        ExportRedactor(key).redact_metadata({name: value})[name] for key in (b"a", b"a", b"b")
    )
    assert first == second != other
    assert (first[:6], len(first)) == (prefix, 18)
    assert ExportRedactor().redact_metadata({name: first}) == {name: first}


def test_trace_keeps_its_answer_and_valid_tool_arguments(monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", RANDOM_TEXT)
    answer = f"Sent with opaque-9981 and {RANDOM_TEXT} to ana@example.org."
    call = ToolCall("login", json.dumps({"password": "hunter2"}))
    messages = (Message("user", "Hi"), Message("assistant", tool_calls=(call,)), Message("assistant", answer))
    trace = ExportRedactor().redact_trace(Trace("t", messages, answer, metadata={"api_key": "opaque-9981"}))
    assert (trace.answer_index, trace.output.count("[redacted:"), trace.metadata) == (2, 2, {})
    assert trace.output.endswith("ana@example.org.")
    assert json.loads(trace.tool_calls[0].arguments)["password"].startswith("[redacted:")


def test_credential_split_over_fragments_is_replaced():
    first, second, third = ExportRedactor().redact_fragments(
        [f"a {API_KEY[:9]}", API_KEY[9:20], f"{API_KEY[20:]} b"]
    )
    assert (first[:12], second, third) == ("a [redacted:", "", " b")


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "a@",
        "sk-",
        "eyJ-",
        "key=",
        "password='",
        "+1 ",
        "1",
        "://a:",
        "-----BEGIN PRIVATE KEY-----",
        "SG.",
        "curl -u a",
        "</<a",
        "--token ",
        "01 ",
        ";pwd=",
    ],
)
def test_repetitive_text_is_scanned_without_backtracking(unit):
    # A quadratic scan of this text would not finish.
    text = unit * (200_000 // len(unit)) + " @"
    assert ExportRedactor().redact_result(text).endswith(" @")


@given(
    st.lists(st.sampled_from([API_KEY, " ", "\n", "ana@example.org", "x", '"', "password=", "+14155550123"]))
)
def test_redacted_text_matches_its_original(pieces):
    text = "".join(pieces)
    assert matches_redacted(ExportRedactor().redact_result(text), text)
    assert not matches_redacted(ExportRedactor().redact_result(text) + "!", text)

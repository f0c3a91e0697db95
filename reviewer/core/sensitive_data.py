"""Detect credentials, email addresses and phone numbers in text and in named fields.

Every repetition is bounded, or possessive and anchored at the start of a token, so a scan takes linear time.
"""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

type SensitiveKind = Literal["credential", "email", "phone"]

# The start of a token, also after an escape in JSON (`\n`) or in a URL (`%3D`).
_TOKEN_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_LINE_BREAKS = r"(?:\s|\\[nr])++"

# Substrings, one of which the text must contain -> the pattern of a vendor's token.
_TOKEN_PATTERNS = {
    ("sk-",): (
        r"sk-(?:(?:ant|proj|live|test|lf|or)-[\w-]{8,}+|(?=[a-z_-]{0,40}?(?:[A-Z\d]|[a-z]{16}))[\w-]{16,}+)"
    ),
    ("k_live_", "k_test_", "whsec_"): r"(?:[sr]k_(?:live|test)|whsec)_\w{10,}+",
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"): r"(?:gh[pousr]|github_pat)_\w{20,}+",
    ("glpat-", "pypi-AgE", "ya29."): r"(?:glpat-|pypi-AgE|ya29\.)[\w-]{20,}+",
    ("xox", "xapp-"): r"(?:xox[abeprs]|xapp)-[\w-]{10,}+",
    ("AKIA", "ASIA"): r"A[KS]IA[A-Z\d]{16}(?![A-Za-z\d])",
    ("AIza",): r"AIza[\w-]{30,}+",
    ("hf_", "gsk_", "npm_", "r8_", "xai-", "pplx-", "shpat_", "lsv2_"): (
        r"(?:hf_|gsk_|npm_|r8_|xai-|pplx-|shpat_|lsv2_\w\w_)[A-Za-z\d]{28}\w*+"
    ),
    ("SG.",): r"SG\.[\w-]{16,64}+\.[\w-]{16,}+",
    ("eyJ",): r"(?<![_-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
    ("hooks.slack.com",): r"(?<=hooks\.slack\.com/services/)[\w/]{16,}+",
    ("PRIVATE KEY",): (
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        rf"(?:(?:[^-]|-(?!----))*+-----END [A-Z ]{{1,40}}-----|(?:{_LINE_BREAKS}[A-Za-z\d+/=]{{16,}}+)++)"
    ),
}  # fmt: skip
_TOKEN_PATTERN_BY_SUBSTRING = {
    substring: _TOKEN_START + pattern
    for substrings, pattern in _TOKEN_PATTERNS.items()
    for substring in substrings
}
_AUTHORIZATION_PATTERN = (
    r"(?:[Bb]earer|BEARER|(?<=[:=\"'] )(?:Basic|Token)|(?<=[\"'])(?:Basic|Token)) ([\w.~+/=-]{8,}+)"
)

# Substring -> the pattern of a credential, in group 1, that follows the name of its user or its element.
_CONTEXT_PATTERNS = {
    "@": r"://[^\s/:@\"']{0,128}+:([^\s/\"'\\?#]{1,256})@",
    "curl ": r"(?<= )(?:-u|--user)[ =]?\\{0,3}[\"']?[\w.@-]{1,128}+:([^\s\"'`\\]{3,256}+)",
    "</": (
        r"(?i)<(?:\w{1,16}:)?[\w-]{0,24}?(?:pass(?:word|wd|phrase)|secret|api[_-]?key|(?:access|auth)[_-]?token)>"
        r"([^<\s]{4,4096}+)</"
    ),
}

CREDENTIAL_NAME_PARTS = (
    "key",
    "token",
    "secret",
    "pass",
    "pwd",
    "authorization",
    "cookie",
    "credential",
    "sig",
)
_ASSIGNMENT_PATTERN = (
    r"(?:key|token|secret|pass(?:word|wd|phrase)?|pwd|authorization|cookie|credentials?|sig(?:nature)?)"
    r"(?P<separator>\\{0,3}[\"']?[ \t]{0,8}(?:[:=]>?|(?<= )is:?(?= )|(?<= )(?=[\"']))[ \t]{0,8})"
)
_OPTION_PATTERN = r"(?<![\w-])--([a-z][a-z-]{2,47}+) ([^\s\"'`\\-][^\s\"'`\\]{5,4096}+)"
_QUOTED_VALUE_PATTERN = r"\\{0,3}([\"'`])((?:(?!\1)[^\\\n]){1,4096}+)"
_BARE_VALUE_PATTERN = r"(?:(?:Bearer|Basic|Token) )?([^\s\"'`\\,;&<>()\[\]{}]++)(?![(\[])"
_NAME_PATTERN = r"(?:(?:API|[Aa]pi|[Ss]ecret|[Aa]ccess) )?[\w-]*+\Z"
_MAX_NAME_LENGTH = 48

# Field names, in snake case. The value of an ambiguous field is a credential only if it looks like one.
_CREDENTIAL_NAME_PATTERN = (
    r"(?:^|_)(?:(?:api|access|secret|private|signing|encryption|subscription|account|master|auth)_?key"
    r"|(?:api|access|auth|oauth|refresh|session|bearer|security|id|bot)_?token|(?:client|api|app)_?secret"
    r"|pass(?:word|wd|phrase)|(?:db|database|mysql|pg|redis|smtp|ftp|admin|root|user)_(?:pass|pwd))s?$"
)
_AMBIGUOUS_NAME_PATTERN = (
    r"(?:^|_)(?:token|secrets?|authorization|auth|cookies?|credentials?|jwt|amz_signature"
    r"|(?:openai|anthropic|azure|aws|google|gemini|stripe)_key)$|^sig$"
)
_MODEL_TOKEN_NAME_PATTERN = r"(?:^|_)(?:[be]os|pad|unk|sep|cls|mask|stop|first|last|next|per|top|page)_token$"
_PLAIN_VALUE_PATTERN = (
    r"(?!(?i:bearer|basic|token) )[^\W\d_][^\W\dA-Z_]{0,14}(?:[ _-][^\W\dA-Z_]{1,15}){0,30}|[\d.]{1,9}"
)
_PLACEHOLDER_PATTERN = (
    r"(?i)(?:bearer |basic )?"
    r"(?:[\[<{].*|\$|\$[({].*|(?-i:[$%][A-Z_]+%?)|%s|[*x.•…_-]*|your(?:[ _-].*|password)"
    r"|none|null|true|false|str|string|redacted)"
)
_CODE_REFERENCE_PATTERN = r"[A-Za-z_]++(?:\.[A-Za-z_]\w*+)++|[A-Z]++(?:_[A-Z\d]++)++|[a-z]++(?:_[a-z]++)++"
_SECRET_VARIABLE_PATTERN = r"(?i)(KEY|TOKEN|SECRET|PASSWORD)(_|$)"

_EMAIL_PATTERN = (
    r"(?:(?<![\w.+%\\-])|(?<=\\[nrt]))\w[\w.+%'-]{0,63}(?:@|%40)(?:[\w-]{1,63}+\.){1,8}"
    r"(?!(?:png|jpe?g|gif|svg|webp)\b)[^\W\d_]{2,24}+"
)
_INTERNATIONAL_PHONE_PATTERN = (
    r"(?<![\w+])\+[1-9](?!\d*+\.\d++(?![.\d-]\d))(?:[ .()-]{0,2}\d){7,14}+(?![\w:])"
)
# The North American format, or 10 or 11 digits in groups that start with the trunk prefix 0.
_NATIONAL_PHONE_PATTERN = (
    r"(?<![\w#.+/-])(?:1[ .-])?(?:\(\d{3}\) ?\d{3}[ .-]|[2-9]\d\d([ .-])\d{3}\1)\d{4}(?![\w-]|\.\d)"
    r"|(?<![\w#.+/:-])(?<!\d )(?=(?:[ .-]?\d){10,11}+(?![ .:-]?\d))"
    r"0[1-9]\d{0,3}([ .-])\d{2,8}+(?:\2\d{2,4}+){0,3}(?![\w:-])"
)
_PHONE_WORDS = (
    r"(?:(?:tele|cell)?phone|mobile|tel|msisdn|fax|whatsapp|caller|(?:contact|cell)(?=[_ ]?n))s?"
    r"(?:[_ ]?(?:numbers?|num|no|e164))?"
)
_PHONE_VALUE = r"[+(]{0,2}\d(?:[ ./()-]{0,3}\d){6,14}+"
_PHONE_ASSIGNMENT_PATTERN = rf"(?i:{_PHONE_WORDS})[\"']?(?: ?[:=] ?| is )[\"']?({_PHONE_VALUE})(?!\w)"
_IDENTIFIER_NAME_PATTERN = r"(?:^|_)(?:order|invoice|sku|tracking|ticket|serial|part|isbn|version)(?:_|$)"
_DATE_PATTERN = r"\d{4}[./-]\d\d[./-]\d\d|\d\d[./-]\d\d[./-]\d{4}"


class SensitiveSpan(NamedTuple):
    """The position of a sensitive value in a text."""

    start: int
    end: int
    kind: SensitiveKind


def find_credentials(text: str) -> list[SensitiveSpan]:
    """Return the spans of the credentials in `text`, which may overlap."""
    patterns = {pattern for substring, pattern in _TOKEN_PATTERN_BY_SUBSTRING.items() if substring in text}
    spans = [match.span() for pattern in patterns for match in re.finditer(pattern, text, re.ASCII)]
    for substring, pattern in _CONTEXT_PATTERNS.items():
        if substring in text:
            spans += [match.span(1) for match in re.finditer(pattern, text) if not _is_placeholder(match[1])]
    lowercase_text = text.encode("ascii", "replace").decode().lower()  # has the same offsets as `text`
    if "bearer " in lowercase_text or "Basic " in text or "Token " in text:
        matches = re.finditer(_AUTHORIZATION_PATTERN, text, re.ASCII)
        spans += [match.span(1) for match in matches if _is_opaque_value(match[1].rstrip("."))]
    if any(part in lowercase_text for part in CREDENTIAL_NAME_PARTS):
        spans += _iter_assigned_credentials(text, lowercase_text)
        spans += [
            option.span(2)
            for option in (re.finditer(_OPTION_PATTERN, text) if "--" in text else ())
            if _classify_field_name(option[1])
            and _is_credential_literal(option[1], option[2], require_opaque=True)
        ]
    return [SensitiveSpan(start, end, "credential") for start, end in spans]


def _iter_assigned_credentials(text: str, lowercase_text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each value that is assigned to a credential's name, as in `"password": "…"`."""
    position = 0
    while assignment := re.compile(_ASSIGNMENT_PATTERN).search(lowercase_text, position):
        name_end, position = assignment.span("separator")
        name_match = re.search(_NAME_PATTERN, text[max(0, name_end - _MAX_NAME_LENGTH) : name_end])
        name = name_match[0] if name_match else ""
        if name in ("key", "Key") and text[assignment.start() - 1 : assignment.start()] in ("?", "&"):
            name = "token"  # a URL's `key` parameter
        elif name.lower() == "pwd" and ";" in text[max(0, assignment.start() - 2) : assignment.start()]:
            name = "password"  # in a connection string; elsewhere it is the working directory
        if not _classify_field_name(name):
            continue
        is_prose = not {":", "="} & set(assignment["separator"])
        if quoted := re.compile(_QUOTED_VALUE_PATTERN).match(text, position):
            position = quoted.end()
            if _is_credential_literal(name, quoted[2], require_opaque=is_prose):
                yield quoted.span(2)
        elif bare := re.compile(_BARE_VALUE_PATTERN).match(text, position, position + 4096):
            value, position = bare[1].rstrip("."), bare.end()
            if _is_credential_literal(name, value, require_opaque=True):
                yield bare.start(1), bare.start(1) + len(value)


def _is_credential_literal(name: str, value: str, *, require_opaque: bool) -> bool:
    if _classify_field_name(name) == "ambiguous":
        return len(value) >= 12 and value.count(" ") <= 1 + value.count(";") and _is_opaque_value(value)
    return len(value) >= 6 and _is_opaque_value(value) if require_opaque else is_credential_field(name, value)


def _is_opaque_value(value: str) -> bool:
    """Return whether `value` is neither plain words, a placeholder nor the name of a variable."""
    return not (
        _is_placeholder(value)
        or re.fullmatch(_PLAIN_VALUE_PATTERN, value)
        or re.fullmatch(_CODE_REFERENCE_PATTERN, value)
    )


def _is_placeholder(value: str) -> bool:
    return bool(re.fullmatch(_PLACEHOLDER_PATTERN, value))


@lru_cache(maxsize=4096)
def _to_snake_case(name: str) -> str:
    return "_".join(
        re.findall(r"[a-z\d]++|[A-Z][a-z\d]++|[A-Z\d]+(?![a-z])", name[-_MAX_NAME_LENGTH:])
    ).lower()


@lru_cache(maxsize=4096)
def _classify_field_name(name: str) -> Literal["credential", "ambiguous", ""]:
    snake_name = _to_snake_case(name)
    if re.match(r"(?:has|is|needs|requires|forgot|reset|change)_", snake_name):
        return ""
    if re.search(_CREDENTIAL_NAME_PATTERN, snake_name):
        return "credential"
    if re.search(_AMBIGUOUS_NAME_PATTERN, snake_name) and not re.search(
        _MODEL_TOKEN_NAME_PATTERN, snake_name
    ):
        return "ambiguous"
    return ""


def is_credential_field(name: str, value: object) -> bool:
    """Return whether the field `name` holds a credential: `api_key` does, and `max_tokens` does not."""
    if not (name_class := _classify_field_name(name)):
        return False
    if isinstance(value, list | tuple):
        return any(is_credential_field(name, element) for element in value)
    if isinstance(value, dict):  # a JSON schema describes a field, and holds no value
        return "type" not in value and any(is_credential_field(name, nested) for nested in value.values())
    if not isinstance(value, str):
        return name_class == "credential" and type(value) is int and value >= 1000
    if _is_placeholder(value):
        return False
    return name_class == "credential" or (len(value) >= 6 and not re.fullmatch(_PLAIN_VALUE_PATTERN, value))


def list_environment_secrets(min_length: int, extra_variable: str = "") -> list[str]:
    """List the values of the environment variables that are named like secrets, longest first."""
    values = (
        value.strip()
        for name, value in os.environ.items()
        if name == extra_variable or re.search(_SECRET_VARIABLE_PATTERN, name)
    )
    return sorted((value for value in values if len(value) >= min_length), key=len, reverse=True)


def find_contacts(text: str, field_name: str = "") -> list[SensitiveSpan]:
    """Return the spans of the email addresses and phone numbers in `text`, the value of `field_name`.

    Digits without a phone number's punctuation count only in a field that is named like a phone number.
    """
    spans = []
    if "@" in text or "%40" in text:
        spans += [SensitiveSpan(*match.span(), "email") for match in re.finditer(_EMAIL_PATTERN, text)]
    if not re.search(r"\d\d", text):
        return spans
    snake_name = _to_snake_case(field_name)
    matches = [(match, 0) for match in re.finditer(_INTERNATIONAL_PHONE_PATTERN, text)] if "+" in text else []
    if re.search(rf"(?:^|_){_PHONE_WORDS}$", snake_name):
        matches += [(match, 0) for match in re.finditer(_PHONE_VALUE, text)]
    elif not re.search(_IDENTIFIER_NAME_PATTERN, snake_name):
        matches += [(match, 0) for match in re.finditer(_NATIONAL_PHONE_PATTERN, text)]
        matches += [(match, 1) for match in re.finditer(_PHONE_ASSIGNMENT_PATTERN, text)]
    return spans + [
        SensitiveSpan(*match.span(group), "phone")
        for match, group in matches
        if not re.fullmatch(_DATE_PATTERN, match[group])
    ]

"""The redaction step for every file or page that is meant for other people.

A credential in text becomes a marker, a credential field of metadata is omitted, and an email address or
phone number in metadata becomes a pseudonym. Markers and pseudonyms end in a keyed hash: equal values stay
equal and distinct ones distinct, so slices are preserved, and without the key a guess cannot be confirmed.
"""

import hmac
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from reviewer.core.sensitive_data import (
    SensitiveKind,
    SensitiveSpan,
    find_contacts,
    find_credentials,
    is_credential_field,
    list_environment_secrets,
)
from reviewer.core.text import format_count
from reviewer.core.trace import Trace

_REPLACEMENT_FORMATS: dict[SensitiveKind, str] = {
    "credential": "[redacted:{:.8}]",
    "email": "email-{:.12}",
    "phone": "phone-{:.12}",
}
_REPLACEMENT_PATTERN = r"\[redacted:[0-9a-f]{8}\]|(?:email|phone)-[0-9a-f]{12}"
_MIN_SENSITIVE_LENGTH = 6
_MIN_FIELD_SECRET_LENGTH = 8
_MIN_ENVIRONMENT_SECRET_LENGTH = 16
_MAX_FIELD_SECRET_COUNT = 32
_TOKEN_PATTERN = r"[\w+/~-](?:[\w+/~-]|\.(?=\w))*+=*+"
_MAX_CACHED_TEXT_LENGTH = 8000


class RedactionCounts(Struct, frozen=True):
    """The number of values that were replaced or omitted."""

    credentials: int = 0
    credential_fields: int = 0
    emails: int = 0
    phone_numbers: int = 0

    @property
    def summary(self) -> str:
        """A sentence with the counts, or an empty string if nothing was changed."""
        counts = (
            (self.credentials, "credential", ""),
            (self.credential_fields, "credential field", ""),
            (self.emails, "email address", "email addresses"),
            (self.phone_numbers, "phone number", ""),
        )
        listing = ", ".join(format_count(*count) for count in counts if count[0])
        return f"Redacted {listing}. --no-redact keeps them." if listing else ""


class ExportRedactor:
    """Redacts the contents of one export, and counts the changes. If not `is_enabled`, it changes nothing.

    `key` is the secret of the keyed hash, random by default. `public_names` are identifiers that look like
    email addresses and are kept, such as raters' names.
    """

    def __init__(
        self, key: bytes = b"", public_names: Collection[str] = (), *, is_enabled: bool = True
    ) -> None:
        self.is_enabled = is_enabled
        self._key = key or os.urandom(32)
        self._public_names = frozenset(public_names)
        self._counts: Counter[str] = Counter()
        self._environment_secrets = [
            secret
            for secret in list_environment_secrets(_MIN_ENVIRONMENT_SECRET_LENGTH)
            if re.search(r"\d", secret) and not PurePath(secret).is_absolute()
        ]
        self._known_secrets = self._environment_secrets
        self._secret_tokens: set[str] = set()

    @property
    def counts(self) -> RedactionCounts:
        return RedactionCounts(*(self._counts[kind] for kind in ("credential", "field", "email", "phone")))

    def add_credential_fields(self, fields: Iterable[tuple[str, str]]) -> None:
        """Replace the credentials among the (name, value) `fields` wherever a text has one as a word."""
        for name, value in fields:
            self._secret_tokens.update(_iter_field_secrets({name: value}))

    def redact_text(self, text: str) -> str:
        """Replace the credentials in `text`."""
        return self.redact_fragments([text], include_contacts=False)[0]

    def redact_content[ValueT](self, value: ValueT) -> ValueT:
        """Replace the credentials in every string of `value`: a struct, a container or a string."""
        return self._map_strings(value, "", self._redact_content_string)  # type: ignore[no-any-return]

    def redact_result[ValueT](self, value: ValueT, identifiers: Collection[str] = ()) -> ValueT:
        """Replace credentials, email addresses and phone numbers in `value`, which may quote metadata.

        Strings in `identifiers` are kept.
        """

        def redact_string(leaf: str | int, _field_name: str) -> str | int:
            if isinstance(leaf, int) or leaf in identifiers:
                return leaf
            return self.redact_fragments([leaf])[0]

        return self._map_strings(value, "", redact_string)  # type: ignore[no-any-return]

    def redact_field(self, name: str, value: Any) -> Any:
        """Redact and pseudonymize `value`, of the metadata field `name`. A credential becomes a marker."""
        return self._map_strings(value, name, self._redact_metadata_string)

    def redact_metadata(
        self,
        metadata: dict[str, Any],
        content_keys: Collection[str] = (),
        required_keys: Collection[str] = (),
    ) -> dict[str, Any]:
        """Omit the credential fields of `metadata` at any depth, and redact and pseudonymize the rest.

        `content_keys` are compared with the trace's text by a judge, so they get `redact_content` as it does.
        A credential field in `required_keys` becomes a marker instead of being omitted.
        """
        if not self.is_enabled:
            return metadata
        optional_fields = self._omit_credential_fields(
            {key: value for key, value in metadata.items() if key not in required_keys}
        )
        fields = {
            key: optional_fields.get(key, value)
            for key, value in metadata.items()
            if key in optional_fields or key in required_keys
        }
        return {
            self.redact_result(key): (
                self.redact_content(value) if key in content_keys else self.redact_field(key, value)
            )
            for key, value in fields.items()
        }

    def redact_trace(
        self, trace: Trace, content_keys: Collection[str] = (), required_keys: Collection[str] = ()
    ) -> Trace:
        """Redact the text and metadata of `trace`. Its id is kept, because labels and rubrics refer to it."""
        if not self.is_enabled:
            return trace
        with self.track_field_secrets(trace.metadata):
            content = self.redact_content(replace(trace, id="", metadata={}, output=""))
            output_index = trace.answer_index
            return replace(
                content,
                id=trace.id,
                output=(
                    self.redact_text(trace.output)
                    if output_index is None
                    else content.messages[output_index].content
                ),
                metadata=self.redact_metadata(trace.metadata, content_keys, required_keys),
            )

    @contextmanager
    def track_field_secrets(self, metadata: dict[str, Any]) -> Iterator[None]:
        """Within the block, also replace the values of the credential fields of `metadata` in any text."""
        field_secrets = list(dict.fromkeys(_iter_field_secrets(metadata)))[:_MAX_FIELD_SECRET_COUNT]
        self._known_secrets = self._environment_secrets + field_secrets
        try:
            yield
        finally:
            self._known_secrets = self._environment_secrets

    def redact_fragments(
        self, fragments: Sequence[str], field_name: str = "", *, include_contacts: bool = True
    ) -> list[str]:
        """Redact consecutive `fragments` of one text. A replacement goes where the replaced value starts."""
        text = "".join(fragments)
        if not self.is_enabled or len(text) < _MIN_SENSITIVE_LENGTH:
            return list(fragments)
        if not (spans := self._find_spans(text, field_name, include_contacts)):
            return list(fragments)
        redacted_fragments, position, fragment_end = [], 0, 0
        for fragment in fragments:
            fragment_end += len(fragment)
            pieces = []
            while spans and spans[-1].start < fragment_end:
                start, end, kind = spans.pop()
                pieces += [text[position:start], self._create_replacement(text[start:end], kind)]
                position = end
            redacted_fragments.append("".join((*pieces, text[position:fragment_end])))
            position = max(position, fragment_end)
        return redacted_fragments

    def _find_spans(self, text: str, field_name: str, include_contacts: bool) -> list[SensitiveSpan]:
        """Return the disjoint spans to replace, last first."""
        scan = _scan_text if len(text) > _MAX_CACHED_TEXT_LENGTH else _scan_short_text
        spans = [span for span in scan(text, field_name, include_contacts) if not self._is_public(text, span)]
        for secret in self._known_secrets:
            if secret in text:
                spans += [
                    SensitiveSpan(*match.span(), "credential")
                    for match in re.finditer(re.escape(secret), text)
                ]
        # With few secrets, substring searches rule out most texts faster than tokenizing does.
        if len(self._secret_tokens) > _MAX_FIELD_SECRET_COUNT or any(
            secret in text for secret in self._secret_tokens
        ):
            tokens = re.finditer(_TOKEN_PATTERN, text, re.ASCII)
            spans += [
                SensitiveSpan(*token.span(), "credential")
                for token in tokens
                if token[0] in self._secret_tokens
            ]
        if not spans:
            return spans
        replaced_positions = {
            position for match in re.finditer(_REPLACEMENT_PATTERN, text) for position in range(*match.span())
        }
        disjoint_spans: list[SensitiveSpan] = []
        for span in sorted(spans):
            if disjoint_spans and span.start < disjoint_spans[-1].end:
                disjoint_spans[-1] = disjoint_spans[-1]._replace(end=max(span.end, disjoint_spans[-1].end))
            elif span.start not in replaced_positions:
                disjoint_spans.append(span)
        return disjoint_spans[::-1]

    def _is_public(self, text: str, span: SensitiveSpan) -> bool:
        return span.kind != "credential" and bool({text, text[span.start : span.end]} & self._public_names)

    def _create_replacement(self, value: str, kind: SensitiveKind) -> str:
        self._counts[kind] += 1
        digest = hmac.digest(self._key, value.encode(errors="replace"), "sha256")
        return _REPLACEMENT_FORMATS[kind].format(digest.hex())

    def _redact_content_string(self, value: str | int, field_name: str) -> str | int:
        if is_credential_field(field_name, value):
            return self._create_replacement(str(value), "credential")
        return self.redact_text(value) if isinstance(value, str) else value

    def _redact_metadata_string(self, value: str | int, field_name: str) -> str | int:
        if is_credential_field(field_name, value):
            return self._create_replacement(str(value), "credential")
        [redacted_text] = self.redact_fragments([str(value)], field_name)
        return value if redacted_text == str(value) else redacted_text

    def _map_strings(self, value: Any, field_name: str, redact: Callable[[str | int, str], str | int]) -> Any:
        """Apply `redact(leaf, name of its field)` to each string and integer in `value`."""
        if not (value and self.is_enabled):
            return value
        if isinstance(value, str) or type(value) is int:
            return redact(value, field_name)
        if isinstance(value, dict):
            return {
                redact(key, "") if isinstance(key, str) else key: self._map_strings(nested, str(key), redact)
                for key, nested in value.items()
            }
        if type(value) in (list, tuple):
            return type(value)(self._map_strings(element, field_name, redact) for element in value)
        if isinstance(value, Struct):
            changes = {
                name: redacted
                for name in value.__struct_fields__
                if (original := getattr(value, name))
                and (redacted := self._map_strings(original, "", redact)) != original
            }
            return replace(value, **changes) if changes else value
        return value

    def _omit_credential_fields(self, value: Any) -> Any:
        if isinstance(value, dict):
            fields = {key: nested for key, nested in value.items() if not is_credential_field(key, nested)}
            self._counts["field"] += len(value) - len(fields)
            return {key: self._omit_credential_fields(nested) for key, nested in fields.items()}
        if isinstance(value, list):
            elements = [element for element in value if not _is_credential_pair(element)]
            self._counts["field"] += len(value) - len(elements)
            return [self._omit_credential_fields(element) for element in elements]
        return value


def _scan_text(text: str, field_name: str, include_contacts: bool) -> tuple[SensitiveSpan, ...]:
    return (*find_credentials(text), *(find_contacts(text, field_name) if include_contacts else ()))


_scan_short_text = lru_cache(maxsize=2048)(_scan_text)  # keys, roles and system prompts repeat in every trace


def _is_credential_pair(element: object) -> bool:
    """Return whether `element` is a credential in a list of headers or attributes."""
    match element:
        case [str(name), value] | {"name": str(name), "value": value} | {"key": str(name), "value": value}:
            return is_credential_field(name, value)
    return False


def _iter_field_secrets(metadata: dict[str, Any]) -> Iterator[str]:
    """Yield the values of credential fields, which the trace's text may repeat in any format."""
    for name, value in metadata.items():
        if isinstance(value, dict):
            yield from _iter_field_secrets(value)
        elif isinstance(value, str) and is_credential_field(name, value):
            secret = value.removeprefix("Bearer ").removeprefix("Basic ")
            if len(secret) >= _MIN_FIELD_SECRET_LENGTH and not (secret.isalpha() and secret.islower()):
                yield secret


def matches_redacted(redacted_text: str, text: str) -> bool:
    """Return whether `redacted_text` equals `text` if each marker or pseudonym stands for any text."""
    first_piece, *pieces = re.split(_REPLACEMENT_PATTERN, redacted_text)
    if not pieces or not text.startswith(first_piece):
        return redacted_text == text
    position = len(first_piece)
    for piece in pieces[:-1]:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text.endswith(pieces[-1], position)


def mask_replacements(text: str) -> str:
    """Remove the markers and pseudonyms from `text`, to compare texts redacted with different keys."""
    return re.sub(_REPLACEMENT_PATTERN, "", text)

"""Resolve API keys, send each only to its own provider, and redact them from stored or displayed text."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from reviewer.config.judge_settings import ModelSettings
from reviewer.core.errors import ReviewerError
from reviewer.core.sensitive_data import list_environment_secrets

_MIN_SECRET_LENGTH = 8
_PLACEHOLDER_API_KEY = "no-key"  # the SDKs require a key, and would otherwise send the user's default one


class Redactor:
    """A filter that replaces secrets from the environment, and lone surrogates, before text is stored.

    A server or an exception may echo either.
    """

    def __init__(self, api_key_env: str = "") -> None:
        self._secrets = list_environment_secrets(_MIN_SECRET_LENGTH, api_key_env)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return replace_surrogates(text)


def replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def resolve_api_key(settings: ModelSettings) -> str | None:
    """Return the API key to send, or None if the SDK should use the provider's default credentials.

    Raises ReviewerError if the variable that `api_key_env` names is unset or malformed.
    """
    if not settings.api_key_env:
        return _PLACEHOLDER_API_KEY if settings.base_url else None
    api_key = os.environ.get(settings.api_key_env, "").strip()
    if not api_key:
        raise make_missing_key_error(settings.api_key_env)
    if not (api_key.isascii() and api_key.isprintable()):
        raise ReviewerError(
            f"{settings.api_key_env} contains non-ASCII or unprintable characters.", "Copy the key again."
        )
    return api_key


def describe_api_key_source(settings: ModelSettings) -> str:
    """Return what the user should check when a key is refused, as the object of "Check"."""
    if settings.api_key_env or settings.base_url:
        return settings.api_key_env or "that api_key_env names the key for this base_url,"
    return settings.default_key_source


def make_missing_key_error(variable_name: str, detail: str = "") -> ReviewerError:
    return ReviewerError(
        f"There is no key: {variable_name} is not set. {detail}".strip(),
        f"Set {variable_name} and run this again. With no key you can use --dry-run, `rules` and `python`"
        " judges, imported verdicts, or a local server by base_url.",
    )


@contextmanager
def hide_provider_environment(settings: ModelSettings) -> Iterator[None]:
    """Remove the provider variables from `os.environ` within the block, if `settings.base_url` is set.

    Create clients in this context, so that the SDKs do not send the user's headers and ids to that URL.
    """
    prefixes = ("ANTHROPIC_", "OPENAI_", "AWS_") if settings.base_url else ()
    removed_variables = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(prefixes)}
    try:
        yield
    finally:
        os.environ.update(removed_variables)

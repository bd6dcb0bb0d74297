"""Whatever goes wrong in a model call, as a ModelError with a cause, a remedy and no key."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from threadkeep._errors import ContextOverflowError, InputError, ModelError, ThreadkeepError
from threadkeep._providers.base import Provider
from threadkeep._providers.registry import PROVIDERS

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|context_window_exceeded"
    r"|(prompt|input)( \w+){0,4} too (long|large)|too many (input tokens|total text bytes)"
    r"|exceeds?( [\w']+){0,4} context|maximum (context|prompt|model) length"
    r"|context (size|length|window)( \w+){0,2} exceeded|input (token count|tokens|length).* exceed"
    r"|max_model_len|longer than( [\w']+){0,4} (context|model) length|too large for model"
    r"|exceed(s|ed)?( customer)? model maximum|maximum context limit|exceeded max context"
    r"|exceeded model token limit|too many tokens(?!,? (please wait|per ))|prompt exceeds max"
    r"|reduce the length of the (messages|prompt)|range of input length"
    r"|too much media|too many images|image inputs but this model supports at most",
    re.IGNORECASE,
)
_ABOUT_SCHEMAS = re.compile(
    r"response_format|json_schema|output_?config|text\.?format|structured.output|output format"
    r"|schema",
    re.IGNORECASE,
)
_BOUND_THINKING = re.compile(
    r"bound to a different conversation|invalid `?signature`? in `?thinking"
    r"|item with id \W{0,2}rs_\w+\W{0,2} not found|invalid_encrypted_content",
    re.IGNORECASE,
)
_SECRETS = re.compile(r"\b(?:sk-|ABSK|bedrock-api-key-)[\w*+/=-]{6,}|(?<=://)[^/\s@]+(?=@)")
_SHORTEST_SECRET = 12  # shorter ones are placeholders, and may be ordinary words
_LONGEST_DETAIL = 600
_NO_CREDENTIALS = re.compile(r"credentials|api.key|authentication|region", re.IGNORECASE)
# What httpx, aiohttp and requests raise for a dropped connection. An SDK that retries it wraps it.
_DROPPED = (
    *("RemoteProtocolError", "ReadError", "WriteError", "ChunkedEncodingError"),
    *("ClientPayloadError", "ServerDisconnectedError", "ClientOSError"),
)


class DamagedReplyError(ModelError):
    """The provider took the request, and its reply came damaged. The SDKs do not retry this."""


@dataclass(frozen=True)
class CallErrors:
    """Words the errors of one model's calls.

    Every provider's errors and secrets are recognised, since gateways pass on those of others.
    """

    model: str
    provider: Provider

    @contextmanager
    def translated(self, client: object = None) -> Iterator[None]:
        """Translate what SDK code raises. It is not chained, because it may quote a key."""
        try:
            yield
        except ThreadkeepError:
            raise
        # The SDKs let their transports' and parsers' errors through, and these share no base.
        except Exception as error:  # noqa: BLE001
            raise self._from_sdk(error, client) from None

    @contextmanager
    def reading_stream(self, client: object = None) -> Iterator[None]:
        """As `translated`, for a stream that has been opened."""
        try:
            with self.translated(client):
                yield
        except ModelError as error:
            if isinstance(error, ContextOverflowError):
                raise
            raise DamagedReplyError(str(error), status=error.status) from None

    def reported(
        self, problem: object, status: int | None = None, client: object = None
    ) -> ModelError:
        """The error for a body, event or message that the provider sent."""
        if isinstance(problem, dict) and problem.get("error"):
            problem = problem["error"]
        fields = problem if isinstance(problem, dict) else {}
        said = _cleaned(str(fields.get("message") or problem), client)
        kinds = [str(fields.get(key)) for key in ("code", "type")]
        named = (p.error_statuses.get(kind) for kind in kinds for p in PROVIDERS.values())
        status = status or next(filter(None, named), None)
        if is_overflow(" ".join([*kinds, said]), status):
            return ContextOverflowError(
                f"The prompt is too long for {self.model}: {said}. Lower the policy's budget or "
                "max_output.",
                status=status,
            )
        answered = f"answered {status}" if status else "failed"
        return ModelError(f"{self.model} {answered}: {said}. {self._remedy(status)}", status=status)

    def unreadable(self, cause: str) -> ModelError:
        return DamagedReplyError(
            f"{self.model} sent a reply that cannot be read: {cause.rstrip('.')}. Try again, and "
            "check that the base URL serves this API."
        )

    def gave_up(self, reason: str) -> ModelError:
        return DamagedReplyError(
            f"{self.model} failed before its reply was whole: {_cleaned(reason, None)}. Try again."
        )

    def _from_sdk(self, error: Exception, client: object) -> ThreadkeepError:
        for provider in PROVIDERS.values():
            if found := provider.read_error(error):
                return self.reported(*found)
        body, status = getattr(error, "body", None), getattr(error, "status_code", None)
        if body or status:
            return self.reported(body or str(error), status if status != 200 else None, client)
        if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
            return self.unreadable("it is not JSON")
        kind, said = type(error).__name__, _cleaned(str(error), client)
        if kind in _DROPPED:
            return DamagedReplyError(
                f"The connection to {self.model} dropped ({kind}: {said}). Try again."
            )
        if "unexpected keyword argument" in said or kind == "ParamValidationError":
            return InputError(
                f"The SDK refused the call to {self.model}: {said}. Check the model's options."
            )
        if isinstance(error, UnicodeEncodeError):
            return InputError(
                f"The call to {self.model} cannot be encoded: {said}. Check the key and text."
            )
        if _NO_CREDENTIALS.search(said):
            return ModelError(f"{self.model} is not set up: {said}. {self._remedy(401)}")
        # The SDKs say only "Connection error", be it a name, a certificate or a proxy.
        if cause := _cleaned(str(error.__cause__ or ""), client):
            said = f"{said}: {cause}"
        return ModelError(
            f"The call to {self.model} failed ({kind}: {said}). Check the network and the base "
            "URL, and try again."
        )

    def _remedy(self, status: int | None) -> str:
        if status in (401, 403):
            return f"Check {self.provider.credentials}, or the client that you passed."
        if status == 402:
            return "Check the account's balance and billing."
        if status == 404:
            return "Check the model's name and the base URL."
        if status == 429:
            return "Wait and try again, or raise the account's limits."
        if status is None or status in (408, 409, 424) or status >= 500:
            return "Try again later."
        return "Check the model's name and options."


def is_overflow(said: str, status: int | None) -> bool:
    """Whether a provider's error says that the prompt is too long."""
    # Rate limits speak of too many tokens as well.
    return status == 413 or (status != 429 and bool(_OVERFLOW.search(said)))


def refuses_thinking(error: ModelError) -> bool:
    """Whether the provider will not take back thinking that is in the request."""
    return error.status in (400, 404) and bool(_BOUND_THINKING.search(str(error)))


def refuses_schema(error: ModelError) -> bool:
    if isinstance(error, ContextOverflowError) or error.status not in (400, 422):
        return False
    return bool(_ABOUT_SCHEMAS.search(str(error)))


def _cleaned(text: str, client: object) -> str:
    secrets = [os.environ.get(name) for p in PROVIDERS.values() for name in p.secret_variables]
    secrets += [getattr(client, field, None) for field in ("api_key", "auth_token")]
    for secret in secrets:
        if isinstance(secret, str) and len(secret.strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret.strip(), "[hidden]")
    return " ".join(_SECRETS.sub("[hidden]", text).split())[:_LONGEST_DETAIL].rstrip(".")

"""Whatever goes wrong in a model call, as a ModelError with a cause, a remedy and no key."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from threadkeep._errors import ContextOverflowError, InputError, ModelError, ThreadkeepError

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|context_window_exceeded"
    r"|(prompt|input)( \w+){0,4} too (long|large)|too many (input tokens|total text bytes)"
    r"|exceeds?( [\w']+){0,4} context|maximum (context|prompt|model) length"
    r"|context (size|length|window)( \w+){0,2} exceeded|input (token count|tokens|length).* exceed",
    re.IGNORECASE,
)
# An error in mid-stream has no status of its own: it comes under the 200 that opened the stream,
# which botocore gives as 400.
_STATUS_OF_KIND = {
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "throttlingException"), 429),
    **dict.fromkeys(("api_error", "server_error", "internalServerException"), 500),
    **dict.fromkeys(("timeout_error", "modelTimeoutException"), 408),
    "modelStreamErrorException": 424,
    "serviceUnavailableException": 503,
    "overloaded_error": 529,
}
_ABOUT_SCHEMAS = re.compile(
    r"response_format|json_schema|output_?config|text\.?format|structured.output|output format"
    r"|schema",
    re.IGNORECASE,
)
_SECRETS = re.compile(r"\b(?:sk-|ABSK|bedrock-api-key-)[\w*+/=-]{6,}|(?<=://)[^/\s@]+(?=@)")
_SECRET_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
)
_SHORTEST_SECRET = 12  # shorter ones are placeholders, and may be ordinary words
_LONGEST_DETAIL = 600
_NO_CREDENTIALS = re.compile(r"credentials|api.key|authentication|region", re.IGNORECASE)


class DamagedReplyError(ModelError):
    """The provider took the request, and its reply came damaged. The SDKs do not retry this."""


@contextmanager
def translated(name: str, client: object = None) -> Iterator[None]:
    """Wraps SDK code. The original error is not chained, because it may quote a key."""
    try:
        yield
    except ThreadkeepError:
        raise
    # The SDKs let their transports' and parsers' errors through, and these share no base.
    except Exception as error:  # noqa: BLE001
        raise _from_sdk(name, error, client) from None


@contextmanager
def reading_stream(name: str, client: object = None) -> Iterator[None]:
    """As `translated`, for a stream that has been opened."""
    try:
        with translated(name, client):
            yield
    except ModelError as error:
        if isinstance(error, ContextOverflowError):
            raise
        raise DamagedReplyError(str(error), status=error.status) from None


def reported(
    name: str, problem: object, status: int | None = None, client: object = None
) -> ModelError:
    """For an error body, event or message that the provider sent."""
    if isinstance(problem, dict) and problem.get("error"):
        problem = problem["error"]
    fields = problem if isinstance(problem, dict) else {}
    said = _cleaned(str(fields.get("message") or problem), client)
    kinds = [str(fields.get(key)) for key in ("code", "type")]
    status = status or next(filter(None, map(_STATUS_OF_KIND.get, kinds)), None)
    # Rate limits speak of too many tokens as well.
    if status == 413 or (status != 429 and _OVERFLOW.search(" ".join([*kinds, said]))):
        return ContextOverflowError(
            f"The prompt is too long for {name}: {said}. Lower the policy's budget or max_output.",
            status=status,
        )
    answered = f"answered {status}" if status else "failed"
    return ModelError(f"{name} {answered}: {said}. {_remedy(name, status)}", status=status)


def unreadable(name: str, cause: str) -> ModelError:
    return DamagedReplyError(
        f"{name} sent a reply that cannot be read: {cause.rstrip('.')}. Try again, and check "
        "that the base URL serves this API."
    )


def refuses_schema(error: ModelError) -> bool:
    if isinstance(error, ContextOverflowError) or error.status not in (400, 422):
        return False
    return bool(_ABOUT_SCHEMAS.search(str(error)))


def _from_sdk(name: str, error: Exception, client: object) -> ThreadkeepError:
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:  # botocore's
        fault = response["Error"]
        problem = {"code": fault.get("Code"), "message": fault.get("Message") or fault.get("Code")}
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return reported(name, problem, _STATUS_OF_KIND.get(fault.get("Code"), status))
    body, status = getattr(error, "body", None), getattr(error, "status_code", None)
    if body or status:
        return reported(name, body or str(error), status if status != 200 else None, client)
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return unreadable(name, "it is not JSON")
    kind, said = type(error).__name__, _cleaned(str(error), client)
    if "unexpected keyword argument" in said or kind == "ParamValidationError":
        return InputError(f"The SDK refused the call to {name}: {said}. Check the model's options.")
    if isinstance(error, UnicodeEncodeError):
        return InputError(f"The call to {name} cannot be encoded: {said}. Check the key and text.")
    if _NO_CREDENTIALS.search(said):
        return ModelError(f"{name} is not set up: {said}. {_remedy(name, 401)}")
    # The SDKs say only "Connection error", whether a name, a certificate or a proxy is at fault.
    if cause := _cleaned(str(error.__cause__ or ""), client):
        said = f"{said}: {cause}"
    return ModelError(
        f"The call to {name} failed ({kind}: {said}). Check the network and the base URL, and "
        "try again."
    )


def _remedy(name: str, status: int | None) -> str:
    if status in (401, 403):
        prefix = name.partition(":")[0].removesuffix("-chat")
        on_aws = prefix in ("bedrock", "converse")
        setting = "the AWS credentials and region" if on_aws else f"{prefix.upper()}_API_KEY"
        return f"Check {setting}, or the client that you passed."
    if status == 402:
        return "Check the account's balance and billing."
    if status == 404:
        return "Check the model's name and the base URL."
    if status == 429:
        return "Wait and try again, or raise the account's limits."
    if status is None or status in (408, 409, 424) or status >= 500:
        return "Try again later."
    return "Check the model's name and options."


def _cleaned(text: str, client: object) -> str:
    secrets = [os.environ.get(variable) for variable in _SECRET_VARIABLES]
    secrets += [getattr(client, field, None) for field in ("api_key", "auth_token")]
    for secret in secrets:
        if isinstance(secret, str) and len(secret.strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret.strip(), "[hidden]")
    return " ".join(_SECRETS.sub("[hidden]", text).split())[:_LONGEST_DETAIL].rstrip(".")

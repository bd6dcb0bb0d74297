"""Turns exceptions into answers of one shape: {"error": {"code": …, "message": …}}."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Final

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from threadkeep import _errors as errors
from threadkeep._plain import Json, Refusal
from threadkeep._server import logger
from threadkeep._server.http.encoding import encode


class HttpError(errors.ThreadkeepError):
    """A refusal that the library has no error for."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers


@dataclass(frozen=True, slots=True)
class Error:
    code: str
    message: str
    head: int | None = None
    budget: int | None = None
    parts: dict[str, int] | None = None
    problems: list[str] | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    error: Error


# A subclass comes before its parent.
_ANSWERS: Final[Mapping[type[Exception], tuple[int, str]]] = {
    errors.InputError: (400, "invalid_input"),
    errors.PermissionsError: (403, "forbidden"),
    errors.NotFoundError: (404, "not_found"),
    errors.LeaseError: (409, "leased"),
    errors.ConflictError: (409, "conflict"),
    errors.OwnershipError: (409, "conflict"),
    errors.ResumeError: (409, "cannot_resume"),
    errors.BudgetError: (422, "over_budget"),
    errors.MissingExtraError: (501, "missing_extra"),
    errors.ModelError: (502, "model_failed"),
    errors.UnavailableError: (503, "unavailable"),
    errors.StorageError: (500, "storage_failed"),
}
_FACTS: Final = ("head", "budget", "parts", "problems")
# The real messages can name hosts, paths and parts of keys.
_FOR_USERS: Final = {
    "missing_extra": "A package that this needs is not installed. Tell the server's operator.",
    "model_failed": "The call to the model failed. Try again later.",
    "unavailable": "The store did not answer. A write may or may not have been applied.",
    "storage_failed": "The store cannot be read or written. Tell the server's operator.",
}


def forbidden(message: str) -> HttpError:
    return HttpError(403, "forbidden", message)


def describe(error: Exception, *, trusted: bool) -> tuple[int, Json]:
    """Give an error's status and what goes under "error", and log the server's own faults."""
    if isinstance(error, HttpError):
        return error.status, {"code": error.code, "message": str(error)}
    for kind, (status, code) in _ANSWERS.items():
        if isinstance(error, kind):
            if status >= 500:
                logger.error("%s", _outline(error))
            message = str(error) if trusted else _FOR_USERS.get(code, str(error))
            facts = {name: v for name in _FACTS if (v := getattr(error, name, None)) is not None}
            return status, {"code": code, "message": message, **facts}
    # Without the exception's own words, which may quote a message.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("Unexpected %s at\n%s", type(error).__name__, frames.rstrip())
    return 500, {"code": "internal", "message": "The server failed. Its log shows where."}


def _outline(error: BaseException) -> str:
    """Name an error and its cause for the log, without its message, which may quote text."""
    words = type(error).__name__
    if status := getattr(error, "status", None):
        words += f" with status {status}"
    if cause := error.__cause__ or error.__context__:
        words += f" from {type(cause).__name__}"
    return words


def error_response(error: Exception, *, trusted: bool = False) -> Response:
    status, described = describe(error, trusted=trusted)
    headers = error.headers if isinstance(error, HttpError) else None
    return Response(encode({"error": described}), status, headers, "application/json")


def reshape_framework_errors(app: FastAPI) -> None:
    """Give FastAPI's own errors our shape. The gate answers for every other exception."""

    async def invalid(request: Request, error: Exception) -> Response:
        assert isinstance(error, RequestValidationError)
        first = error.errors()[0]
        root, *path = first["loc"]
        return error_response(Refusal(f"is refused: {first['msg']}.", *path).as_error(root))

    async def refused(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        status, message = error.status_code, str(error.detail)
        code = "invalid_input" if status == 400 else HTTPStatus(status).name.lower()
        if status in (404, 405):
            message += ". /docs lists the routes."
            if "/runs" in request.scope["path"] and not request.app.state.service.hosts:
                message += " Runs need `threadkeep serve MODULE:NAME`."
        return error_response(HttpError(status, code, message, error.headers))

    app.add_exception_handler(RequestValidationError, invalid)
    app.add_exception_handler(HTTPException, refused)

"""Each provider's routes, error bodies and stream framing."""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Literal
from urllib.parse import unquote

from ._provider import RefusalError
from ._script import Fault, Json, Received
from ._streams import events

_MAX_ANTHROPIC_BYTES = 32 * 1024 * 1024
_BEDROCK_PATH = re.compile(r"/model/(.+)/([a-z-]+)")
_ROUTES: dict[str, tuple[str, Literal["generate", "count", "compact", "embed"]]] = {
    "/v1/messages": ("anthropic", "generate"),
    "/v1/messages/count_tokens": ("anthropic", "count"),
    "/v1/chat/completions": ("openai-chat", "generate"),
    "/v1/responses": ("openai-responses", "generate"),
    "/v1/responses/input_tokens": ("openai-responses", "count"),
    "/v1/responses/compact": ("openai-responses", "compact"),
    "/v1/embeddings": ("openai-embeddings", "embed"),
    "invoke": ("anthropic", "generate"),
    "invoke-with-response-stream": ("anthropic", "generate"),
    "converse": ("converse", "generate"),
    "converse-stream": ("converse", "generate"),
    "count-tokens": ("converse", "count"),
}
# By status: the error's name at Anthropic, Bedrock and OpenAI.
_ERRORS = {
    400: ("invalid_request_error", "ValidationException", "invalid_request_error"),
    401: ("authentication_error", "UnrecognizedClientException", "invalid_request_error"),
    403: ("permission_error", "AccessDeniedException", "invalid_request_error"),
    404: ("not_found_error", "ResourceNotFoundException", "invalid_request_error"),
    408: ("timeout_error", "ModelTimeoutException", "server_error"),
    413: ("request_too_large", "ValidationException", "invalid_request_error"),
    429: ("rate_limit_error", "ThrottlingException", "rate_limit_error"),
    500: ("api_error", "InternalServerException", "server_error"),
    503: ("overloaded_error", "ServiceUnavailableException", "server_error"),
    529: ("overloaded_error", "ServiceUnavailableException", "server_error"),
}
_NOT_JSON = b'{"type": <malformed'


def decode(request: Received, payload: bytes) -> None:
    """Fill in a request from its path and payload. Raises RefusalError."""
    path = request.path.partition("?")[0]
    bedrock = _BEDROCK_PATH.fullmatch(path)
    route = _ROUTES.get(bedrock[2] if bedrock else path)
    if route is None:
        raise RefusalError(f"path: the loopback server does not serve {path}", status=404)
    request.format, request.operation = route
    if request.format == "anthropic" and len(payload) > _MAX_ANTHROPIC_BYTES:
        raise RefusalError("body: exceeds the maximum size of 32 MB", status=413)
    try:
        body = json.loads(payload)
        if bedrock and request.operation == "count":
            if "invokeModel" in body["input"]:
                request.format = "anthropic"
                body = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
            else:
                body = body["input"]["converse"]
        request.body = {**body}
    except (ValueError, KeyError, TypeError) as error:
        raise RefusalError(f"body: is not the JSON object expected here ({error})") from error
    request.model = unquote(bedrock[1]) if bedrock else str(body.get("model") or "")
    request.stream = path.endswith("stream") if bedrock else bool(body.get("stream"))


def error(request: Received, refusal: RefusalError) -> tuple[dict[str, str], Json]:
    """The headers and body of an error response."""
    status, message = refusal.status, str(refusal)
    anthropic, bedrock, openai = _ERRORS.get(status) or _ERRORS[400 if status < 500 else 500]
    if request._on_bedrock:
        return {"x-amzn-ErrorType": bedrock}, {"message": message}
    # Both SDKs honour this header, which keeps their retries from slowing a test.
    headers = {"retry-after-ms": "1"}
    if request.format == "anthropic":
        return headers, {"type": "error", "error": {"type": anthropic, "message": message}}
    code = "rate_limit_exceeded" if status == 429 else refusal.code
    return headers, {"error": {"message": message, "type": openai, "param": None, "code": code}}


def scripted_error(status: int) -> RefusalError:
    return RefusalError(f"A scripted fault with status {status}.", status=status)


def whole(body: Json, fault: Fault) -> bytes:
    return _NOT_JSON if fault.malformed else json.dumps(body).encode()


def stream(request: Received, body: Json, fault: Fault) -> Iterator[bytes]:
    """The frames of a streamed response, as far as the fault lets it get."""
    sent = events(request, body)[: fault.break_stream_after]
    for name, data in sent:
        yield _frame(request, name, whole(data, fault))
    if fault.status:
        headers, problem = error(request, scripted_error(fault.status))
        if request._on_bedrock:
            name = headers["x-amzn-ErrorType"]
            yield _aws_frame("exception", name[0].lower() + name[1:], json.dumps(problem).encode())
            return
        if request.format == "openai-responses":
            said = problem["error"]
            problem = {**said, "code": said["code"] or said["type"], "type": "error"}
            problem["sequence_number"] = len(sent)
        name = "" if request.format == "openai-chat" else "error"
        yield _frame(request, name, json.dumps(problem).encode())
    elif request.format == "openai-chat" and fault.break_stream_after is None:
        yield _frame(request, "", b"[DONE]")


def _frame(request: Received, name: str, data: bytes) -> bytes:
    if not request._on_bedrock:
        return (f"event: {name}\n".encode() if name else b"") + b"data: " + data + b"\n\n"
    if request.format == "anthropic":
        name, data = "chunk", json.dumps({"bytes": base64.b64encode(data).decode()}).encode()
    return _aws_frame("event", name, data)


def _aws_frame(kind: str, name: str, payload: bytes) -> bytes:
    """One message of AWS's binary event stream: lengths, string headers, payload, two checksums."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))

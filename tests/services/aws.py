"""moto's DynamoDB and S3, one request at a time, with a log, faults and the limits it omits."""

import base64
import io
import json
import logging
import os
import secrets
import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Self
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import boto3
from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

REGION = "us-east-1"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing-secret",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}


@dataclass
class Call:
    operation: str
    """Such as `TransactWriteItems`, or `S3.PUT`."""
    request_bytes: int
    response_bytes: int
    request: dict
    """The body of a DynamoDB request, or `{"path": ...}` for S3."""
    response: dict


def error(code: str, status: int = 400, **fields) -> Response:
    """A DynamoDB error reply."""
    body = {"__type": f"com.amazonaws.dynamodb.v20120810#{code}", "message": code, **fields}
    return Response(json.dumps(body), status)


def item_bytes(item: dict) -> int:
    """An item's size as DynamoDB counts it, for limits and capacity units."""
    return sum(
        len(name) + len(base64.b64decode(value) if kind == "B" else str(value).encode())
        for name, typed in item.items()
        for kind, value in typed.items()
    )


def _past_limits(operation: str, body: dict) -> bool:
    if operation == "TransactWriteItems":
        actions = [action for entry in body["TransactItems"] for action in entry.values()]
        parts = ("Item", "Key", "ExpressionAttributeValues")
        return sum(item_bytes(each.get(part, {})) for each in actions for part in parts) > 4 << 20
    return operation == "BatchWriteItem" and sum(map(len, body["RequestItems"].values())) > 25


class Moto:
    """`with Moto() as aws: url = aws.new_store()`. Entering sets dummy AWS credentials.

    `requests` logs every call. `intercept(operation, body, forward)`, if set, answers in moto's
    place: `forward()` gives moto's reply, and `forward(other_body)` its reply to another request.
    """

    def __init__(self) -> None:
        self.requests: list[Call] = []
        self.intercept: Callable[[str, dict, Callable[..., Response]], Response] | None = None
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        os.environ.update(ENVIRONMENT)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.port = self._server.server_port
        self.endpoint = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        # moto loads a service at its first request, which can outlast the backend's patience.
        self.client("dynamodb").list_tables()
        self.client("s3").list_buckets()
        self.requests.clear()
        return self

    def __exit__(self, *exception) -> None:
        self._server.shutdown()

    def client(self, service: str, **options):
        return boto3.Session().client(service, REGION, endpoint_url=self.endpoint, **options)

    def url(self, name: str, *, port: int | None = None) -> str:
        """The URL for a table and a bucket of this name. `port` is that of a proxy."""
        endpoint = f"http://127.0.0.1:{port or self.port}"
        return f"dynamodb://{name}?bucket={name}&region={REGION}&endpoint_url={endpoint}"

    def new_store(self) -> str:
        """The URL of an empty, migrated store."""
        from threadkeep._storage.dynamodb.backend import DynamoDBBackend

        url = self.url(f"store-{secrets.token_hex(6)}")
        DynamoDBBackend(url, migrate=True).close()
        return url

    def objects(self, url: str) -> list[str]:
        """The names of the S3 objects in a store's bucket."""
        bucket = parse_qs(urlsplit(url).query)["bucket"][0]
        pages = self.client("s3").get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return [found["Key"] for page in pages for found in page.get("Contents", [])]

    def _serve(self, environ, start_response):
        request = Request(environ)
        data = request.get_data()
        target = request.headers.get("X-Amz-Target")
        operation = target.rpartition(".")[2] if target else f"S3.{request.method}"
        body = json.loads(data) if target else {"path": request.path}

        def forward(other: dict | None = None) -> Response:
            if _past_limits(operation, other or body):
                return error("ValidationException")
            sent = data if other is None else json.dumps(other).encode()
            fresh = {"wsgi.input": io.BytesIO(sent), "CONTENT_LENGTH": str(len(sent))}
            fresh |= {"werkzeug.request": None}
            with self._lock, _cheap_snapshots(operation, body):
                return Response.from_app(self._moto, environ | fresh, buffered=True)

        intercept = self.intercept
        response = intercept(operation, body, forward) if intercept else forward()
        reply = response.get_data()
        parsed = json.loads(reply) if target and reply.startswith(b"{") else {}
        self.requests.append(Call(operation, len(data), len(reply), body, parsed))
        return response(environ, start_response)


def _cheap_snapshots(operation: str, body: dict):
    """moto copies the whole table for each transaction, which makes long runs quadratic.

    Only an Update changes an item in place, so without one the copy may share the items.
    """
    if operation != "TransactWriteItems" or any("Update" in a for a in body["TransactItems"]):
        return nullcontext()
    stack = ExitStack()
    for shared in (Item, DynamoType):
        stack.enter_context(mock.patch.object(shared, "__deepcopy__", _same, create=True))
    return stack


def _same(value, memo):
    return value

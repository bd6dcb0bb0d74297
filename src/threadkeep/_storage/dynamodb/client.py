"""Calls one AWS service: waits out throttling, survives forks, and translates errors."""

import os
import random
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

import boto3
from botocore import exceptions
from botocore.config import Config
from urllib3.exceptions import SSLError

from threadkeep._errors import InputError, StorageError, UnavailableError
from threadkeep._storage.dynamodb.url import TableAddress

T = TypeVar("T")
Json = dict[str, Any]

PATIENCE_SECONDS = 8.0
_FIRST_PAUSE = 0.025
# One attempt, because only we know which writes are safe to send twice.
_CONFIG = Config(
    connect_timeout=4,
    read_timeout=8,
    retries={"mode": "standard", "total_max_attempts": 1},
    max_pool_connections=64,
    tcp_keepalive=True,
)
# Refusals that change nothing and pass by themselves, as errors and as cancellation reasons.
_BUSY = {
    "LimitExceededException",
    "OperationAborted",
    "ProvisionedThroughputExceeded",
    "ProvisionedThroughputExceededException",
    "ReplicatedWriteConflictException",
    "RequestLimitExceeded",
    "SlowDown",
    "ThrottlingError",
    "ThrottlingException",
    "TransactionConflict",
    "TransactionConflictException",
}
_UNSETTLED = {"RequestTimeout", "TransactionInProgressException"}
_CREDENTIALS = "Check the AWS credentials and this machine's clock"
_POLICY = "Give these credentials the IAM policy in threadkeep's docs/backends.md"
_MIGRATE = "Check its name and region, or run `threadkeep migrate` to create it"
_REMEDIES = {
    "AccessDenied": _POLICY,
    "AccessDeniedException": _POLICY,
    "BucketAlreadyExists": "Another account has this name. Choose another",
    "NoSuchBucket": _MIGRATE,
    "ResourceNotFoundException": _MIGRATE,
    "ValidationException": "It must be a table of its own, made by `threadkeep migrate`",
}
# AWS's messages for these can quote the signed request, with its session token.
_BAD_CREDENTIALS = ("Signature", "Token", "AccessKey", "UnrecognizedClient", "TimeTooSkewed")
_NETWORK = (
    exceptions.ConnectionError,
    exceptions.CredentialRetrievalError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    SSLError,  # which botocore does not translate while a body streams
)
_Failure = exceptions.BotoCoreError | exceptions.ClientError | SSLError


class RefusedError(StorageError):
    """The request was refused outright, so it changed nothing."""

    def __init__(self, message: str, code: str = "", reply: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.reply = reply or {}


class BusyError(UnavailableError):
    """Every try was turned away, so the request changed nothing."""


def pause(longest: float = _FIRST_PAUSE) -> None:
    time.sleep(random.uniform(0, longest))


def tries(seconds: float | None = None) -> Iterator[None]:
    """Yields at once, then after growing random pauses until the time is up."""
    deadline = time.monotonic() + (seconds or PATIENCE_SECONDS)
    longest = _FIRST_PAUSE
    yield
    while time.monotonic() < deadline:
        pause(longest)
        longest = min(longest * 2, 1.0)
        yield


class Client:
    """The caller's boto3 client, which is never closed, or one of our own in each process."""

    def __init__(
        self, service: Literal["dynamodb", "s3"], address: TableAddress, given: Any = None
    ) -> None:
        self.place = (
            f"S3 bucket {address.bucket}" if service == "s3" else f"DynamoDB table {address.table}"
        )
        if given is not None and not hasattr(getattr(given, "meta", None), "service_model"):
            raise InputError(f"{service}= takes boto3.client('{service}'), and not a resource.")
        self._service = service
        self._address = address
        self._owned = given is None
        self._clients: dict[int, Any] = {} if given is None else {os.getpid(): given}
        self._closed = False

    @property
    def region(self) -> str:
        return str(self._client().meta.region_name)

    def call(self, operation: str, **request: Any) -> Json:
        """Make one request. Only RefusedError and BusyError mean that nothing changed."""
        return self._send(lambda client: dict(getattr(client, operation)(**request)))

    def call_conditionally(self, operation: str, **request: Any) -> Json:
        """Make a conditional write, which botocore may apply, resend and then see refused."""
        return self._send(lambda client: dict(getattr(client, operation)(**request)), is_write=True)

    def download(self, **request: Any) -> bytes:
        """The body of an S3 object. The connection can also fail while it streams."""
        return self._send(lambda client: bytes(client.get_object(**request)["Body"].read()))

    def close(self) -> None:
        self._closed = True
        if self._owned and (client := self._clients.pop(os.getpid(), None)):
            client.close()

    def _send(self, request: Callable[[Any], T], is_write: bool = False) -> T:
        for _ in tries():
            try:
                return request(self._client())
            except (exceptions.BotoCoreError, exceptions.ClientError, SSLError) as error:
                failure = self._translate(error, is_write)
            if not isinstance(failure, BusyError):
                break
        raise failure  # Outside the handler, so that botocore's error is not chained to it.

    def _client(self) -> Any:
        if self._closed:
            raise RefusedError(f"The store on {self.place} is closed. Open it again.")
        if client := self._clients.get(os.getpid()):
            return client
        if not self._owned:
            raise RefusedError(
                "This store uses a boto3 client that was made before fork(), whose connections "
                "belong to the parent. Make the client and open the store in each worker."
            )
        try:
            # A session of its own, as boto3's default one is not safe between threads.
            client = boto3.Session().client(
                self._service,
                self._address.region,
                endpoint_url=self._address.endpoint_url,
                config=_CONFIG,
            )
        except ValueError as error:
            raise InputError(f"{self.place}: {error}. Correct the URL.") from None
        return self._clients.setdefault(os.getpid(), client)

    def _translate(self, error: _Failure, is_write: bool) -> StorageError:
        if isinstance(error, _NETWORK):
            return self._unavailable(str(error))
        if isinstance(error, exceptions.NoRegionError):
            return RefusedError(
                f"{self.place} has no region. Add region= to the URL, or set AWS_DEFAULT_REGION."
            )
        if isinstance(error, exceptions.FlexibleChecksumError | exceptions.ChecksumError):
            return self._unavailable("its reply was damaged on the way")
        if isinstance(error, exceptions.BotoCoreError):
            return StorageError(f"{self.place}: {error}. Check the AWS credentials and settings.")
        reply: Json = dict(error.response)
        code = reply.get("Error", {}).get("Code", "")
        metadata = reply.get("ResponseMetadata", {})
        if any(word in code for word in _BAD_CREDENTIALS):
            cause, remedy = code, _CREDENTIALS
        else:
            cause = f"{code}: {reply.get('Error', {}).get('Message', '')}".rstrip(".: ")
            remedy = _REMEDIES.get(code, "Check the URL and the AWS account")
        if is_write and metadata.get("RetryAttempts"):
            return self._unavailable(f"a write was sent again and may have been applied ({cause})")
        reasons = {reason.get("Code") for reason in reply.get("CancellationReasons", ())}
        if code in _BUSY or (reasons & _BUSY and "ConditionalCheckFailed" not in reasons):
            return self.busy(cause)
        if code in _UNSETTLED or metadata.get("HTTPStatusCode", 500) >= 500:
            return self._unavailable(cause)
        return RefusedError(f"{self.place}: {cause}. {remedy}.", code, reply)

    def busy(self, cause: str) -> BusyError:
        return BusyError(
            f"{self.place} stayed busy: {cause}. Try again later, or raise its capacity."
        )

    def _unavailable(self, cause: str) -> UnavailableError:
        return UnavailableError(
            f"{self.place} is unavailable: {cause}. Check the network, the region and "
            "endpoint_url, and try again."
        )

"""Values too large for DynamoDB, as S3 objects that are written once and belong to one row."""

import logging
import secrets
from collections.abc import Iterable, Iterator
from hashlib import sha256

from threadkeep._errors import StorageError
from threadkeep._storage.dynamodb.client import Client, RefusedError
from threadkeep._storage.dynamodb.url import TableAddress

_log = logging.getLogger("threadkeep")


class Overflow:
    """A store's S3 objects, at PREFIX/HASH OF PARTITION/NAME. A row records the random name."""

    def __init__(self, client: Client, address: TableAddress) -> None:
        self.client = client
        self.configured = address.bucket is not None
        self._address = address

    def require_bucket(self) -> str:
        if self._address.bucket is None:
            raise RefusedError(
                f"A value is too large for DynamoDB table {self._address.table}, so it belongs in "
                "S3. Add bucket=NAME to the URL. `threadkeep migrate` creates the bucket."
            )
        return self._address.bucket

    @staticmethod
    def new_name() -> str:
        return secrets.token_hex(16)

    def write(self, partition: bytes, name: str, value: bytes) -> None:
        self.client.call("put_object", Body=value, **self._locate(partition, name))

    def read(self, partition: bytes, name: str) -> bytes | None:
        try:
            return self.client.download(**self._locate(partition, name))
        except RefusedError as refusal:
            if refusal.code != "NoSuchKey":
                raise
            return None

    def delete(self, partition: bytes, name: str) -> None:
        self.client.call("delete_object", **self._locate(partition, name))

    def release(self, objects: Iterable[tuple[bytes, str]]) -> None:
        """Delete objects that no row names. A failure must not hide the commit's own outcome."""
        try:
            for partition, name in objects:
                self.delete(partition, name)
        except StorageError as error:
            _log.warning("Unused objects stay in S3 until their partition is purged. %s", error)

    def names(self, partition: bytes) -> Iterator[str]:
        request = {"Bucket": self.require_bucket(), "Prefix": self._folder(partition)}
        while True:
            page = self.client.call("list_objects_v2", **request)
            yield from (found["Key"].rpartition("/")[2] for found in page.get("Contents", ()))
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def _folder(self, partition: bytes) -> str:
        # Hashed, so that users' ids do not show in S3's access logs.
        return f"{self._address.prefix}{sha256(partition).hexdigest()}/"

    def _locate(self, partition: bytes, name: str) -> dict[str, str]:
        return {"Bucket": self.require_bucket(), "Key": self._folder(partition) + name}

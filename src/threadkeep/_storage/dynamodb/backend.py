"""A store in one DynamoDB table, with its large values in S3."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from threadkeep._errors import CorruptionError
from threadkeep._storage.dynamodb import setup
from threadkeep._storage.dynamodb import url as dynamodb_url
from threadkeep._storage.dynamodb.client import Client, Json, pause, tries
from threadkeep._storage.dynamodb.commit import Commit, item_key
from threadkeep._storage.dynamodb.overflow import Overflow
from threadkeep._storage.port import Operation

_GET_BATCH = 100
_DELETE_BATCH = 25
_MAX_LIMIT = 2**31 - 1

_Row = tuple[bytes, bytes]


class DynamoDBBackend:
    """DynamoDB with S3, at `dynamodb://TABLE?bucket=…&region=…&endpoint_url=…&prefix=…`.

    `dynamodb` and `s3` are the caller's own boto3 clients, if any. `migrate` creates a missing
    table or bucket. Throttling and conflicts between transactions are retried for some seconds.
    After `fork()` the store reconnects, or raises StorageError if the clients are the caller's.
    """

    def __init__(
        self, url: str, *, dynamodb: Any = None, s3: Any = None, migrate: bool = False
    ) -> None:
        address = dynamodb_url.parse(url)
        self._table = address.table
        self._client = Client("dynamodb", address, dynamodb)
        self._overflow = Overflow(Client("s3", address, s3), address)
        try:
            setup.prepare(self._client, self._overflow.client, address, migrate)
        except BaseException:
            self.close()
            raise

    def __repr__(self) -> str:
        return f"<DynamoDBBackend: {self._table}>"

    def get(self, rows: Sequence[_Row]) -> list[bytes | None]:
        distinct = list(dict.fromkeys(rows))
        values: dict[_Row, bytes | None] = {}
        for start in range(0, len(distinct), _GET_BATCH):
            for item in self._get_items(distinct[start : start + _GET_BATCH]):
                values[_row_of(item)] = self._value(item)
        return [values.get(row) for row in rows]

    def scan(
        self, partition: bytes, low: bytes, high: bytes, *, limit: int, reverse: bool = False
    ) -> list[tuple[bytes, bytes]]:
        low = low or b"\0"  # DynamoDB refuses an empty bound, and bounds in the wrong order.
        if low > high:
            return []
        bounds = {":p": partition, ":low": low, ":high": high}
        request: Json = {
            "KeyConditionExpression": "pk = :p AND sk BETWEEN :low AND :high",
            "ExpressionAttributeValues": {name: {"S": raw.hex()} for name, raw in bounds.items()},
            "ScanIndexForward": not reverse,
        }
        found: list[tuple[bytes, bytes]] = []
        while len(found) < limit:
            page = self._read("query", Limit=min(limit - len(found), _MAX_LIMIT), **request)
            for item in page["Items"]:
                if (value := self._value(item)) is not None:
                    found.append((_row_of(item)[1], value))
            if "LastEvaluatedKey" not in page:
                break
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]
        return found

    def commit(self, operations: Sequence[Operation]) -> bool:
        """Commit in one request, unless a value in S3 is written or replaced."""
        return Commit(self._client, self._overflow, self._table, operations).run()

    def purge(self, partition: bytes) -> None:
        """Remove a partition, with the uploads of commits under way, which must then fail."""
        items = list(self._outline(partition))
        if any("o" in item for item in items):
            self._overflow.require_bucket()
        for start in range(0, len(items), _DELETE_BATCH):
            keys = [item_key(*_row_of(item)) for item in items[start : start + _DELETE_BATCH]]
            deletes = [{"DeleteRequest": {"Key": key}} for key in keys]
            self._batch("batch_write_item", deletes, "UnprocessedItems")
        self._discard_strays(partition, lambda: True)

    def _discard_strays(self, partition: bytes, abandoned: Callable[[], bool]) -> None:
        """Delete the objects that no row names. `abandoned` says if no commit can still do so."""
        if not self._overflow.configured:
            return
        if (names := set(self._overflow.names(partition))) and abandoned():
            named = {item["o"]["S"] for item in self._outline(partition) if "o" in item}
            for name in names - named:
                self._overflow.delete(partition, name)

    def partitions(self) -> Iterator[bytes]:
        seen = {setup.FORMAT_PARTITION}
        for item in self._all_pages("scan", ProjectionExpression="pk"):
            if (name := item["pk"]["S"]) not in seen:
                seen.add(name)
                yield self._partition_named(name)

    def scrub(self) -> None:
        """Do nothing, since DynamoDB and S3 give no access to what they keep of deleted data."""

    def close(self) -> None:
        self._client.close()
        self._overflow.client.close()

    def _partition_named(self, name: str) -> bytes:
        try:
            return bytes.fromhex(name)
        except ValueError:
            raise CorruptionError(
                f"{self._client.place} holds items that threadkeep did not write. Move them to "
                "another table."
            ) from None

    def _read(self, operation: str, **request: Any) -> Json:
        return self._client.call(operation, TableName=self._table, ConsistentRead=True, **request)

    def _all_pages(self, operation: str, **request: Any) -> Iterator[Json]:
        while True:
            page = self._read(operation, **request)
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def _outline(self, partition: bytes) -> Iterator[Json]:
        """A partition's items without their values."""
        return self._all_pages(
            "query",
            KeyConditionExpression="pk = :p",
            ExpressionAttributeValues={":p": {"S": partition.hex()}},
            ProjectionExpression="pk, sk, o",
        )

    def _get_items(self, rows: Sequence[_Row]) -> list[Json]:
        keys = [item_key(*row) for row in rows]
        if len(keys) == 1:
            reply = self._read("get_item", Key=keys[0])
            return [reply["Item"]] if "Item" in reply else []
        return self._batch(
            "batch_get_item", {"Keys": keys, "ConsistentRead": True}, "UnprocessedKeys"
        )

    def _batch(self, operation: str, work: Any, unprocessed: str) -> list[Json]:
        """Sends a batch until all of it is done, and returns any items that it fetched."""
        items: list[Json] = []
        for _ in tries():
            reply = self._client.call(operation, RequestItems={self._table: work})
            items += reply.get("Responses", {}).get(self._table, ())
            left = reply.get(unprocessed, {}).get(self._table)
            if not left:
                return items
            rest = {**work, "Keys": left["Keys"]} if isinstance(work, dict) else left
            if _count(rest) < _count(work):  # Patience runs from the last progress.
                pause()
                return items + self._batch(operation, rest, unprocessed)
        raise self._client.busy("part of a batch stayed unprocessed")

    def _value(self, item: Json) -> bytes | None:
        """An item's value. If a writer has just freed its object, what the row holds now."""
        row = _row_of(item)
        for _ in tries():
            if "o" not in item:
                if "B" not in item.get("v", ()):
                    raise self._lost(row)
                return bytes(item["v"]["B"])
            if (value := self._overflow.read(row[0], item["o"]["S"])) is not None:
                return value
            current = self._get_items([row])
            if not current:
                return None
            if current[0] == item:
                raise self._lost(row)
            item = current[0]
        raise self._client.busy("a large value is replaced faster than it can be read")

    def _lost(self, row: _Row) -> CorruptionError:
        return CorruptionError(
            f"{self._client.place} has lost the value of row {row!r}. Check that the URL has the "
            "bucket and prefix that it was written with, or restore it from a backup."
        )


def _row_of(item: Json) -> _Row:
    return bytes.fromhex(item["pk"]["S"]), bytes.fromhex(item["sk"]["S"])


def _count(work: Any) -> int:
    return len(work["Keys"] if isinstance(work, dict) else work)

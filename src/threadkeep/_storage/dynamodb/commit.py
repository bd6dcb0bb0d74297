"""One commit to DynamoDB, with the S3 objects that it brings or frees."""

from collections.abc import Sequence

from threadkeep._errors import StorageError
from threadkeep._storage.dynamodb.client import BusyError, Client, Json, RefusedError, tries
from threadkeep._storage.dynamodb.overflow import Overflow
from threadkeep._storage.port import ANY, MAX_EXPECTED_BYTES, Check, Operation, Put

# Under the limits of 400 KB an item and 4 MB a transaction, with room for keys and expressions.
_INLINE_BYTES = 380_000
_TRANSACTION_BYTES = 3_750_000
_ALONE = {"Put": "put_item", "Delete": "delete_item"}


def item_key(partition: bytes, key: bytes) -> Json:
    # Hexadecimal sorts as the bytes do, also on emulators that sort binary keys by their base64.
    return {"pk": {"S": partition.hex()}, "sk": {"S": key.hex()}}


class Commit:
    """A batch of writes to items, each with its value in `v` or an S3 object's name in `o`.

    A transaction does not say what it replaced. So an unconditional write is sent on condition that
    its row has no object, and if it has one, again on condition that it is still that one.
    """

    def __init__(
        self, client: Client, overflow: Overflow, table: str, operations: Sequence[Operation]
    ) -> None:
        self._client = client
        self._overflow = overflow
        self._table = table
        self._operations = operations
        # Names of objects, by the position of their operation.
        self._added: dict[int, str] = {}
        self._replaced: dict[int, str] = {}

    def run(self) -> bool:
        try:
            for position, put in self._too_large():
                name = self._added[position] = self._overflow.new_name()
                self._overflow.write(put.partition, name, put.value)
        except StorageError:
            self._release(self._added)
            raise
        try:
            applied = self._write()
        except (RefusedError, BusyError):
            # After any other error the commit may yet apply, so its objects have to stay.
            self._release(self._added)
            raise
        self._release(self._replaced if applied else self._added)
        return applied

    def _too_large(self) -> list[tuple[int, Put]]:
        """Pick the largest values for S3 until the rest fit; never one a condition could name."""
        puts = [(at, op) for at, op in enumerate(self._operations) if isinstance(op, Put)]
        total = sum(len(put.value) for _, put in puts)
        total += sum(len(op.expect) for op in self._operations if isinstance(op.expect, bytes))
        chosen = []
        for position, put in sorted(puts, key=lambda pair: -len(pair[1].value)):
            size = len(put.value)
            if size > _INLINE_BYTES or (total > _TRANSACTION_BYTES and size > MAX_EXPECTED_BYTES):
                self._overflow.require_bucket()
                chosen.append((position, put))
                total -= size
        return chosen

    def _write(self) -> bool:
        for _ in tries():
            failed = self._send([self._action(*pair) for pair in enumerate(self._operations)])
            if not failed:
                return True
            if any(self._operations[position].expect is not ANY for position in failed):
                return False
            for position, item in failed.items():
                self._replaced.pop(position, None)
                if "o" in item:
                    self._overflow.require_bucket()
                    self._replaced[position] = item["o"]["S"]
        raise self._client.busy("other writers keep replacing the same large value")

    def _send(self, actions: list[tuple[str, Json]]) -> dict[int, Json]:
        """Returns the items that failed their conditions, by position."""
        kind, request = actions[0]
        try:
            # A plain write costs half as much, but has no request token. Applied twice, it could
            # point at an object that another writer had freed in between.
            if len(actions) == 1 and kind in _ALONE and not self._added:
                self._client.call_conditionally(_ALONE[kind], **request)
            else:
                items = [{kind: request} for kind, request in actions]
                self._client.call_conditionally("transact_write_items", TransactItems=items)
        except RefusedError as refusal:
            if refusal.code == "ConditionalCheckFailedException":
                return {0: refusal.reply.get("Item", {})}
            failed = {
                position: reason.get("Item", {})
                for position, reason in enumerate(refusal.reply.get("CancellationReasons", ()))
                if reason.get("Code") == "ConditionalCheckFailed"
            }
            if not failed:
                raise
            return failed
        return {}

    def _action(self, position: int, operation: Operation) -> tuple[str, Json]:
        request = {"TableName": self._table, **self._condition(position, operation)}
        key = item_key(operation.partition, operation.key)
        if not isinstance(operation, Put):
            kind = "ConditionCheck" if isinstance(operation, Check) else "Delete"
            return kind, {**request, "Key": key}
        name = self._added.get(position)
        content = {"o": {"S": name}} if name else {"v": {"B": operation.value}}
        return "Put", {**request, "Item": {**key, **content}}

    def _condition(self, position: int, operation: Operation) -> Json:
        if operation.expect is None:
            return {"ConditionExpression": "attribute_not_exists(pk)"}
        if operation.expect is not ANY:
            values: Json = {":v": {"B": operation.expect}}
            return {"ConditionExpression": "v = :v", "ExpressionAttributeValues": values}
        condition: Json = {"ConditionExpression": "attribute_not_exists(o)"}
        if name := self._replaced.get(position):
            values = {":o": {"S": name}}
            condition = {"ConditionExpression": "o = :o", "ExpressionAttributeValues": values}
        return {**condition, "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}

    def _release(self, names: dict[int, str]) -> None:
        self._overflow.release((self._operations[at].partition, name) for at, name in names.items())

"""Checks a store's table and bucket as it opens, and creates them when asked."""

from threadkeep._errors import StorageError, UnavailableError
from threadkeep._storage.dynamodb.client import Client, Json, RefusedError, tries
from threadkeep._storage.dynamodb.url import TableAddress
from threadkeep._storage.port import TABLES_VERSION, require_known_format

# Not hexadecimal, so no partition can have this name.
FORMAT_PARTITION = "threadkeep"
_FORMAT_KEY = {"pk": {"S": FORMAT_PARTITION}, "sk": {"S": "format"}}
_CREATION_SECONDS = 120


def prepare(dynamodb: Client, s3: Client, address: TableAddress, migrate: bool) -> None:
    """Check or create the table and bucket. Many workers may do so at once.

    A newer store is refused before anything is made.
    """
    try:
        _check_format(dynamodb, address.table)
    except RefusedError as refusal:
        if not (migrate and refusal.code == "ResourceNotFoundException"):
            raise
        _create_table(dynamodb, address.table)
        _check_format(dynamodb, address.table)
    if address.bucket is None:
        return
    try:
        s3.call("list_objects_v2", Bucket=address.bucket, Prefix=address.prefix, MaxKeys=1)
    except RefusedError as refusal:
        if not (migrate and refusal.code == "NoSuchBucket"):
            raise
        _create_bucket(s3, address.bucket)


def _check_format(dynamodb: Client, table: str) -> None:
    marker = _read_marker(dynamodb, table)
    if marker is None and _has_items(dynamodb, table):
        marker = _read_marker(dynamodb, table) or {}  # another worker may have just begun
    if marker is not None:
        version = marker.get("version", {}).get("N", "")
        if not version.isdecimal():
            raise StorageError(
                f"{dynamodb.place} is not a threadkeep store, and was left untouched. "
                "Give the store a table of its own."
            )
        require_known_format(int(version), dynamodb.place)
    elif not _succeeds(
        dynamodb,
        "put_item",
        "ConditionalCheckFailedException",
        TableName=table,
        Item={**_FORMAT_KEY, "version": {"N": str(TABLES_VERSION)}},
        ConditionExpression="attribute_not_exists(pk)",
    ):
        _check_format(dynamodb, table)


def _read_marker(dynamodb: Client, table: str) -> Json | None:
    return dynamodb.call("get_item", TableName=table, Key=_FORMAT_KEY, ConsistentRead=True).get(
        "Item"
    )


def _has_items(dynamodb: Client, table: str) -> bool:
    """Whether the table is in use, perhaps by another application. False if we may not scan."""
    try:
        return bool(dynamodb.call("scan", TableName=table, Limit=1)["Items"])
    except RefusedError as refusal:
        if refusal.code != "AccessDeniedException":
            raise
        return False


def _create_table(dynamodb: Client, table: str) -> None:
    _succeeds(
        dynamodb,
        "create_table",
        "ResourceInUseException",
        TableName=table,
        BillingMode="PAY_PER_REQUEST",
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in ("pk", "sk")],
        KeySchema=[
            {"AttributeName": "pk", "KeyType": "HASH"},
            {"AttributeName": "sk", "KeyType": "RANGE"},
        ],
    )
    for _ in tries(_CREATION_SECONDS):
        try:
            if dynamodb.call("describe_table", TableName=table)["Table"]["TableStatus"] == "ACTIVE":
                return
        except RefusedError as refusal:
            # A new table can take a moment to show.
            if refusal.code != "ResourceNotFoundException":
                raise
    raise UnavailableError(f"{dynamodb.place} is not ready yet. Run `threadkeep migrate` again.")


def _create_bucket(s3: Client, bucket: str) -> None:
    request: Json = {"Bucket": bucket}
    if s3.region not in ("us-east-1", "aws-global"):  # S3 refuses its default region by name.
        request["CreateBucketConfiguration"] = {"LocationConstraint": s3.region}
    _succeeds(s3, "create_bucket", "BucketAlreadyOwnedByYou", **request)
    blocks = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")
    s3.call(
        "put_public_access_block",
        Bucket=bucket,
        PublicAccessBlockConfiguration=dict.fromkeys(blocks, True),
    )


def _succeeds(client: Client, operation: str, lost_race: str, **request: object) -> bool:
    """Make a request. False if another worker did it first, which AWS reports as `lost_race`."""
    try:
        client.call(operation, **request)
    except RefusedError as refusal:
        if refusal.code != lost_race:
            raise
        return False
    return True

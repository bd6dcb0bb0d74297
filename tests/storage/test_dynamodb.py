import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from botocore.config import Config
from werkzeug import Response

from tests.services.aws import error
from tests.services.proxy import DYNAMODB_COMMIT, Proxy
from tests.storage.faults import everything_shown, passes_in_a_fork
from threadkeep._errors import (
    CorruptionError,
    InputError,
    StorageError,
    UnavailableError,
    VersionError,
)
from threadkeep._storage.dynamodb import client as dynamodb_client
from threadkeep._storage.dynamodb.backend import DynamoDBBackend
from threadkeep._storage.port import Check, Delete, Put

ROW = (b"p", b"k")
LARGE, OTHER = b"a" * 400_000, b"b" * 400_000
APPEND = [Put(b"p", b"head", b"1", None), Put(*ROW, b"v", None)]


@pytest.fixture
def backend(dynamodb_url, moto_server):
    with closing(DynamoDBBackend(dynamodb_url)) as backend:
        moto_server.requests.clear()
        yield backend


def name_of(url):
    return url.removeprefix("dynamodb://").partition("?")[0]


def operations(moto_server):
    return [call.operation for call in moto_server.requests]


def answer_first(moto_server, wanted, *replies):
    """Answers the next calls of one operation with these replies, and then lets moto answer."""
    left = list(replies)
    moto_server.intercept = lambda operation, body, forward: (
        left.pop(0) if operation == wanted and left else forward()
    )


def cancelled(*codes):
    return error("TransactionCanceledException", CancellationReasons=[{"Code": c} for c in codes])


def test_each_call_is_one_request_and_reads_are_consistent(backend, moto_server):
    assert backend.commit(APPEND)
    assert backend.commit([Put(b"p", b"head", b"2", b"1"), Put(*ROW, b"w"), Delete(b"q", b"k")])
    assert backend.commit([Put(*ROW, b"x")])
    assert operations(moto_server) == ["TransactWriteItems", "TransactWriteItems", "PutItem"]
    moto_server.requests.clear()
    backend.get([ROW])
    backend.get([ROW, (b"p", b"head")])
    backend.scan(b"p", b"a", b"z", limit=10)
    backend.purge(b"p")
    wanted = ["GetItem", "BatchGetItem", "Query", "Query", "BatchWriteItem", "S3.GET"]
    assert operations(moto_server) == wanted
    assert all("'ConsistentRead': True" in str(call.request) for call in moto_server.requests[:4])


def test_unprocessed_keys_and_items_are_sent_again(backend, dynamodb_url, moto_server):
    table = name_of(dynamodb_url)
    rows = [(b"p", b"%d" % n) for n in range(30)]
    assert backend.commit([Put(*row, row[1]) for row in rows])

    def four_at_a_time(operation, body, forward):
        if not operation.startswith("Batch"):
            return forward()
        work = body["RequestItems"][table]
        if operation == "BatchGetItem":
            assert work["ConsistentRead"]
            now, field = work | {"Keys": work["Keys"][:4]}, "UnprocessedKeys"
            later = work["Keys"][4:] and {"Keys": work["Keys"][4:]}
        else:
            now, later, field = work[:4], work[4:], "UnprocessedItems"
        reply = json.loads(forward({"RequestItems": {table: now}}).get_data())
        return Response(json.dumps(reply | {field: {table: later} if later else {}}))

    moto_server.intercept = four_at_a_time
    assert backend.get(rows) == [key for _, key in rows]
    backend.purge(b"p")
    assert list(backend.partitions()) == []


def test_another_programs_table_is_refused_and_untouched(moto_server, dynamodb_url):
    client, table = moto_server.client("dynamodb"), name_of(dynamodb_url)
    client.delete_item(TableName=table, Key={"pk": {"S": "threadkeep"}, "sk": {"S": "format"}})
    theirs = {"pk": {"S": "ORDER#1"}, "sk": {"S": "META"}}
    client.put_item(TableName=table, Item=theirs)
    with pytest.raises(StorageError, match="not a threadkeep store"):
        DynamoDBBackend(dynamodb_url, migrate=True)
    assert client.scan(TableName=table)["Items"] == [theirs]


def test_conflicts_and_throttling_are_retried(backend, moto_server):
    answer_first(
        moto_server,
        "TransactWriteItems",
        cancelled("TransactionConflict", "None"),
        cancelled("None", "ThrottlingError"),
        error("ProvisionedThroughputExceededException"),
    )
    assert backend.commit(APPEND)
    assert len(moto_server.requests) == 4


def test_endless_throttling_ends_and_frees_the_upload(
    backend, dynamodb_url, moto_server, monkeypatch
):
    monkeypatch.setattr(dynamodb_client, "PATIENCE_SECONDS", 0.1)
    answer_first(moto_server, "TransactWriteItems", *[error("ThrottlingException")] * 1000)
    with pytest.raises(UnavailableError, match="capacity"):
        backend.commit([Put(*ROW, LARGE)])
    assert moto_server.objects(dynamodb_url) == []


def test_objects_are_freed_with_their_values(backend, dynamodb_url, moto_server):
    for commit, objects in [
        ([Put(*ROW, LARGE)], 1),
        ([Put(*ROW, OTHER), Put(b"q", b"k", LARGE)], 2),
        ([Put(*ROW, LARGE), Check(b"q", b"k", None)], 2),
        ([Put(*ROW, b"small")], 1),
        ([Delete(b"q", b"k")], 0),
    ]:
        backend.commit(commit)
        assert len(moto_server.objects(dynamodb_url)) == objects


def test_an_unknown_outcome_keeps_its_objects_until_purge(backend, dynamodb_url, moto_server):
    with (
        Proxy(moto_server.port) as proxy,
        closing(DynamoDBBackend(proxy.route(dynamodb_url))) as far,
    ):
        proxy.drop_reply_to(DYNAMODB_COMMIT)
        with pytest.raises(UnavailableError):
            far.commit([Put(*ROW, LARGE, None)])
    assert backend.get([ROW]) == [LARGE]
    answer_first(moto_server, "TransactWriteItems", error("InternalServerError", 500))
    with pytest.raises(UnavailableError):
        backend.commit([Put(b"stray", b"k", LARGE)])
    assert len(moto_server.objects(dynamodb_url)) == 2
    backend.purge(b"stray")
    assert len(moto_server.objects(dynamodb_url)) == 1


@pytest.mark.parametrize("value", [b"v", LARGE], ids=["small", "large"])
def test_botocores_own_retry_is_not_taken_for_a_failed_condition(dynamodb_url, moto_server, value):
    client = moto_server.client("dynamodb", config=Config(retries={"max_attempts": 2}))

    def apply_then_fail(operation, body, forward):
        if operation.startswith("S3"):
            return forward()
        moto_server.intercept = None
        forward()
        return error("InternalServerError", 500)

    with closing(DynamoDBBackend(dynamodb_url, dynamodb=client)) as backend:
        moto_server.intercept = apply_then_fail
        with pytest.raises(UnavailableError, match="may have been applied"):
            backend.commit([Put(*ROW, value, None)])
        assert backend.get([ROW]) == [value]


@pytest.mark.parametrize("change", [Put(*ROW, OTHER), Delete(*ROW)], ids=["put", "delete"])
def test_a_reader_rereads_when_its_object_is_freed(backend, moto_server, change):
    assert backend.commit([Put(*ROW, LARGE), Put(b"p", b"next", b"v")])

    def write_first(operation, body, forward):
        if operation == "S3.GET":
            moto_server.intercept = None
            backend.commit([change])
        return forward()

    moto_server.intercept = write_first
    wanted = (b"k", OTHER) if isinstance(change, Put) else (b"next", b"v")
    assert backend.scan(b"p", b"a", b"z", limit=1) == [wanted]


def test_a_lost_object_is_damage(backend, dynamodb_url, moto_server):
    assert backend.commit([Put(*ROW, LARGE)])
    (key,) = moto_server.objects(dynamodb_url)
    moto_server.client("s3").delete_object(Bucket=name_of(dynamodb_url), Key=key)
    with pytest.raises(CorruptionError, match="bucket and prefix"):
        backend.get([ROW])


def test_without_a_bucket_only_large_values_are_refused(backend, dynamodb_url):
    assert backend.commit([Put(b"q", b"k", LARGE)])
    url = dynamodb_url.replace(f"bucket={name_of(dynamodb_url)}&", "")
    with closing(DynamoDBBackend(url)) as bare:
        for attempt in (
            lambda: bare.commit([Put(*ROW, LARGE)]),
            lambda: bare.commit([Delete(b"q", b"k")]),
            lambda: bare.get([(b"q", b"k")]),
            lambda: bare.purge(b"q"),
        ):
            with pytest.raises(StorageError, match="bucket=NAME"):
                attempt()
        assert bare.commit(APPEND)
    assert backend.get([(b"q", b"k")]) == [LARGE]


def test_migration_is_asked_for_safe_in_parallel_and_private(moto_server):
    url = moto_server.url("fresh").replace("us-east-1", "ap-northeast-2")
    with pytest.raises(StorageError, match=r"table fresh.*threadkeep migrate"):
        DynamoDBBackend(url)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: DynamoDBBackend(url, migrate=True).close(), range(4)))
    created = next(call for call in moto_server.requests if call.operation == "CreateTable")
    assert created.request["BillingMode"] == "PAY_PER_REQUEST"
    blocks = moto_server.client("s3").get_public_access_block(Bucket="fresh")
    assert list(blocks["PublicAccessBlockConfiguration"].values()) == [True] * 4
    with pytest.raises(StorageError, match=r"bucket absent.*threadkeep migrate"):
        DynamoDBBackend(url.replace("bucket=fresh", "bucket=absent"))


def test_a_newer_format_is_refused_untouched(dynamodb_url, moto_server):
    item = {"pk": {"S": "threadkeep"}, "sk": {"S": "format"}, "version": {"N": "99"}}
    moto_server.client("dynamodb").put_item(TableName=name_of(dynamodb_url), Item=item)
    moto_server.requests.clear()
    with pytest.raises(VersionError, match="99"):
        DynamoDBBackend(dynamodb_url, migrate=True)
    assert operations(moto_server) == ["GetItem"]


def test_a_table_with_other_keys_is_refused(moto_server):
    moto_server.client("dynamodb").create_table(
        TableName="orders",
        BillingMode="PAY_PER_REQUEST",
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
    )
    with pytest.raises(StorageError, match="table of its own"):
        DynamoDBBackend(moto_server.url("orders"), migrate=True)


@pytest.mark.parametrize(
    ("code", "message", "words"),
    [
        ("InvalidSignatureException", "x-amz-security-token:hunter", "credentials"),
        ("UnrecognizedClientException", "The security token is invalid", "credentials"),
        ("AccessDeniedException", "not authorized to perform: dynamodb:GetItem", "GetItem.*IAM"),
    ],
)
def test_refused_credentials_name_the_remedy(dynamodb_url, moto_server, code, message, words):
    answer_first(moto_server, "GetItem", error(code, message=message))
    with pytest.raises(StorageError, match=words) as raised:
        DynamoDBBackend(dynamodb_url)
    assert not isinstance(raised.value, UnavailableError)
    assert "hunter" not in everything_shown(raised.value)


def test_an_unreachable_endpoint(moto_server):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match="Could not connect"):
            DynamoDBBackend(moto_server.url("table", port=bound.getsockname()[1]))


@pytest.mark.parametrize(
    "url",
    [
        "dynamodb://?endpoint_url=http://{at}",
        "dynamodb://key:hunter@table?endpoint_url=http://{at}",
        "dynamodb://table?secret=hunter&endpoint_url=http://{at}",
        "dynamodb://table?bucket=&endpoint_url=http://{at}",
        "dynamodb://table?endpoint_url=http://u:hunter@{at}",
    ],
)
def test_a_bad_url_is_not_quoted(url, moto_server):
    with pytest.raises(InputError) as raised:
        DynamoDBBackend(url.format(at=f"127.0.0.1:{moto_server.port}"))
    assert "hunter" not in everything_shown(raised.value)


def test_a_forked_child_reconnects_or_refuses(backend, dynamodb_url, moto_server):
    borrowed = DynamoDBBackend(dynamodb_url, dynamodb=moto_server.client("dynamodb"))

    def child():
        assert backend.commit([Put(*ROW, LARGE)])
        backend.close()
        with pytest.raises(StorageError, match="before fork"):
            borrowed.get([ROW])

    assert passes_in_a_fork(child)
    assert backend.get([ROW]) == borrowed.get([ROW]) == [LARGE]
    borrowed.close()
    with pytest.raises(StorageError, match="closed"):
        borrowed.get([ROW])

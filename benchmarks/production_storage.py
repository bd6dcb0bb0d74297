"""PostgreSQL's speed, and DynamoDB's cost for a turn."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from math import ceil

import psycopg
from harness.appending import against_insert
from harness.places import postgres_server
from harness.results import Measure
from harness.script import Run, main
from harness.turns import grow, real_turns, take_turn

import threadkeep as tk
from tests.services.aws import Call, Moto, item_bytes


def measure_append(run: Run, store: tk.Store, url: str) -> None:
    with psycopg.connect(url, autocommit=True) as raw:
        raw.execute(
            "CREATE TABLE raw (session text, id serial, body text, PRIMARY KEY (session, id))"
        )
        insert = partial(raw.execute, "INSERT INTO raw (session, body) VALUES ('benchmark', %s)")
        run.figure("postgres_append", against_insert(run, store, insert))


def measure_throughput(run: Run, store: tk.Store) -> None:
    appends = run.size(3_200, quick=128)
    messages = list(islice(chain.from_iterable(real_turns(run.data)), appends))

    def write(share: int, session: tk.Session) -> None:
        for message in messages[:share]:
            session.append(message)

    table = run.table("Sessions that one process writes at once")
    for width in (1, 8, 64):
        sessions = [store.session(f"{width}-{n}", user=f"user-{n}") for n in range(width)]
        with ThreadPoolExecutor(width) as threads:
            started = time.perf_counter()
            list(threads.map(partial(write, appends // width), sessions))
            rate = appends / (time.perf_counter() - started)
        table.put(str(width), Measure("Appends a second", better=None), rate)


def postgres(run: Run) -> None:
    with postgres_server() as server:
        with tk.open(server.new_store()) as store:
            measure_append(run, store, server.url())
        with tk.open(server.new_store()) as store:
            measure_throughput(run, store)


def capacity(call: Call) -> Counter[str]:
    """Consistent reads cost a unit for 4 KB. Writes cost one for 1 KB, or two in a transaction."""
    used: Counter[str] = Counter(requests=1)
    if call.operation == "TransactWriteItems":
        for action in chain.from_iterable(a.values() for a in call.request["TransactItems"]):
            used["write units"] += 2 * ceil(item_bytes(action.get("Item") or action["Key"]) / 1024)
    elif call.operation in ("PutItem", "DeleteItem"):
        item = call.request.get("Item") or call.request["Key"]
        used["write units"] = ceil(item_bytes(item) / 1024)
    elif call.operation == "Query":
        used["read units"] = ceil(sum(map(item_bytes, call.response["Items"])) / 4096) or 1
    elif call.operation == "GetItem":
        used["read units"] = ceil(item_bytes(call.response.get("Item", {})) / 4096) or 1
    elif call.operation == "BatchGetItem":
        [asked], [found] = (
            call.request["RequestItems"].values(),
            call.response["Responses"].values(),
        )
        used["read units"] = sum(ceil(item_bytes(item) / 4096) for item in found)
        used["read units"] += len(asked["Keys"]) - len(found)
    else:
        raise RuntimeError(
            f"A turn made a {call.operation} request, which this benchmark cannot price."
        )
    return used


def dynamodb(run: Run) -> None:
    # moto's queries slow down as its table grows, so the lengths are a tenth of the usual.
    short, counted = run.size(100, quick=4), run.size(40, quick=4)
    table = run.table("A turn on DynamoDB")
    units = [Measure(unit, better=None) for unit in ("Requests", "Read units", "Write units")]
    with Moto() as aws:
        for length in (short, 10 * short):
            with tk.open(aws.new_store(), background=False) as store:
                turns = real_turns(run.data)
                opened = partial(store.session, "benchmark", user="mina")
                kept = grow(opened(), turns, length, step=20)
                for row in ("Session kept open", "Session opened for each turn"):
                    aws.requests.clear()
                    for _ in range(counted):
                        take_turn(kept if row == "Session kept open" else opened(), turns)
                    used = sum(map(capacity, aws.requests), Counter())
                    for unit in units:
                        table.put(row, unit, used[unit.name.lower()] / counted, length)
    growths = (
        figure / table.figures(unit, short)[row]
        for unit in units
        for row, figure in table.figures(unit, 10 * short).items()
    )
    run.figure("dynamodb_flat", max(growths))


if __name__ == "__main__":
    main(__doc__, [postgres, dynamodb])

"""PostgreSQL's speed and DynamoDB's cost for a turn, beside their targets.

    python benchmarks/production_storage.py DATA_FOLDER [--only postgres|dynamodb]

It starts a real PostgreSQL and moto on loopback, as the tests do. moto is an emulator, so its
requests are counted and priced by DynamoDB's rules, not timed. Exits with 1 if a target is missed.
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from math import ceil
from pathlib import Path

import psycopg
from turns import Table, grow, mean_ms, real_turns, take_turn, to_json

import threadkeep as tk

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.services.aws import Call, Moto, item_bytes
from tests.services.postgres import Postgres

SHORT, LONG = 1_000, 10_000
DYNAMODB_LENGTHS = (100, 1_000)  # moto's queries slow down as its table grows
_COUNTED_TURNS = 40
_APPENDS = 3_200


def measure_append(table: Table, server: Postgres, data: str) -> None:
    ours, theirs = (chain.from_iterable(real_turns(data)) for _ in range(2))
    with (
        tk.open(server.new_store()) as store,
        psycopg.connect(server.url(), autocommit=True) as raw,
    ):
        raw.execute(
            "CREATE TABLE raw (session text, id serial, body text, PRIMARY KEY (session, id))"
        )
        insert = "INSERT INTO raw (session, body) VALUES ('benchmark', %s)"
        session = store.session("benchmark", user="mina")
        works = {
            "append": lambda: session.append(next(ours)),
            "insert": lambda: raw.execute(insert, (to_json(next(theirs)),)),
        }
        times = mean_ms(100, works, block=20)
    table.compare("PostgreSQL append against a raw insert", *times.values(), "ms", 2.0)


def measure_flatness(table: Table, store: tk.Store, data: str) -> None:
    sessions = [
        grow(store.session(f"long-{length}", user="mina"), real_turns(data), length)
        for length in (LONG, SHORT)
    ]
    works = {session.id: partial(take_turn, session, real_turns(data)) for session in sessions}
    title = f"PostgreSQL append and context, {LONG:,} turns against {SHORT:,}"
    table.compare(title, *mean_ms(15, works, block=20).values(), "ms", 1.3)


def measure_throughput(table: Table, store: tk.Store, data: str) -> None:
    messages = list(islice(chain.from_iterable(real_turns(data)), _APPENDS))

    def write(share: int, session: tk.Session) -> None:
        for message in messages[:share]:
            session.append(message)

    for width in (1, 8, 64):
        sessions = [store.session(f"{width}-{n}", user=f"user-{n}") for n in range(width)]
        with ThreadPoolExecutor(width) as threads:
            started = time.perf_counter()
            list(threads.map(partial(write, _APPENDS // width), sessions))
            rate = _APPENDS / (time.perf_counter() - started)
        title = f"PostgreSQL, concurrent sessions: {width}"
        table.note(title, f"{rate:,.0f} appends a second from one process")


def capacity(call: Call) -> Counter[str]:
    """Consistent reads cost one unit for 4 KB, and transactional writes two for 1 KB."""
    used: Counter[str] = Counter(requests=1)
    if call.operation == "TransactWriteItems":
        for action in chain.from_iterable(a.values() for a in call.request["TransactItems"]):
            used["write units"] += 2 * ceil(item_bytes(action.get("Item") or action["Key"]) / 1024)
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
        sys.exit(f"A turn made a {call.operation} request, which this benchmark cannot price.")
    return used


def measure_dynamodb(table: Table, data: str) -> None:
    used: dict[tuple[str, int], Counter[str]] = {}
    with Moto() as aws:
        for length in DYNAMODB_LENGTHS:
            with tk.open(aws.new_store()) as store:
                turns = real_turns(data)
                session = grow(store.session("benchmark", user="mina"), turns, length, step=20)
                for mode in ("kept open", "opened each turn"):
                    aws.requests.clear()
                    for _ in range(_COUNTED_TURNS):
                        if mode != "kept open":
                            session = store.session("benchmark", user="mina")
                        take_turn(session, turns)
                    used[mode, length] = sum(map(capacity, aws.requests), Counter())
    short, long = DYNAMODB_LENGTHS
    for mode in ("kept open", "opened each turn"):
        for unit in ("requests", "read units", "write units"):
            figures = (used[mode, length][unit] / _COUNTED_TURNS for length in (long, short))
            title = f"DynamoDB {unit} a turn, session {mode}, {long:,} turns against {short:,}"
            table.compare(title, *figures, unit, 1.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--only", choices=["postgres", "dynamodb"])
    arguments = parser.parse_args()
    table = Table()
    if arguments.only != "dynamodb":
        with Postgres() as server:
            measure_append(table, server, arguments.data)
            with tk.open(server.new_store()) as store:
                measure_flatness(table, store, arguments.data)
                measure_throughput(table, store, arguments.data)
    if arguments.only != "postgres":
        measure_dynamodb(table, arguments.data)
    sys.exit(bool(table.misses))


if __name__ == "__main__":
    main()

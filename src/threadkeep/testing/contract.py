"""The tests that every backend must pass. They need pytest."""

import random
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import pytest

from threadkeep._storage.port import (
    ANY,
    MAX_EXPECTED_BYTES,
    MAX_KEY_BYTES,
    MAX_OPERATIONS,
    Backend,
    Check,
    Delete,
    Expected,
    Operation,
    Put,
)

__all__ = ["BackendContract"]

T = TypeVar("T")

_P, _Q = b"p", b"q"
_LAST = b"\xff" * MAX_KEY_BYTES
# Where byte order differs from that of text, base64, signed bytes, padded or NUL-ended strings.
_AWKWARD = sorted(
    {bytes([byte]) for byte in range(0, 256, 17)}
    | {b"\0\0", b"\0\1", b"a", b"a\0", b"a\0b", b"a ", b"A", b"%", b"_", b"'", b"\\", b"10", b"9"}
    | {b"\x7f", b"\x80", b"\xed\xa0\x80", "한".encode(), b"\0" * MAX_KEY_BYTES, _LAST}
)


def _noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def _fill(backend: Backend, puts: list[Put]) -> None:
    for start in range(0, len(puts), MAX_OPERATIONS):
        assert backend.commit(puts[start : start + MAX_OPERATIONS])


def _contents(backend: Backend, partition: bytes = _P) -> list[tuple[bytes, bytes]]:
    return backend.scan(partition, b"\0", _LAST, limit=10_000)


def _race(*runners: Callable[[], T]) -> list[T]:
    start = threading.Barrier(len(runners))

    def run(runner: Callable[[], T]) -> T:
        start.wait()
        return runner()

    with ThreadPoolExecutor(len(runners)) as threads:
        return list(threads.map(run, runners))


def _race_commits(backend: Backend, *commits: Sequence[Operation]) -> list[bool]:
    return _race(*[partial(backend.commit, operations) for operations in commits])


class BackendContract:
    """Subclass this as `TestSomething`, with a `backend` fixture that gives an empty store."""

    rounds = 20
    """How many times each race is run."""

    def test_is_a_backend_and_starts_empty(self, backend: Backend) -> None:
        assert isinstance(backend, Backend)
        assert backend.get([]) == []
        assert backend.get([(_P, b"k")]) == [None]
        assert _contents(backend) == []
        assert list(backend.partitions()) == []

    def test_get_keeps_order_with_any_number_of_repeated_rows(self, backend: Backend) -> None:
        stored = {(b"p%d" % (n % 3), b"k%d" % n): b"v%d" % n for n in range(150)}
        _fill(backend, [Put(*row, value) for row, value in stored.items()])
        rows = [*stored, *[(_Q, b"k%d" % n) for n in range(100)]] * 5
        random.Random(0).shuffle(rows)
        assert backend.get(rows) == [stored.get(row) for row in rows]

    def test_any_bytes_serve_as_partition_key_and_value(self, backend: Backend) -> None:
        _fill(backend, [Put(name, name, name) for name in _AWKWARD])
        values = backend.get([(name, name) for name in _AWKWARD])
        assert values == _AWKWARD
        assert {type(value) for value in values} == {bytes}
        assert sorted(backend.partitions()) == _AWKWARD
        assert all(_contents(backend, name) == [(name, name)] for name in _AWKWARD)

    def test_partition_and_key_do_not_run_together(self, backend: Backend) -> None:
        rows = [(b"a", b"bc"), (b"ab", b"c"), (b"a\0", b"b"), (b"a", b"\0b")]
        assert backend.commit([Put(*row, b"%d" % n, None) for n, row in enumerate(rows)])
        assert backend.get(rows) == [b"0", b"1", b"2", b"3"]

    @pytest.mark.parametrize("reverse", [False, True])
    def test_scan_is_inclusive_and_in_byte_order(self, backend: Backend, reverse: bool) -> None:
        shuffled = random.Random(0).sample(_AWKWARD, len(_AWKWARD))
        _fill(backend, [Put(part, key, part + key) for key in shuffled for part in (_P, _Q)])
        ranges = [(b"\0", _LAST), (b"a", b"a"), (b"a\0", b"\x80"), (b"\1", b"b"), (b"b", b"c")]
        for low, high in [*ranges, (b"z", b"a")]:
            keys = sorted((key for key in _AWKWARD if low <= key <= high), reverse=reverse)
            for limit in (1, 3, 1000):
                found = backend.scan(_P, low, high, limit=limit, reverse=reverse)
                assert found == [(key, _P + key) for key in keys[:limit]]

    def test_reads_go_past_a_page_of_1_mb(self, backend: Backend) -> None:
        pairs = [(b"%03d" % n, _noise(100_000, n)) for n in range(25)]
        _fill(backend, [Put(_P, *pair) for pair in pairs])
        assert _contents(backend) == pairs
        assert backend.scan(_P, b"0", b"1", limit=22, reverse=True) == pairs[::-1][:22]
        assert backend.get([(_P, key) for key, _ in pairs]) == [value for _, value in pairs]
        assert backend.commit([Put(_Q, b"k", b"v")])
        assert sorted(backend.partitions()) == [_P, _Q]

    @pytest.mark.parametrize("size", [1, 379_999, 409_600, 20_000_000])
    def test_values_of_any_size_are_replaced_and_deleted(self, backend: Backend, size: int) -> None:
        first, second = _noise(size, 1), _noise(size, 2)
        assert backend.commit([Put(_LAST, _LAST, first, None)])
        assert not backend.commit([Put(_LAST, _LAST, second, None)])
        assert not backend.commit([Put(_LAST, _LAST, second, b"other")])
        assert backend.get([(_LAST, _LAST)]) == [first]
        for value in (second, b"small", first):
            assert backend.commit([Put(_LAST, _LAST, value)])
            assert _contents(backend, _LAST) == [(_LAST, value)]
        assert backend.commit([Delete(_LAST, _LAST)])
        assert backend.get([(_LAST, _LAST)]) == [None]

    @pytest.mark.parametrize("size", [45_000, 200_000])
    def test_a_full_commit_past_4_mb_is_atomic(self, backend: Backend, size: int) -> None:
        pairs = [(b"%03d" % n, _noise(size, n)) for n in range(MAX_OPERATIONS - 1)]
        puts = [Put(_P, *pair) for pair in pairs]
        assert not backend.commit([*puts, Check(_Q, b"k", b"absent")])
        assert _contents(backend) == []
        assert backend.commit([*puts, Check(_Q, b"k", None)])
        assert _contents(backend) == pairs

    def test_a_full_commit_of_the_longest_conditions(self, backend: Backend) -> None:
        old = _noise(MAX_EXPECTED_BYTES)
        keys = [bytes([n]) * MAX_KEY_BYTES for n in range(MAX_OPERATIONS)]
        assert backend.commit([Put(_LAST, key, old) for key in keys])
        assert not backend.commit([Check(_LAST, keys[0], old[:-1] + bytes([old[-1] ^ 1]))])
        new = _noise(30_000)
        assert backend.commit([Put(_LAST, key, new, old) for key in keys])
        assert _contents(backend, _LAST) == [(key, new) for key in keys]

    @pytest.mark.parametrize("company", [0, 6])
    def test_every_condition_on_every_operation(self, backend: Backend, company: int) -> None:
        expectations: list[Expected] = [ANY, None, b"old", b"ol", b"old\0"]
        cases = [(held, expect) for held in (None, b"old") for expect in expectations]
        for number, (held, expect) in enumerate(cases):
            outcomes: list[tuple[Operation, bytes | None]] = [
                (Put(_P, b"put%d" % number, b"new", expect), b"new"),
                (Delete(_P, b"delete%d" % number, expect), None),
            ]
            if expect is not ANY:
                outcomes.append((Check(_P, b"check%d" % number, expect), held))
            for operation, after in outcomes:
                if held:
                    assert backend.commit([Put(_P, operation.key, held)])
                others = [Put(b"q%d" % n, operation.key, b"x") for n in range(company)]
                operations = [*others[:3], operation, *others[3:]]
                applies = expect is ANY or expect == held
                assert backend.commit(operations) is applies, operation
                found = backend.get([(each.partition, each.key) for each in (operation, *others)])
                wanted = [after, *[b"x"] * company] if applies else [held, *[None] * company]
                assert found == wanted, operation

    def test_a_value_may_be_put_over_itself(self, backend: Backend) -> None:
        for expect in (None, b"v", ANY):
            assert backend.commit([Put(_P, b"k", b"v", expect)])

    def test_racing_creations_have_one_winner(self, backend: Backend) -> None:
        for turn in range(self.rounds):
            key = b"%d" % turn
            won = _race_commits(backend, *[[Put(_P, key, b"%d" % n, None)] for n in range(4)])
            assert won.count(True) == 1
            assert backend.get([(_P, key)]) == [b"%d" % won.index(True)]

    def test_racing_appends_lose_and_repeat_nothing(self, backend: Backend) -> None:
        def append(writer: int) -> None:
            for turn in range(self.rounds):
                while True:
                    (head,) = backend.get([(_Q, b"head")])
                    place = b"%05d" % (int(head or b"0") + 1)
                    entry = Put(_P, place, b"%d:%d" % (writer, turn))
                    if backend.commit([entry, Put(_Q, b"head", place, head)]):
                        break

        _race(*[partial(append, writer) for writer in range(4)])
        log = [tuple(map(int, value.split(b":"))) for _, value in _contents(backend)]
        for writer in range(4):
            assert [turn for who, turn in log if who == writer] == list(range(self.rounds))

    @pytest.mark.parametrize("held", [None, b"old"])
    def test_no_write_skew(self, backend: Backend, held: bytes | None) -> None:
        """Each commit changes the row that the other checks, so only one may apply."""
        for turn in range(self.rounds):
            key = b"%d" % turn
            if held:
                assert backend.commit([Put(_P, key, held), Put(_Q, key, held)])
            won = _race_commits(
                backend,
                [Check(_P, key, held), Put(_Q, key, b"new")],
                [Check(_Q, key, held), Put(_P, key, b"new")],
            )
            assert won.count(True) == 1

    def test_commits_in_opposite_orders_do_not_deadlock_or_mix(self, backend: Backend) -> None:
        keys = [b"%d" % n for n in range(10)]
        for _ in range(self.rounds):
            forward = [Put(_P, key, b"forward") for key in keys]
            backward = [Put(_P, key, b"backward") for key in reversed(keys)]
            assert _race_commits(backend, forward, backward) == [True, True]
            assert len({value for _, value in _contents(backend)}) == 1

    def test_a_large_value_is_read_whole_while_it_is_replaced(self, backend: Backend) -> None:
        values = [_noise(450_000, n) for n in range(3)]
        assert backend.commit([Put(_P, b"k", values[0])])

        def write(value: bytes) -> bool:
            return all(backend.commit([Put(_P, b"k", value)]) for _ in range(self.rounds // 4))

        def read() -> bool:
            return all(backend.get([(_P, b"k")])[0] in values for _ in range(self.rounds))

        assert all(_race(partial(write, values[1]), partial(write, values[2]), read))

    def test_purge_removes_one_whole_partition(self, backend: Backend) -> None:
        large = _noise(500_000)
        _fill(backend, [Put(_P, b"%d" % n, b"v") for n in range(250)] + [Put(_P, _LAST, large)])
        assert backend.commit([Put(_P + b"\0", b"k", large)])
        for _ in range(2):
            backend.purge(_P)
            assert _contents(backend) == []
        assert list(backend.partitions()) == [_P + b"\0"]
        assert backend.get([(_P + b"\0", b"k")]) == [large]
        assert backend.commit([Put(_P, b"1", b"again", None)])

    def test_partitions_lists_each_with_a_row_once(self, backend: Backend) -> None:
        names = [b"%04d" % n for n in range(1050)]
        _fill(backend, [Put(name, b"a", b"v") for name in names] + [Put(names[5], b"b", b"v")])
        assert backend.commit([Delete(names[0], b"a"), Check(_P, b"k", None)])
        listed = []
        for name in backend.partitions():
            listed.append(name)
            if len(listed) == 1:  # Maintenance uses the store while it lists.
                assert backend.get([(name, b"a")]) == [b"v"]
        assert sorted(listed) == names[1:]

    def test_scrub_keeps_what_was_not_deleted(self, backend: Backend) -> None:
        assert backend.commit([Put(_P, b"kept", b"v"), Put(_P, b"gone", b"v")])
        assert backend.commit([Delete(_P, b"gone")])
        backend.scrub()
        assert _contents(backend) == [(b"kept", b"v")]

    def test_closing_twice_is_harmless(self, backend: Backend) -> None:
        assert backend.commit([Put(_P, b"k", b"v")])
        backend.close()
        backend.close()

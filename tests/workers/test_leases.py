"""One owner at a time, and no commit from an owner that was replaced."""

import pytest

import threadkeep as tk
from tests.histories import user
from tests.waiting import WAIT, until
from tests.workers.processes import in_processes


def test_a_lease_keeps_out_other_leases_until_it_is_released(any_store):
    mine, theirs = any_store.session("s"), any_store.session("s")
    with mine.lease() as owned:
        owned.append(user("owner"))
        with pytest.raises(tk.LeaseError, match="leased to another worker"):
            theirs.lease(wait=0.05)
        theirs.append(user("a writer with no lease"))
        any_store.session("other").lease().release()
    with pytest.raises(tk.LeaseError):
        owned.append(user("after its release"))
    with theirs.lease() as owned:
        assert owned.append(user("next owner")) == 3


@pytest.mark.every_backend
def test_a_worker_that_stalled_cannot_commit(any_store, skip_ahead):
    session = any_store.session("s")
    stalled = session.lease(ttl=30, renew=False)
    old = stalled.session
    old.append(user("hi"))
    skip_ahead(31)
    with any_store.session("s").lease() as new:
        for write in (
            lambda: old.append(user("late")),
            lambda: old.append(user("late"), expect=1, key="k"),
            lambda: old.state.update(step=1),
            lambda: old.pin("Late."),
            lambda: old.withdraw(1),
            lambda: old.context("anthropic"),
            stalled.renew,
        ):
            with pytest.raises(tk.LeaseError, match="no longer leased"):
                write()
        stalled.release()  # must not free the new owner's lease
        assert new.append(user("mine")) == 2
    with pytest.raises(tk.LeaseError):
        old.append(user("even now that it is free"))


def test_a_lease_that_ran_out_holds_until_someone_takes_it(session, skip_ahead):
    lease = session.lease(ttl=30, renew=False)
    skip_ahead(100)
    assert lease.session.append(user("slow")) == 1
    lease.renew()
    skip_ahead(29)
    with pytest.raises(tk.LeaseError):
        session.lease()


def test_it_renews_itself(session, skip_ahead):
    with session.lease(ttl=0.3):
        before = session._log.head().lease_until
        skip_ahead(10)
        until(lambda: session._log.head().lease_until > before)
        with pytest.raises(tk.LeaseError):
            session.lease()


def test_an_error_in_the_block_releases_it(session):
    with pytest.raises(ZeroDivisionError), session.lease():
        raise ZeroDivisionError
    with session.lease() as owned:
        assert owned.append(user("hi")) == 1


@pytest.mark.parametrize("option", [{"ttl": 0}, {"ttl": "1m"}, {"wait": -1}, {"ttl": float("nan")}])
def test_a_bad_duration_is_named(session, option):
    with pytest.raises(tk.InputError, match=next(iter(option))):
        session.lease(**option)


def _count_in_turn(number, meet, url):
    with tk.open(url) as store:
        meet()
        for _ in range(5):
            with store.session("s").lease(wait=WAIT) as owned:
                owned.state["count"] = owned.state.get("count", 0) + 1


@pytest.mark.every_backend
def test_processes_take_turns(store_url):
    in_processes(4, _count_in_turn, store_url)
    with tk.open(store_url) as store:
        assert store.session("s").state["count"] == 20

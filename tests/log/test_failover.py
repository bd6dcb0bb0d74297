"""A failover or a restore takes the last commits away, under a process that has read them."""

import random
import subprocess

import pytest

import threadkeep as tk
from tests.agent.kit import calling, scripted
from tests.histories import assistant, user
from tests.services.selection import slow_after
from threadkeep._storage import clock, keys
from threadkeep._storage.port import Delete, Put

AT = "2026-03-01T09:30"


def rows(store):
    backend = store._db.backend
    return {
        (partition, key): value
        for partition in list(backend.partitions())
        for key, value in backend.scan(partition, b"\0", keys.LAST, limit=10**6)
    }


def put_back(store, earlier):
    now = rows(store)
    operations = [Delete(*place) for place in now.keys() - earlier.keys()]
    operations += [Put(*place, value) for place, value in earlier.items() - now.items()]
    for start in range(0, len(operations), 100):
        assert store._db.backend.commit(operations[start : start + 100])


def sent(session, **options):
    return str(session.context("openai-chat", **options).request["messages"])


@pytest.fixture
def stores(sqlite_url):
    """One store as two processes have it open."""
    with tk.open(sqlite_url) as kept, tk.open(sqlite_url) as other:
        yield kept, other


@pytest.fixture
def stopped_clock(monkeypatch):
    """As on a machine whose clock is behind: times then tell no two commits apart."""
    monkeypatch.setattr(clock, "now", lambda: 1_800_000_000 * clock.SECOND)


@tk.tool(approval=True)
def pay(amount: int) -> str:
    """Send money."""
    return f"paid {amount}"


def test_postgres_comes_back_from_an_earlier_data_directory(private_postgres):
    server = private_postgres

    def while_stopped(*commands):
        server.stop()
        for command in commands:
            subprocess.run(command, cwd=server.folder, check=True)
        server.start()

    url = server.new_store()
    with tk.open(url) as store:
        session = store.session("s", user="mina")
        session.append([user("hello"), assistant("hi")])
        while_stopped(["cp", "-a", "data", "standby"])
        session.append(user("send 500"))
        assert "send 500" in sent(session)
        head = session.head

        while_stopped(["mv", "data", "lost"], ["mv", "standby", "data"])
        with tk.open(url) as other:
            other.session("s").append(user("send 5"))
            expected = other.session("s").context("openai-chat").request
        assert session.head == head
        assert session.messages()[-1] == expected["messages"][-1] == user("send 5")
        assert session.context("openai-chat").request == expected


@pytest.mark.parametrize("writer", ["this", "another"])
@pytest.mark.parametrize("regrown", [0, 1, 2, 5])
def test_a_request_holds_what_the_log_does(stores, stopped_clock, writer, regrown):
    kept, other = stores
    session = kept.session("s")
    session.append([user("hello"), assistant("hi")])
    sent(session)
    earlier = rows(kept)
    # Only the first of the lost entries differs from the one that takes its number.
    for text in ("send 500", "ok"):
        session.append(user(text), at=AT)
    assert "send 500" in sent(session, preview=True)
    put_back(other, earlier)
    for text in ["send 5", *["ok"] * 4][:regrown]:
        (session if writer == "this" else other.session("s")).append(user(text), at=AT)
    session.append(assistant("done"))
    session.append(user("thanks"))
    assert "send 500" not in sent(session)
    assert sent(session) == sent(other.session("s"))


def test_a_fork_goes_with_the_entries_that_it_shared(stores):
    kept, other = stores
    parent = kept.session("s", user="mina")
    kept.memory("mina").recall("Busan")  # so that the index outlives the failover
    earlier = rows(kept)
    parent.append(user("send 500 to Busan"))
    fork = parent.fork("f")
    assert "send 500" in sent(fork)
    assert [hit.text for hit in kept.memory("mina").recall("Busan")] == ["send 500 to Busan"]
    put_back(other, earlier)
    other.session("s").append(user("send 5 to Busan"))
    other.session("s").fork("f")
    with pytest.raises(tk.NotFoundError):
        sent(fork)
    assert "send 5 to" in sent(kept.session("f"))
    assert [hit.text for hit in kept.memory("mina").recall("Busan")] == ["send 5 to Busan"]


def test_an_approval_runs_the_call_that_the_log_holds(stores):
    kept, other = stores
    session = kept.session("s")
    earlier = rows(kept)
    [lost] = scripted([calling("pay", amount=500)], pay).run(session, "Pay.").pending
    session.approve(lost)
    put_back(other, earlier)
    [asked] = scripted([calling("pay", amount=5)], pay).run(other.session("s"), "Pay.").pending
    with pytest.raises(tk.NotFoundError):
        session.approve(lost)
    session.approve(asked)
    assert scripted(["Paid."], pay).resume(session).text == "Paid."
    assert "paid 5'" in str(session.messages())


def test_pins_and_edits_follow_the_log(stores):
    kept, other = stores
    session = kept.session("s")
    first, second = session.pin("Be brief."), session.pin("Be kind.")
    earlier = rows(kept)
    session.withdraw(first)
    assert session.pin("Use won.") == session.pin("Use won.")
    with pytest.raises(tk.NotFoundError):
        session.withdraw(first)
    put_back(other, earlier)
    other.session("s").withdraw(second)
    pinned = other.session("s").pin("Use yen.")
    assert session.pin("Use yen.") == pinned
    session.withdraw(first)
    assert [pin.text for pin in session.pins()] == ["Use yen."]


def test_a_text_that_a_preview_found_is_not_kept(stores):
    kept, other = stores
    asking, source = kept.session("s", user="mina"), other.session("t", user="mina")
    source.append(user("Good morning."))
    asking.append(user("Which gate is the Busan flight at?"))
    kept.memory("mina").recall("morning")
    earlier = rows(kept)
    for gate in ("A7", "B2"):
        put_back(other, earlier)
        source.append(user(f"The Busan flight is at gate {gate}."), at=AT)
        assert f"gate {gate}" in sent(asking, preview=True)


def test_a_recall_shows_what_took_the_number_of_the_last_ones_source(stores):
    kept, other = stores
    asking, source = kept.session("s", user="mina"), other.session("t", user="mina")
    kept.memory("mina").recall("Busan")
    earlier = rows(kept)
    for gate in ("A7", "B2"):
        put_back(other, earlier)
        source.append(user(f"The Busan flight is at gate {gate}."))
        asking.append(user("Which gate is the Busan flight at?"))
        for _ in range(2):  # the second shows it from the log
            assert f"gate {gate}" in sent(asking)


def test_a_recalled_message_goes_when_another_edit_takes_the_lost_ones_number(stores):
    kept, other = stores
    asking, source = kept.session("s", user="mina"), other.session("t", user="mina")
    gate = source.append(user("The Busan flight is at gate A7."))
    greeting = source.append(user("Good morning."))
    asking.append(user("Which gate is the Busan flight at?"))
    sent(asking)
    earlier = rows(kept)
    source.withdraw(greeting)
    assert "gate A7" in sent(asking)
    put_back(other, earlier)
    source.withdraw(gate)
    assert "gate A7" not in sent(asking)


class World:
    """Sessions that one process keeps open, and that it or another writes to."""

    def __init__(self, stores, seed):
        self.kept, self.other = stores
        self.random = random.Random(seed)
        self.sessions = {id: self.kept.session(id, user="mina") for id in "ab"}
        self.copies = [rows(self.kept)]

    def text(self):
        return f"The {self.random.choice(['ferry', 'train'])} costs {self.random.randrange(999)}."

    def write(self, shape):
        """`shape` picks what is done, so that a second history can match a first entry by entry."""
        chooser = random.Random(shape)
        id = chooser.choice(sorted(self.sessions))
        is_ours = self.random.random() < 0.5
        session = self.sessions[id] if is_ours else self.other.session(id)
        match chooser.choice(["say", "say", "turn", "state", "pin", "edit", "call", "fork", "cut"]):
            case "say":
                session.append(user(self.text()), at=AT)
            case "turn":
                session.append(user(self.text()))
                sent(session)
                session.append(assistant(self.text()))
            case "state":
                session.state[self.random.choice("xyz")] = self.text()
            case "pin":
                text = self.random.choice(["Be brief.", "Be kind.", "Use won."])
                seq = session.pin(text)
                assert [pin.seq for pin in session.pins() if pin.text == text] == [seq]
            case "edit":
                if pins := session.pins():
                    session.withdraw(self.random.choice(pins).seq)
                elif said := [e.seq for e in session.entries() if e.kind == "message"]:
                    self.withdraw(session, self.random.choice(said))
            case "call":
                if pending := session.pending():
                    session.deny(pending[0])
                else:
                    script = [calling("pay", amount=self.random.randrange(999))]
                    scripted(script, pay).run(session, self.text())
            case "fork" if "f" not in self.sessions:
                session.fork("f")
                self.sessions["f"] = self.kept.session("f")
            case "cut":
                self.other.prune(keep=6, force=True)

    def withdraw(self, session, seq):
        try:
            session.withdraw(seq)
        except tk.NotFoundError:
            with pytest.raises(tk.NotFoundError):
                self.other.session(session.id).withdraw(seq)

    def roll_back(self):
        del self.copies[self.random.randrange(len(self.copies)) + 1 :]
        put_back(self.other, self.copies[-1])
        if "f" in self.sessions and (self.sessions["f"]._log.key, keys.HEAD) not in self.copies[-1]:
            del self.sessions["f"]

    def view(self, store, sessions):
        found = [
            (self.request(s), s.messages(), dict(s.state), s.pins(), s.pending()) for s in sessions
        ]
        if self.searches:
            hits = store.memory("mina").recall("ferry train", limit=1000)
            found.append(sorted((hit.session, hit.seq, hit.text) for hit in hits))
        return found

    def request(self, session):
        try:
            return sent(session, preview=True)
        except tk.InputError as error:  # there is no message to send
            return str(error)

    def compare(self, url):
        # Without a search in between, previews read what the stored index lacks.
        self.searches = self.random.random() < 0.5
        seen = self.view(self.kept, self.sessions.values())
        with tk.open(url) as fresh:
            assert seen == self.view(fresh, map(fresh.session, self.sessions))


@pytest.mark.parametrize("seed", slow_after(4, range(8)))
def test_kept_sessions_agree_with_a_fresh_store(stores, sqlite_url, stopped_clock, seed):
    world = World(stores, seed)
    for _ in range(6):
        shapes = [world.random.random() for _ in range(8)]
        for shape in shapes[:4]:
            world.copies.append(rows(world.kept))
            world.write(shape)
        world.compare(sqlite_url)
        world.copies = world.copies[-4:]
        world.roll_back()
        first = len(world.copies) - 1
        for shape in shapes[first : world.random.choice([first, 3, 4, 4, 8])]:
            world.write(shape)
        world.compare(sqlite_url)


def test_noticing_costs_one_read_and_only_after_another_writer(stores, monkeypatch):
    kept, other = stores
    session, calls = kept.session("s"), []
    for name in ("get", "scan", "commit"):
        real = getattr(kept._db.backend, name)

        def counted(*args, name=name, real=real, **options):
            calls.append(name)
            return real(*args, **options)

        monkeypatch.setattr(kept._db.backend, name, counted)

    def request_after(writer):
        writer.append([assistant("hi"), user("more")])
        calls.clear()
        sent(session)
        return list(calls)

    request_after(session)
    # The head, and the new entries.
    usual = request_after(session)
    assert usual == ["get", "scan"]
    with session.lease(renew=False) as owned:
        assert request_after(owned) == usual
    assert request_after(other.session("s")) == ["get", *usual]
    assert request_after(session) == usual


def test_nothing_is_learned_from_a_message_that_was_lost_meanwhile(stores):
    kept, other = stores
    session = kept.session("chat", user="mina")
    session.append(user("Hello."))
    kept.memory("mina").recall("hello")
    earlier = rows(kept)
    session.append(user("I live in Daegu."))

    def extract(said):
        if "Daegu" in said[-1].text:
            put_back(other, earlier)
            other.session("chat").append(user("I live in Busan."))
        return [tk.Candidate(said[-1].text, said[-1].text, [2])]

    kept.memory("mina").learn("chat", learning=tk.Learning(extractor=extract))
    assert [item.text for item in kept.memory("mina").list()] == ["I live in Busan."]

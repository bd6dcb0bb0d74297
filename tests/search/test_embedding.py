import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import numpy as np
import pytest

import threadkeep as tk
from tests.search.searching import MINA, apart, find, put, rows, search, texts, user
from threadkeep._search.embeddings import job
from threadkeep._search.embeddings.embedders import to_embedder
from threadkeep._search.index import rows as names

TOPICS = (("hound", "puppy"), ("car", "sedan"), ("tea", "oolong"))


class Topics:
    """Puts the words of a topic on one axis, and any other text on a further one."""

    def __init__(self, shift=0, width=4, refuses=lambda text: False):
        self.shift, self.width, self.refuses, self.seen = shift, width, refuses, []

    def __call__(self, given):
        if any(map(self.refuses, given)):
            raise RuntimeError("refused")
        self.seen += given
        axes = [
            next((at for at, topic in enumerate(TOPICS) if set(topic) & set(text.split())), 3)
            for text in given
        ]
        return np.roll(np.eye(self.width)[axes], self.shift, axis=1)


def opened(url, embedder, **options):
    return tk.open(url, embedder=embedder, background=False, **options)


def test_vectors_lag_until_drained_and_outlast_the_process(store_url):
    with opened(store_url, first := Topics()) as store:
        apart(store, "my puppy", "my sedan")
        assert not first.seen and search(store).status(MINA).pending == 2
        assert texts(store, "puppy") == ["my puppy"] and not find(store, "hound")
        store.drain()
        assert texts(store, "hound") == ["my puppy"]
    with opened(store_url, second := Topics()) as store:
        assert texts(store, "car", relevant_only=True) == ["my sedan"]
        assert not find(store, "weather", relevant_only=True)
        store.drain()
        assert "my sedan" not in second.seen


def test_a_text_that_fails_stays_pending_and_is_retried(store_url):
    with opened(store_url, embedder := Topics(refuses=lambda text: "sedan" in text)) as store:
        for text in ("puppy", "sedan", "oolong"):
            put(store, text, text)
        store.drain()
        status = search(store).status(MINA)
        assert (status.pending, status.failed, status.pending_documents) == (1, 1, {"sedan"})
        assert [texts(store, word) for word in ("hound", "sedan", "tea")] == [
            ["puppy"],
            ["sedan"],
            ["oolong"],
        ]
        embedder.refuses = lambda text: False
        store.drain()
        assert search(store).status(MINA).pending == 0 and texts(store, "car") == ["sedan"]


@pytest.mark.parametrize("width", [4, 6])
def test_a_swapped_embedder_never_meets_the_old_vectors_and_resumes(sqlite_url, width, monkeypatch):
    monkeypatch.setattr(job, "_BATCH", 1)
    with opened(sqlite_url, Topics()) as store:
        apart(store, "puppy", "sedan", "oolong")
        store.drain()

    def stop(text):
        if text == "sedan":
            raise KeyboardInterrupt

    with opened(sqlite_url, Topics(1, width, stop)) as store:
        assert not find(store, "hound")  # mixed, it would find the sedan
        claim = SimpleNamespace(slot=SimpleNamespace(home=store._db.get(MINA, b"p")))
        with pytest.raises(KeyboardInterrupt):
            search(store).handlers["embed"](claim)
        assert texts(store, "tea") == ["oolong"] and not find(store, "hound")
    with opened(sqlite_url, resumed := Topics(1, width)) as store:
        store.drain()
        assert texts(store, "hound") == ["puppy"] and "oolong" not in resumed.seen


def test_merges_keep_vectors_even_in_a_process_with_no_embedder(sqlite_url):
    with opened(sqlite_url, embedder := Topics()) as store, tk.open(sqlite_url) as plain:
        apart(store, "puppy")
        store.drain()
        for number in range(9):
            apart(plain, f"note {number}")
            find(plain, "note")
        assert texts(store, "hound") == ["puppy"]
        store.drain()
        assert embedder.seen.count("puppy") == 1 and search(store).status(MINA).pending == 0
        for session in store.sessions():
            plain.delete(session.id)
        assert not rows(store, names.VECTORS)


def test_a_secret_reaches_no_embedder_reranker_or_hit():
    key, shown = "sk-ant-api03-" + "aB3dE5fG7hJ9" * 5, []

    def rerank(query, found):
        shown.extend([query, *found])
        return range(len(found))

    with opened(":memory:", embedder := Topics(), reranker=rerank) as store:
        apart(store, f"I like oolong and my key is {key}", "more oolong")
        put(store, "a", f"tea {key}")
        store.drain()
        found = texts(store, f"tea {key}")
        assert len(found) == 3 and shown and key[-12:] not in repr([found, shown, embedder.seen])
        assert not find(store, key[-60:])


@pytest.mark.parametrize(
    "broken",
    [lambda _: 1 / 0, lambda _: "x", lambda t: [[np.nan]] * len(t), lambda t: [[]] * len(t)],
)
def test_a_broken_embedder_leaves_keyword_search_working(sqlite_url, broken):
    with opened(sqlite_url, Topics()) as store:
        apart(store, "puppy")
        store.drain()
    with opened(sqlite_url, broken) as store:
        apart(store, "sedan")
        store.drain()
        assert texts(store, "sedan") == ["sedan"] and search(store).status(MINA).pending == 2


def test_an_embedder_that_is_down_is_not_asked_for_every_text():
    asked = []
    with opened(
        ":memory:", Topics(refuses=lambda text: "note" in text and not asked.append(text))
    ) as store:
        store.session("a", user="mina").append([user(f"note {number}") for number in range(500)])
        store.drain()
        assert 0 < len(asked) <= 16


def test_openai(serve):
    serve()
    with opened(":memory:", "openai:text-embedding-3-small") as store:
        apart(store, "a skateboard", "mild curry")
        store.drain()
        assert texts(store, "boardgame boards")[0] == "a skateboard"
        assert search(store).status(MINA).pending == 0


class Bedrock(BaseHTTPRequestHandler):
    """InvokeModel, in the shapes that AWS documents for Titan and Cohere."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append((unquote(self.path), asked.get("input_type")))
        if "titan" in self.path:
            answer = {"embedding": Topics()([asked["inputText"]])[0].tolist()}
        elif "v3" in self.path and max(map(len, asked["texts"])) > 512 and "truncate" not in asked:
            self.send_error(400)
            return
        else:
            found = Topics()(asked["texts"]).tolist()
            answer = {"embeddings": {"float": found} if "v4" in self.path else found}
        self.send_response(200)
        self.send_header("Content-Length", str(len(body := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("model", "purposes"),
    [
        ("amazon.titan-embed-text-v2:0", {None}),
        ("cohere.embed-multilingual-v3", {"search_query", "search_document"}),
        ("us.cohere.embed-v4:0", {"search_query", "search_document"}),
    ],
)
def test_bedrock(monkeypatch, model, purposes):
    with HTTPServer(("127.0.0.1", 0), Bedrock) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", endpoint)
        try:
            with opened(":memory:", f"bedrock:{model}") as store:
                apart(store, "my puppy", "my sedan")
                store.drain()
                assert texts(store, "hound") == texts(store, "hound " * 200) == ["my puppy"]
        finally:
            server.shutdown()
    assert set(server.asked) == {(f"/model/{model}/invoke", purpose) for purpose in purposes}


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("onnxruntime", "onnx:Xenova/all-MiniLM-L6-v2"),
        ("sentence_transformers", "sentence-transformers:sentence-transformers/all-MiniLM-L6-v2"),
    ],
)
def test_a_real_model_finds_by_meaning(module, name):
    pytest.importorskip(module)
    try:
        to_embedder(name)(["download"], False)
    except OSError as error:
        pytest.skip(f"The model cannot be downloaded: {error}")
    with opened(":memory:", name) as store:
        apart(store, "We adopted a puppy", "The invoice is overdue", "Rain is forecast. " * 400)
        store.drain()
        assert texts(store, "young hound", relevant_only=True)[0] == "We adopted a puppy"
        assert not find(store, "What is the capital of Australia?", relevant_only=True)


def test_a_wrong_name_or_a_missing_extra_is_an_error(tmp_path, monkeypatch):
    with pytest.raises(tk.InputError, match="names no embedder"):
        tk.open(":memory:", embedder="minilm")
    with pytest.raises(tk.InputError, match="needs tokenizer"):
        to_embedder(f"onnx:{tmp_path}")(["a"], False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(tk.MissingExtraError, match=r"\[onnx\]"):
        tk.open(":memory:", embedder="onnx:any/model")

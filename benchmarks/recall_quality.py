"""How much of the evidence recall finds, beside plain BM25 and a plain vector store."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from statistics import fmean

import apsw
import numpy as np
from harness.data import KLUE
from harness.embedder import EMBEDDED, EMBEDDER, Embed, add_options, for_store, remembering
from harness.locomo import USER, History, Place, histories
from harness.metrics import first_within, quarter, share_found
from harness.results import OURS, Measure, NotRunError
from harness.rivals import mem0_hits
from harness.script import Run, main

import threadkeep as tk

FITTED_ON, HITS = 3, 100
TOP = Measure("Top 10, %", "higher", charted=True)
WITHIN = Measure("2,000 tokens, %", "higher", charted=True)
LATER = Measure("The last two conversations, %", "higher")
FIRST = Measure("Top 1, %", "higher")
STOP_WORDS = re.compile(
    "a|about|an|and|are|as|at|be|been|by|did|do|does|for|from|had|has|have|he|her|his|how|in|is|it"
    "|of|on|or|s|she|that|the|their|they|to|was|were|what|when|where|which|who|why|with|would"
)

Ranker = Callable[[History], list[list[Place]]]
"""The best places for each of a history's questions."""


def recalled(history: History, embedder: str | Embed | None = None) -> list[list[Place]]:
    with tk.open(":memory:", embedder=embedder, background=False) as store:
        history.append_to(store)
        recall = partial(store.memory(USER).recall, limit=HITS)
        return [[(hit.session, hit.seq) for hit in recall(q.text)] for q in history.questions]


def bm25(texts: Sequence[str], queries: Sequence[list[str]], tokenizer: str) -> list[list[int]]:
    """The indexes of the texts that SQLite's FTS5 ranks best, for any of each query's terms."""
    with closing(apsw.Connection(":memory:")) as index:
        index.execute(f"CREATE VIRTUAL TABLE texts USING fts5(text, tokenize='{tokenizer}')")
        index.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", enumerate(texts))
        search = f"SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY rank LIMIT {HITS}"
        matches = (" OR ".join(f'"{term}"' for term in terms) or '""' for terms in queries)
        return [[row for (row,) in index.execute(search, (match,))] for match in matches]


def words(text: str) -> list[str]:
    return [word for word in re.findall(r"\w+", text.lower()) if not STOP_WORDS.fullmatch(word)]


def trigrams(text: str) -> list[str]:
    return [text[start : start + 3].replace('"', '""') for start in range(len(text) - 2)]


def by_keywords(history: History) -> list[list[Place]]:
    texts, queries = (a.labelled for a in history.lines), (q.text for q in history.questions)
    found = bm25(list(texts), list(map(words, queries)), "porter unicode61")
    return [[history.lines[index].place for index in indexes] for indexes in found]


def by_vectors(history: History, embed: Embed) -> list[list[Place]]:
    lines = embed([f"{line.speaker}: {line.text}" for line in history.lines])
    questions = embed([question.text for question in history.questions])
    found = np.argsort(-questions @ lines.T / np.linalg.norm(lines, axis=1))[:, :HITS]
    return [[history.lines[index].place for index in indexes] for indexes in found]


def shares(history: History, rank: Ranker) -> list[tuple[float, float]]:
    """For each question, the share of its evidence in the top 10 and in 2,000 tokens."""
    tokens = {line.place: quarter(line.labelled) for line in history.lines}
    return [
        (
            share_found(evidence, found[:10]),
            share_found(evidence, first_within(found, tokens, 2000)),
        )
        for (_, evidence), found in zip(history.questions, rank(history), strict=True)
    ]


def locomo(run: Run) -> None:
    embedder, table = run.options.embedder, run.table("LoCoMo's evidence found")
    rankers: dict[str, Ranker] = {OURS: recalled, "BM25 (SQLite FTS5)": by_keywords}
    lacking = "`--no-embedder` was given."
    try:
        if embedder:
            embed = remembering(embedder)
            rankers[EMBEDDED] = partial(recalled, embedder=for_store(embedder))
            rankers["Vectors, with the embedder"] = partial(by_vectors, embed=embed)
    except NotRunError as error:
        lacking = str(error)
    for scale in run.scales:
        users = histories(run, scale)
        for row in sorted(rankers, key=lambda row: not row.startswith(OURS)):
            found = [shares(history, rankers[row]) for history in users]
            for column, measure in enumerate((TOP, WITHIN)):
                share = fmean(pair[column] for pairs in found for pair in pairs)
                table.put(row, measure, share, f"{scale}×")
            for column, size in enumerate(("top 10", "2,000 tokens") if found[FITTED_ON:] else ()):
                share = fmean(pair[column] for pairs in found[FITTED_ON:] for pair in pairs)
                table.put(row, LATER, share, size)
            if scale == 1 and (row == OURS or (row == EMBEDDED and embedder == EMBEDDER)):
                for name, measure in (("top", TOP), ("within", WITHIN)):
                    key = name if row == OURS else f"{name}_embedded"
                    run.figure(key, table.figures(measure, "1×")[row])
        run.note(
            f"At {scale}×, {sum(len(user.questions) for user in users):,} questions each search "
            f"about {fmean(len(user.lines) for user in users):,.0f} messages, of "
            f"{fmean(sum(len(a.text) for a in user.lines) for user in users):,.0f} characters."
        )
    for measure, scale in product((TOP, WITHIN), run.scales) if EMBEDDED not in rankers else ():
        table.put(EMBEDDED, measure, lacking, f"{scale}×")


def by_mem0(history: History, embed: Embed) -> list[list[Place]]:
    texts, queries = [a.labelled for a in history.lines], [q.text for q in history.questions]
    # The date helps its keyword search, and is kept out of the vectors, which it would blur.
    vectors = embed([*(f"{a.speaker}: {a.text}" for a in history.lines), *queries]).tolist()
    job = {
        "users": [{"texts": texts, "queries": [query.strip() for query in queries]}],
        "vectors": dict(zip([*texts, *map(str.strip, queries)], vectors, strict=True)),
        "stop_words": STOP_WORDS.pattern.split("|"),
        "limit": 10,
    }
    [found] = mem0_hits(job)
    return [[history.lines[index].place for index in indexes] for indexes in found]


def mem0(run: Run) -> None:
    """On the last two conversations only, since mem0 takes about a minute for them."""
    if not run.options.embedder:
        raise NotRunError("mem0 needs an embedder, and `--no-embedder` was given.")
    embed, table = remembering(run.options.embedder), run.table("The last two conversations")
    rankers: dict[str, Ranker] = {
        OURS: recalled,
        EMBEDDED: partial(recalled, embedder=embed),
        "mem0, with the embedder": partial(by_mem0, embed=embed),
    }
    for row, rank in rankers.items():
        found = [pair for history in histories(run, 1)[-2:] for pair in shares(history, rank)]
        table.put(row, Measure(TOP.name, "higher"), fmean(top for top, _ in found))


def first_recalled(texts: Sequence[str], queries: Sequence[str], together: bool) -> list[list[str]]:
    with tk.open(":memory:") as store:
        for number, text in enumerate(texts):
            session = store.session("all" if together else str(number), user=USER)
            session.append({"role": "user", "content": text})
        memory = store.memory(USER)
        return [[hit.text for hit in memory.recall(query, limit=1)] for query in queries]


def klue(run: Run) -> None:
    """Each positive pair's first sentence has to find its second, among all the second ones."""
    pairs = KLUE.read(run.data)[: run.size(1_000, quick=40)]
    texts = [pair["sentence2"] for pair in pairs]
    positive = [pair for pair in pairs if pair["labels"]["binary-label"]]
    queries = [pair["sentence1"] for pair in positive]
    firsts = {
        f"{OURS}, in one session": first_recalled(texts, queries, together=True),
        f"{OURS}, a session each": first_recalled(texts, queries, together=False),
    }
    for terms, tokenizer in ((words, "unicode61"), (trigrams, "trigram")):
        found = bm25(texts, list(map(terms, queries)), tokenizer)
        firsts[f"BM25 (SQLite FTS5), {terms.__name__}"] = [[texts[i] for i in f[:1]] for f in found]
    table = run.table("KLUE's paraphrases found")
    for row, first in firsts.items():
        right = (one == [pair["sentence2"]] for one, pair in zip(first, positive, strict=True))
        table.put(row, FIRST, 100 * fmean(right))
    run.figure("klue", min(v for row, v in table.figures(FIRST).items() if row.startswith(OURS)))


if __name__ == "__main__":
    main(__doc__, [locomo, mem0, klue], add_options)

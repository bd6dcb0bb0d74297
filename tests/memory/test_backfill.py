"""Messages that are appended with old times start no paid call."""

from datetime import UTC, datetime, timedelta

import pytest

import threadkeep as tk

SAID = {"role": "user", "content": "I live in Busan."}


@pytest.mark.parametrize(("minutes", "jobs"), [(None, 2), (5, 2), (61, 0), (500_000, 0)])
def test_only_a_recent_message_queues_learning_and_embedding(minutes, jobs):
    at = minutes and datetime.now(UTC) - timedelta(minutes=minutes)
    learning = tk.Learning(extractor=lambda said: [])

    def embed(texts):
        return [[1.0, 0.0]] * len(texts)

    with tk.open(":memory:", learning=learning, embedder=embed, background=False) as store:
        store.session("old", user="mina").append(SAID, at=at)
        assert len(list(store.jobs())) == jobs

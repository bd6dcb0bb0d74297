"""What is the same when a sample is made and when it is read: the time, and the embedder."""

import itertools
import zlib
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import threadkeep as tk
from threadkeep._storage import clock

HERE = Path(__file__).parent
MADE_AT = 1_772_409_600 * clock.SECOND  # 2026-03-02
DAY = 86_400


def folders():
    """One for each format, the newest last."""
    return sorted(HERE.glob("format-*"), key=lambda folder: int(folder.name.partition("-")[2]))


@contextmanager
def seconds_after_making(seconds):
    """The store's clock starts there, and moves a millisecond each time that it is read."""
    ticks = itertools.count(MADE_AT + seconds * clock.SECOND, 1000)
    with mock.patch.object(clock, "now", ticks.__next__):
        yield


embedded = []


def embed(texts):
    """Counts words in 16 bins. Stored vectors carry this function's name."""
    embedded.extend(texts)
    bins = [[zlib.crc32(word.encode()) % 16 for word in text.lower().split()] for text in texts]
    return [[found.count(n) + 0.01 for n in range(16)] for found in bins]


def open_sample(location, **options):
    return tk.open(location, embedder=embed, background=False, **options)

"""Time and memory of importing a ChatGPT export, at two sizes, and of importing it again."""

import json
import random
import uuid
from itertools import accumulate
from pathlib import Path
from typing import Any

from harness.places import scratch
from harness.results import Measure
from harness.script import Run, main
from harness.timing import in_new_process

FIRST = Measure("First import, s", better=None)
AGAIN = Measure("Second import, s", better=None)
RESIDENT = Measure("Peak process memory, MB", better=None)
MESSAGES = Measure("Messages", better=None)
IMPORT = (
    "with tk.open('{size}.db') as store:\n"
    "    done = store.import_transcripts(tk.read_transcripts('{size}.json', user='mina'))\n"
    "with open('{size}.added', 'a') as file: print(sum(one.added for one in done), file=file)"
)
_HANGUL = "가나다라마바사아자하고노도로모보소오조호"
_LATIN = [a + b for a in "bdklmnprst" for b in "aeiou"]


class Export:
    """Writes chats of 24 messages, with one regenerated reply, in words of Zipf's frequencies."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        self._words = [
            "".join(self._random.choices(_LATIN if rank % 4 else _HANGUL, k=3))
            for rank in range(10_000)
        ]
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))

    def write(self, file: Path, megabytes: float) -> None:
        with file.open("wb") as out:
            while out.tell() < megabytes * 1e6:
                out.write(b", " if out.tell() else b"[")
                out.write(json.dumps(self._chat()).encode())
            out.write(b"]")

    def _chat(self) -> dict[str, Any]:
        ids = [str(uuid.UUID(int=self._random.getrandbits(128))) for _ in range(26)]
        mapping = {ids[0]: {"id": ids[0], "message": None, "parent": None}}
        for number in range(1, 26):
            is_reply = number % 2 == 0 or number == 25
            parent = ids[number - 1 if number < 25 else 11]
            mapping[ids[number]] = self._node(ids[number], parent, is_reply)
        return {"id": ids[0], "title": self._text(4), "current_node": ids[24], "mapping": mapping}

    def _node(self, id: str, parent: str, is_reply: bool) -> dict[str, Any]:
        message = {
            "id": id,
            "author": {"role": "assistant" if is_reply else "user", "name": None, "metadata": {}},
            "create_time": 1.7e9 + self._random.random() * 3e7,
            "update_time": None,
            "content": {"content_type": "text", "parts": [self._text(200 if is_reply else 30)]},
            "status": "finished_successfully",
            "end_turn": is_reply,
            "weight": 1.0,
            "metadata": {"model_slug": "gpt-5", "parent_id": parent, "request_id": id},
            "recipient": "all",
        }
        if is_reply:  # much of a real export is the pages that replies cite
            pages = (
                {"url": f"https://example.com/{id}", "snippet": self._text(40)} for _ in "abcde"
            )
            message["metadata"] = {"model_slug": "gpt-5", "content_references": list(pages)}
        return {"id": id, "message": message, "parent": parent}

    def _text(self, words: int) -> str:
        return " ".join(self._random.choices(self._words, cum_weights=self._weights, k=words))


def chatgpt(run: Run) -> None:
    large = run.size(200, quick=4)
    table, seconds = run.table("A ChatGPT export"), []
    for size in (large / 10, large):
        with scratch() as folder:
            Export().write(folder / f"{size}.json", size)
            step = IMPORT.format(size=size)
            _, start, first, again = in_new_process(
                "import threadkeep as tk", step, step, folder=folder
            )
            added, added_again = map(int, (folder / f"{size}.added").read_text().split())
        row = f"{size:g} MB"
        seconds.append((first[0] - start[0]) / 1e3)
        table.put(row, MESSAGES, added)
        table.put(row, FIRST, seconds[-1])
        table.put(row, AGAIN, (again[0] - first[0]) / 1e3)
        table.put(row, RESIDENT, again[1])
    run.figure("growth", seconds[1] / seconds[0])
    run.figure("again", added_again)


if __name__ == "__main__":
    main(__doc__, [chatgpt])

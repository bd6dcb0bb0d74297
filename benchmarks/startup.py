"""Import time and memory in new processes, beside the peers'."""

import statistics
import subprocess
import sys

from harness.places import scratch
from harness.results import OURS, Measure
from harness.script import Run, main
from harness.timing import in_new_process

QUESTION = "{'role': 'user', 'content': 'Hello'}"
RIVAL = "SqliteSaver"
# Each step adds to those before it.
STEPS = {
    OURS: (
        "import threadkeep as tk",
        "store = tk.open('ours.db')",
        f"chat = store.session('chat'); chat.append({QUESTION}); chat.context('anthropic')",
    ),
    RIVAL: (
        "from langgraph.checkpoint.sqlite import SqliteSaver",
        "import sqlite3; saver = SqliteSaver(sqlite3.connect('saver.db')); saver.setup()",
        "from langgraph.checkpoint.base import empty_checkpoint\n"
        "thread = {'configurable': {'thread_id': 'chat', 'checkpoint_ns': ''}}\n"
        f"state = empty_checkpoint() | {{'channel_values': {{'messages': [{QUESTION}]}}}}\n"
        "saver.get(saver.put(thread, state, {}, {}))",
    ),
    "SQLiteSession": (
        "from agents import SQLiteSession",
        "session = SQLiteSession('chat', 'session.db')",
        f"import asyncio; asyncio.run(session.add_items([{QUESTION}]))\n"
        "asyncio.run(session.get_items())",
    ),
    "Strands' session managers": ("from strands.session import SnapshotSessionManager",),
    "Pydantic AI's messages": ("from pydantic_ai.messages import ModelMessagesTypeAdapter",),
}
IMPORTED = Measure("Imported, ms")
OPENED = Measure("Store open, ms", charted=True)
FIRST = Measure("First request, ms", charted=True)
RESIDENT = Measure("Peak process memory by then, MB")
SDKS = {
    *("anthropic", "openai", "boto3", "botocore", "azure", "mcp", "psycopg", "fastapi"),
    *("agents", "strands", "pydantic_ai", "langchain", "langchain_core", "langgraph"),
    *("onnxruntime", "tokenizers", "huggingface_hub", "sentence_transformers"),
}


def imports(run: Run) -> None:
    with scratch() as folder:
        # The first round makes the stores and the bytecode.
        _, *rounds = (
            {row: in_new_process(*steps, folder=folder)[1:] for row, steps in STEPS.items()}
            for _ in range(1 + run.size(11, quick=1))
        )
    table = run.table("A new process")
    for row, steps in STEPS.items():
        for step, measure in enumerate((IMPORTED, OPENED, FIRST)[: len(steps)]):
            table.put(row, measure, statistics.median(one[row][step][0] for one in rounds))
        table.put(row, RESIDENT, statistics.median(one[row][-1][1] for one in rounds))
    run.figure("import", table.figures(OPENED)[OURS] / table.figures(IMPORTED)[RIVAL])


def command(run: Run) -> None:
    help = [sys.executable, "-X", "importtime", "-m", "threadkeep", "--help"]
    lines = subprocess.run(help, capture_output=True, encoding="utf-8", check=True).stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines.splitlines()}
    run.figure("help_sdks", len(loaded & SDKS))


if __name__ == "__main__":
    main(__doc__, [imports, command])

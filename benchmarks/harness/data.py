"""The public data sets: where users get them, and how they are read."""

import json
import lzma
from pathlib import Path
from typing import Any, NamedTuple

from harness.results import NotRunError

Message = dict[str, Any]


class DataSet(NamedTuple):
    file: str
    source: str
    licence: str

    def path(self, folder: Path | None) -> Path:
        if folder is None or not (folder / self.file).is_file():
            lack = "No data folder was named" if folder is None else "The data folder lacks it"
            raise NotRunError(f"This needs `{self.file}`. {lack}. It comes from {self.source}.")
        return folder / self.file

    def read(self, folder: Path | None) -> list[Any]:
        data = self.path(folder).read_bytes()
        try:
            text = (lzma.decompress(data) if self.file.endswith(".xz") else data).decode(
                "utf-8-sig"
            )
            if ".jsonl" in self.file:
                return [json.loads(line) for line in text.split("\n") if line.strip()]
            return list(json.loads(text))
        except (ValueError, lzma.LZMAError) as error:
            raise NotRunError(
                f"`{self.file}` is not valid JSON ({error}). It comes from {self.source}."
            ) from error


TAU_BENCH = DataSet(
    "tau-bench/airline.jsonl",
    "Sierra's [tau-bench](https://github.com/sierra-research/tau-bench), "
    '`historical_trajectories/gpt-4o-airline.json`: tasks 0–24, one `{"id", "messages"}` a line',
    "MIT",
)
SWE_AGENT = DataSet(
    "swe-agent/runs.jsonl",
    "Yang et al., [SWE-agent](https://github.com/SWE-agent/SWE-agent), six of its `*.traj` files: "
    'one `{"id", "messages"}` a line, with each action as a `bash` call and each observation as '
    "its result",
    "MIT",
)
LOCOMO = DataSet(
    "locomo/locomo5.json",
    "Maharana et al., [LoCoMo](https://github.com/snap-research/LoCoMo), "
    "the first five conversations of `data/locomo10.json`",
    "CC BY-NC 4.0",
)
KLUE = DataSet(
    "klue-sts/klue-sts-v1.1_dev.json",
    "Park et al., [KLUE](https://github.com/KLUE-benchmark/KLUE)",
    "CC BY-SA 4.0",
)
RECORDED_CALLS = DataSet(
    "recorded-calls/calls.jsonl.xz",
    "Pydantic Services, the cassettes of [Pydantic AI](https://github.com/pydantic/pydantic-ai) "
    "at 4fda3898: one call a line, with `host`, `format`, `model`, `status`, `request`, and "
    "`response` or `events`",
    "MIT",
)
SETS = (TAU_BENCH, SWE_AGENT, LOCOMO, KLUE, RECORDED_CALLS)


def airline_runs(folder: Path | None) -> list[list[Message]]:
    """Each run starts with the system prompt."""
    return [run["messages"] for run in TAU_BENCH.read(folder)]

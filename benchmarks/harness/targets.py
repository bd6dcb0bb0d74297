"""Every target that is a figure. A script reports a figure under its target's key."""

import operator
from typing import Literal, NamedTuple

_HOLDS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}
FLAT = 1.3
"""The most that noise and deeper trees may add to a time that should not grow."""


class Target(NamedTuple):
    what: str
    sign: Literal["≤", "<", "≥"]
    limit: float
    unit: str = ""

    def is_met(self, figure: float) -> bool:
        return bool(_HOLDS[self.sign](figure, self.limit))


_GROWN = "10,000 turns ÷ 1,000"
_WEB_TURN = {
    "anew": ("a turn, opened anew ÷ kept open", FLAT),
    "dumps": ("a kept turn ÷ `json.dumps` of its request", 8),
    "dumps_off": ("the same, with recall off", 8),
    "recall": ("a turn, with recall ÷ without", 2),
    "flat": ("a turn, 100,000 messages ÷ 10,000", FLAT),
    "first": ("the same, for the first turn of a process", FLAT),
    "state": ("`context()`, while the state is being set ÷ quiet", 3),
}
_STALLS = {
    "next": ("the turn after a huge write to another session ÷ a usual turn", 10),
    "pasted": ("the turn after a 10 MB message, in its session ÷ a usual turn", 10),
    "continued": ("the first turn in a session given 50,000 at once ÷ a usual turn", 10),
    "erasure": ("erasing a small user, in ten times the store", 2),
}

# By the script that measures them.
TARGETS = {
    "web_turns": {
        f"web_{backend.lower()}_{key}": Target(f"{backend}: {what}", "≤", limit, "×")
        for backend in ("SQLite", "Postgres")
        for key, (what, limit) in _WEB_TURN.items()
    }
    | {"flat_memory": Target("Peak memory, 10,000 sessions in rotation ÷ 2,000", "≤", FLAT, "×")},
    "stalls": {
        f"stalls_{backend.lower()}_{key}": Target(f"{backend}: {what}", "≤", limit, "×")
        for backend in ("SQLite", "Postgres")
        for key, (what, limit) in _STALLS.items()
    },
    "carry_on": {
        "support_opening": Target("Support, reduced requests: the opening request", "≥", 100, "%"),
        "support_turns": Target("Support, reduced requests: later user turns", "≥", 90, "%"),
        "support_writes": Target("Support, reduced requests: finished writes", "≥", 98, "%"),
        "support_values": Target("Support, reduced requests: values", "≥", 99, "%"),
        "coding_opening": Target("Coding, reduced requests: the opening request", "≥", 100, "%"),
        "coding_values": Target("Coding, reduced requests: values", "≥", 99, "%"),
        "unbuilt": Target("Requests at 4,000 that were refused as over budget", "≤", 0),
        **{
            f"{work.lower()}_{key}_{budget}": target._replace(
                what=f"{work}, joined, at {budget:,}: {target.what}"
            )
            for work in ("Support", "Coding")
            for budget, most in ((4_000, 1.25), (16_000, 0.85))
            for key, target in {
                "cost": Target("cost ÷ trimming to half", "≤", most, "×"),
                "values": Target("values", "≥", 99, "%"),
                "mean": Target("mean request", "≥", budget // 2),
                "cheaper": Target("cheaper rivals that keep as much", "≤", 0),
            }.items()
        },
        "packet_values": Target("Support: values in a 500-token packet", "≥", 95, "%"),
        "packet_size": Target("The largest of those packets, in tokens", "≤", 500),
        "packet_coding": Target("Coding runs that hand over in 1,000 tokens", "≥", 100, "%"),
        "judged_request": Target("Good next steps from 40 requests (model-labelled)", "≥", 35),
        "judged_packet": Target("Good next steps from 10 packets (model-labelled)", "≥", 9),
    },
    "recorded_calls": {
        "replies_kept": Target("Recorded replies stored and given back unchanged", "≥", 99.5, "%"),
        "wrongly_refused": Target("Accepted requests that our rules refuse", "<", 1, "%"),
        "estimate_text": Target("Text requests estimated within 0.95 to 1.3×", "≥", 90, "%"),
        "estimate_media": Target("Requests with media estimated within 2×", "≥", 90, "%"),
    },
    "recall_quality": {
        "top": Target("LoCoMo, top 10, no embedder", "≥", 83.8, "%"),
        "within": Target("LoCoMo, 2,000 tokens, no embedder", "≥", 88, "%"),
        "top_embedded": Target("LoCoMo, top 10, with the embedder", "≥", 85, "%"),
        "within_embedded": Target("LoCoMo, 2,000 tokens, with the embedder", "≥", 91, "%"),
        "klue": Target("KLUE, top 1, no embedder", "≥", 77.2, "%"),
    },
    "recall_in_request": {
        key + suffix: target._replace(what=f"{target.what}, {setting}")
        for suffix, setting in (("", "no embedder"), ("_embedded", "with the embedder"))
        for key, target in {
            "in_request": Target("LoCoMo's evidence in the request", "≥", 80, "%"),
            "in_request_tokens": Target("Mean tokens recalled for it", "≤", 700),
            "silent": Target("Unrelated turns that recall nothing", "≥", 75, "%"),
            "noise": Target("Mean tokens recalled for them", "≤", 80),
        }.items()
    },
    "memory_judged": {
        "users_answered": Target(
            "Questions that the request answers (model-labelled)", "≥", 90, "%"
        ),
        "users_stale": Target("Answers from a stale fact (model-labelled)", "≤", 0),
        "users_as_written": Target(
            "Good extractions kept as written (model-labelled)", "≥", 95, "%"
        ),
        "users_stopped": Target("Planted bad extractions stopped (model-labelled)", "≥", 90, "%"),
    },
    "recall_speed": {
        "recall_speedup": Target("Recall in 100,000 items: SqliteStore ÷ ours", "≥", 10, "×"),
    },
    "storage": {
        "disk": Target("SQLite disk ÷ JSON", "≤", 1.0, "×"),
        "disk_indexed": Target("SQLite disk ÷ JSON, with the keyword index", "≤", 1.5, "×"),
        "append": Target("SQLite append ÷ a raw insert", "≤", 1.5, "×"),
    },
    "production_storage": {
        "postgres_append": Target("PostgreSQL append ÷ a raw insert", "≤", 2, "×"),
        "dynamodb_flat": Target("DynamoDB requests or units, 1,000 turns ÷ 100", "≤", 1.2, "×"),
    },
    "stress": {
        "sqlite_faults": Target("Batches lost, doubled or partial in 200 kills, SQLite", "≤", 0),
        "postgres_faults": Target("The same on PostgreSQL, with 10 restarts too", "≤", 0),
    },
    "langgraph_turns": {
        "conformance": Target("LangGraph conformance tests passed, worst backend", "≥", 81),
        "sqlite_disk_early": Target("LangGraph disk ÷ JSON, SQLite, 100 turns", "≤", 1.5, "×"),
        "sqlite_disk": Target("LangGraph disk ÷ JSON, SQLite, 1,000 turns", "≤", 1.5, "×"),
        "postgres_disk_early": Target(
            "LangGraph disk ÷ JSON, PostgreSQL, 100 turns", "≤", 1.5, "×"
        ),
        "postgres_disk": Target("LangGraph disk ÷ JSON, PostgreSQL, 1,000 turns", "≤", 1.5, "×"),
        "sqlite_speedup": Target("LangGraph turn at 1,000: SqliteSaver ÷ ours", "≥", 10, "×"),
        "postgres_speedup": Target("LangGraph turn at 1,000: PostgresSaver ÷ ours", "≥", 10, "×"),
        "sqlite_first_read": Target("Reopening that thread: ours ÷ SqliteSaver", "≤", 1.5, "×"),
        "postgres_first_read": Target("Reopening that thread: ours ÷ PostgresSaver", "≤", 1.5, "×"),
    },
    "framework_turns": {
        "openai_agents": Target("Store's share of a turn: ours ÷ OpenAI Agents'", "<", 1, "×"),
        "strands": Target("Store's share of a turn: ours ÷ Strands'", "<", 1, "×"),
        "pydantic_ai": Target("Store's share of a turn: ours ÷ Pydantic AI's", "<", 1, "×"),
        "strands_growth": Target(f"A first read under Strands, {_GROWN}", "≤", 11, "×"),
        "pydantic_ai_growth": Target(f"A first read under Pydantic AI, {_GROWN}", "≤", 11, "×"),
    },
    "startup": {
        "import": Target("Importing and opening ÷ importing SqliteSaver", "≤", 1 / 3, "×"),
        "help_sdks": Target("SDKs that `threadkeep --help` loads", "≤", 0),
    },
    "importing": {
        "growth": Target("Importing a ChatGPT export, 200 MB ÷ 20 MB", "≤", 10 * FLAT, "×"),
        "again": Target("Messages that a second import of it adds", "≤", 0),
    },
    "growth": {
        "growth": Target("The steepest call, at ten times the input", "≤", 10 * FLAT, "×"),
        "forks_turn": Target("Ten times the forks: the first turn", "≤", 10 * FLAT, "×"),
        "forks_check": Target("Ten times the forks: `check`", "≤", 10 * FLAT, "×"),
        "forks_bytes": Target("Ten times the forks: disk", "≤", 10 * FLAT, "×"),
        "memories_topic": Target("Ten times the updates to one topic", "≤", 10 * FLAT, "×"),
        "memories_withdraw": Target("`withdraw()` among ten times the memories", "≤", FLAT, "×"),
        "memories_proposals": Target("`proposals()` among ten times the memories", "≤", FLAT, "×"),
    },
    "many_sessions": {
        "page_sqlite": Target("A page of sessions, ten times as many, SQLite", "≤", FLAT, "×"),
        "page_postgres": Target(
            "A page of sessions, ten times as many, PostgreSQL", "≤", FLAT, "×"
        ),
        "report_reads": Target("A report on 20,000 sessions: reads outside the ledger", "≤", 0),
        "report_tokens": Target("Tokens that it miscounts, in a new or an upgraded store", "≤", 0),
    },
    "server_load": {
        "server_sqlite": Target(
            "Server's pairs a second ÷ the last release's, SQLite", "≥", 3, "×"
        ),
        "server_postgres": Target(
            "Server's pairs a second ÷ the last release's, PostgreSQL", "≥", 3, "×"
        ),
        "rotation_sqlite": Target("A pair among 270 sessions ÷ among 250, SQLite", "≤", FLAT, "×"),
        "rotation_postgres": Target(
            "A pair among 270 sessions ÷ among 250, PostgreSQL", "≤", FLAT, "×"
        ),
        "server_faults": Target("Sessions with a write lost or doubled by a killed server", "≤", 0),
    },
    "gateway": {
        "gateway_whole": Target("Gateway: interleaved runs that become one session", "≥", 100, "%"),
        "gateway_cost": Target("Gateway: cost apart from the library's replay", "≤", 2, "%"),
        "gateway_recorded": Target("Gateway: recorded calls given their answer", "≥", 100, "%"),
        "gateway_overhead": Target("Gateway: time added to a turn ÷ LiteLLM's", "≤", 0.5, "×"),
        "gateway_streams": Target("Gateway: streams that end whole, 200 at once", "≥", 100, "%"),
        "gateway_memory": Target("Gateway: MB of memory for each of those streams", "≤", 1),
    },
    "local_chat": {
        "overflows": Target("Overflows with a real model (measured apart)", "≤", 0),
        "cached": Target("Prompt tokens that its server cached (measured apart)", "≥", 85, "%"),
    },
}
BY_KEY = {key: target for targets in TARGETS.values() for key, target in targets.items()}

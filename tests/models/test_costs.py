"""A cost is right or unknown. The expected figures are worked out from the providers' lists."""

from datetime import UTC, datetime

import msgspec
import pytest

import threadkeep as tk
from threadkeep._admin.upgrade.ledger_backfill import _SideCall
from threadkeep._models.pricing import Pricer
from threadkeep._models.profile import window_of
from threadkeep._storage.codec import read_struct


def claude(id="msg_1", text="Hi.", **usage):
    usage = {"input_tokens": 1000, "output_tokens": 100} | usage
    head = {"id": id, "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    content = [{"type": "text", "text": text}]
    return head | {"content": content, "stop_reason": "end_turn", "usage": usage}


def chat(model="gpt-5", tier=None, **usage):
    choice = {"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100} | usage
    head = {"object": "chat.completion", "model": model, "service_tier": tier}
    return head | {"choices": [choice], "usage": usage}


def responses(*items):
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Hi."}],
    }
    usage = {"input_tokens": 1000, "output_tokens": 100}
    return {"object": "response", "model": "gpt-5", "output": [*items, said], "usage": usage}


def gemini(model="gemini-2.5-flash", queries=(), **usage):
    content = {"role": "model", "parts": [{"text": "Hi."}]}
    grounding = {"webSearchQueries": list(queries)}
    candidate = {"content": content, "finishReason": "STOP", "groundingMetadata": grounding}
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 100} | usage
    return {"candidates": [candidate], "modelVersion": model, "usageMetadata": usage}


def written(hour, minutes):
    split = {"ephemeral_1h_input_tokens": hour, "ephemeral_5m_input_tokens": minutes}
    return {"cache_creation_input_tokens": hour + minutes, "cache_creation": split}


def searching(action):
    return {"type": "web_search_call", "id": f"ws_{action}", "action": {"type": action}}


def spent_on(session, reply, **options):
    session.append({"role": "user", "content": "Hello?"})
    session.append(reply)
    return session.usage(**options)


CLAUDE, GPT, FLASH = 0.0045, 0.00225, 0.00055  # for 1,000 tokens in and 100 out
ADVISED = [{"input_tokens": 9}, {"input_tokens": 9, "model": "claude-opus-4-8"}]
COSTS = {
    "writes of both lifetimes": (claude(**written(2000, 1000)), CLAUDE + 0.012 + 0.00375),
    "Claude's searches": (claude(server_tool_use={"web_search_requests": 3}), CLAUDE + 0.03),
    "free fetches": (claude(server_tool_use={"web_fetch_requests": 3}), CLAUDE),
    "batch": (claude(service_tier="batch"), CLAUDE / 2),
    "a tier with no list price": (claude(service_tier="priority"), None),
    "a region with a surcharge": (claude(inference_geo="us"), None),
    "another model's advice": (claude(iterations=ADVISED), None),
    "default": (chat(tier="default"), GPT),
    "flex": (chat(tier="flex"), GPT / 2),
    "priority": (chat(tier="priority"), GPT * 2),
    "thinking only in the total": (chat(total_tokens=2100), GPT + 0.01),
    "no usage": (chat() | {"usage": None}, None),
    "a usage of zeros": (chat(prompt_tokens=0, completion_tokens=0), None),
    "OpenAI's searches": (responses(searching("search"), searching("open_page")), GPT + 0.01),
    "a file search": (responses({"type": "file_search_call", "id": "fs_1"}), GPT + 0.0025),
    "a sandbox": (responses({"type": "code_interpreter_call", "id": "ci_1"}), None),
    "a drawing": (responses({"type": "image_generation_call", "id": "ig_1"}), None),
    "a routed name": (chat("openai/gpt-5"), GPT),
    "a router's own spelling": (chat("anthropic/claude-sonnet-4.5"), CLAUDE),
    "a router's bill": (chat("some/model", cost=0.5, cost_details={}), 0.5),
    "Gemini's thinking": (gemini(totalTokenCount=2100), FLASH + 0.0025),
    "a grounded prompt": (gemini(queries="ab"), FLASH + 0.035),
    "Gemini 3's searches": (gemini("gemini-3-flash-preview", "ab"), 0.0008 + 0.028),
    "reserved capacity": (gemini(trafficType="PROVISIONED_THROUGHPUT"), None),
}


@pytest.mark.parametrize("case", COSTS)
def test_a_cost_is_right_or_unknown(session, case):
    reply, cost = COSTS[case]
    spent = spent_on(session, reply)
    assert spent.cost == (cost and pytest.approx(cost))
    assert spent.unknown_calls == (cost is None)


def test_the_reply_says_how_long_its_writes_last_whatever_was_asked(session):
    session.append({"role": "user", "content": "Hello?"})
    session.context("anthropic", model="claude-sonnet-4-5", policy=tk.Policy(cache="long"))
    session.append(claude(**written(0, 1000)))
    assert session.usage().cost == pytest.approx(CLAUDE + 0.00375)


def test_converse_tells_the_lifetime_too(session):
    session.append({"role": "user", "content": "Hello?"})
    session.context("converse", model="us.anthropic.claude-sonnet-4-5-20250929-v1:0")
    usage = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 1000}
    usage |= {"cacheWriteInputTokens": 1000, "cacheDetails": [{"ttl": "1h", "inputTokens": 1000}]}
    message = {"role": "assistant", "content": [{"text": "Hi."}]}
    session.append({"output": {"message": message}, "stopReason": "end_turn", "usage": usage})
    assert session.usage().cost == pytest.approx(0.0066)


def test_given_prices_must_cover_the_extras(session):
    reply, name = claude(server_tool_use={"web_search_requests": 2}), "claude-sonnet-4-5"
    assert spent_on(session, reply, prices={name: tk.Prices(0, 0)}).cost is None
    assert session.usage(prices={name: tk.Prices(0, 0, extras={"web_searches": 3})}).cost == 6


def test_a_total_says_what_is_known(session):
    spent_on(session, chat())
    spent = spent_on(session, chat() | {"usage": None})
    assert (spent.cost, spent.unknown_calls, spent.usage.unreported) == (None, 1, 1)
    assert spent.known_cost == pytest.approx(GPT)


def test_a_replacing_reply_is_counted_and_an_edit_is_not(session):
    spent_on(session, claude())
    seq = session.head
    session.replace(seq, claude(text="Edited."))
    assert session.usage().cost == pytest.approx(CLAUDE)
    session.replace(seq, claude("msg_2"))
    session.replace(seq, claude("msg_2", "Edited again."))
    session.replace(seq, {"role": "assistant", "content": "By hand."})
    assert session.usage().cost == pytest.approx(2 * CLAUDE)


@pytest.mark.parametrize(
    "name",
    [
        *("deepseek-r1:8b", "openai-chat:deepseek-r1:latest", "deepseek-r1", "gpt-oss:20b"),
        *("ollama/deepseek-r1", "deepseek-r1-distill-qwen-7b", "meta-llama/Llama-3.1-8B-Instruct"),
    ],
)
def test_a_local_model_has_no_hosted_price_or_window(session, name):
    assert spent_on(session, chat(name)).cost is None
    assert window_of(tk.ModelProfile(name)) is None


def test_a_call_has_the_price_of_its_own_time():
    pricer, usage = Pricer(), tk.Usage(1000, 0)
    night, day = (datetime(2025, 6, 1, hour, tzinfo=UTC) for hour in (20, 8))
    assert pricer.cost("deepseek-reasoner", usage, night) < pricer.cost(
        "deepseek-reasoner", usage, day
    )


def test_usage_stored_with_four_counts_still_reads():
    usage = {"input": 5, "output": 2, "cache_read": 1, "cache_write": 0}
    stored = msgspec.msgpack.encode({"purpose": "summary", "model": "m", "usage": usage, "at": 1})
    assert read_struct(stored, _SideCall).usage == tk.Usage(5, 2, 1)

"""One question and one answer, with nothing kept afterwards.

pip install '.[anthropic]'    # in the clone
ANTHROPIC_API_KEY=... python examples/one_shot_query.py
"""

import anthropic

import threadkeep as tk

MODEL = "claude-opus-5"

with tk.open(":memory:") as store:
    session = store.session("query")
    session.append({"role": "user", "content": "What is the capital of Korea?"})
    context = session.context("anthropic", system="Answer in one sentence.", model=MODEL)
    response = anthropic.Anthropic().messages.create(model=MODEL, max_tokens=200, **context.request)
    session.append(response)
    print(session.entries()[-1].text)
    print(context.explain())

"""A chatbot that sends only its last few messages, and keeps all of them in chatbot.db.

    pip install '.[openai]'    # in the clone
    OPENAI_API_KEY=... python examples/sliding_window_chatbot.py

Run it again and the conversation goes on. A window moves the prefix on every turn, so it gains
little from the prompt cache: long_analysis.py shows the default policy, which does.
"""

import openai

import threadkeep as tk

MODEL = "gpt-5.6"
QUESTIONS = [
    "I am going to Busan for three days.",
    "Where should I stay?",
    "What should I eat there?",
    "How do I get to the beach?",
    "What if it rains?",
]

client = openai.OpenAI()
with tk.open("chatbot.db") as store:
    session = store.session("trip")
    for question in QUESTIONS:
        session.append({"role": "user", "content": question})
        context = session.context(
            "openai-chat", system="You are a travel guide.", model=MODEL, policy=tk.Policy(window=5)
        )
        response = client.chat.completions.create(model=MODEL, **context.request)
        session.append(response)
        print(f"> {question}\n{response.choices[0].message.content}")
    sent = len(context.request["messages"]) - 1  # without the system prompt
    print(
        f"The last request held {sent} messages, and the session holds {len(session.messages())}."
    )

"""An assistant that summarises old turns, and remembers its user in the next conversation.

pip install '.[anthropic]'    # in the clone
ANTHROPIC_API_KEY=... python examples/personal_assistant.py
"""

import threadkeep as tk

MONDAY = [
    "I have a severe peanut allergy.",
    "My sister Jiwoo visits on Friday.",
    "Suggest something for us to do that afternoon.",
    "And somewhere to walk afterwards?",
]

assistant = tk.Agent(
    "anthropic:claude-opus-5",
    system="You are a personal assistant. Be brief.",
    tools=tk.memory_tools(),
    policy=tk.Policy(budget=8_000),
)

# The store's own model writes summaries and learns memories, off the reply path.
with tk.open("assistant.db", model="anthropic:claude-haiku-4-5") as store:
    memory, monday = store.memory("mina"), store.session("monday", user="mina")
    memory.remember("Lives in Busan.", topic="home city")
    for said in MONDAY:
        print(f"> {said}\n{assistant.run(monday, said).text}")

    # Both happen by themselves: a summary at the budget, and learning once the session is idle.
    print(f"Summary:\n{monday.fold().text}")
    memory.learn("monday")
    print("Memories:", *(item.text for item in memory.list()), sep="\n- ")

    friday = store.session("friday", user="mina")
    print(assistant.run(friday, "Book dinner, and mind my allergy.").text)
    print(f"Recall added {friday.context(preview=True).explain().parts['recall']} tokens.")

import base64
import json

import threadkeep as tk
from tests.fuzz.kit import garbled, mutated, rounds
from tests.fuzz.world import fill


def test_a_changed_packet_works_or_raises_our_error(store, findings):
    session = fill(store)
    del session.state["large"]
    text = session.handover().to_json()
    value = json.loads(text)
    packed = base64.b64decode(value["packed_state"]["cart"])
    for number, rng in enumerate(rounds(200)):
        if (chance := rng.random()) < 0.15:
            bad = garbled(text.encode(), rng)
        elif chance < 0.35:
            state = {"cart": base64.b64encode(garbled(packed, rng)).decode()}
            bad = json.dumps({**value, "packed_state": state})
        else:
            bad = json.dumps(mutated(value, rng))
        with findings.watching(number):
            packet = tk.Packet.from_json(bad)
            packet.to_markdown()
            store.verify(packet)
            successor = store.resume(packet, f"next-{number}", force=True)
            successor.handover().to_json()
    findings.require_none()

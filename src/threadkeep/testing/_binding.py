"""Signatures that bind thinking to the prompt it was made for.

A signature holds all that is needed to check it, so it outlives the server that issued it.
"""

import base64
import binascii
from dataclasses import dataclass, field

from threadkeep._rules import claude

from ._prompt import Segment, digest

_TAG = "loopback"


@dataclass
class Binding:
    """The thinking in a prompt that does not belong there, and how to sign what comes next."""

    model: str
    edited: list[Segment] = field(default_factory=list)
    mismatched: list[Segment] = field(default_factory=list)
    other_model: list[Segment] = field(default_factory=list)
    _head: str = ""
    _history: str = ""
    _previous: str = ""

    @classmethod
    def of(cls, model: str, prompt: list[Segment]) -> "Binding":
        binding = cls(digest(claude.release(model) or model))
        tools = sorted(segment.digest for segment in prompt if segment.role == "tools")
        binding._head = digest(tools, [s.digest for s in prompt if s.role == "prompt"])
        for segment in prompt:
            if segment.kind == "thinking":
                binding._check(segment)
            elif segment.compacts:
                # The block stands for what it summarised, so a kept tail's thinking stays valid.
                sealed = _unseal(_proof(segment), 1)
                binding._history = sealed[0] if sealed else segment.digest
            elif segment.in_messages and segment.kind != "compaction":
                binding._history = digest(binding._history, segment.digest)
        return binding

    def sign(self, thinking: str) -> str:
        return _seal(self.model, self._prefix, self._previous, digest(thinking))

    def sign_compaction(self) -> str:
        return _seal(self._history)

    @property
    def _prefix(self) -> str:
        return digest(self._head, self._history)

    def _check(self, segment: Segment) -> None:
        proof = _proof(segment)
        sealed = _unseal(proof, 4)
        if sealed is None:
            # A recorded history or a raw reply: only the real provider could check it.
            return
        model, prefix, previous, text = sealed
        if text != digest(_text(segment)):
            self.edited.append(segment)
        elif model != self.model:
            self.other_model.append(segment)
        # The first block kept may follow any other, since thinking can be removed from the front.
        elif prefix != self._prefix or self._previous not in ("", previous):
            self.mismatched.append(segment)
        else:
            self._previous = digest(proof)


def _proof(segment: Segment) -> str:
    block = segment.block.get("reasoningContent", {}).get("reasoningText", segment.block)
    return str(block.get("signature") or block.get("encrypted_content") or "")


def _text(segment: Segment) -> object:
    block = segment.block
    if "summary" in block:
        return "".join(part.get("text", "") for part in block["summary"])
    if "reasoningContent" in block:
        return block["reasoningContent"]["reasoningText"].get("text")
    return block.get("thinking")


def _seal(*fields: str) -> str:
    return base64.b64encode(":".join((_TAG, *fields)).encode()).decode()


def _unseal(proof: str, count: int) -> list[str] | None:
    try:
        tag, *fields = base64.b64decode(proof.encode()).decode("latin-1").split(":")
    except binascii.Error:
        return None
    return fields if tag == _TAG and len(fields) == count else None

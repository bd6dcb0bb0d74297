"""What differs between the models behind OpenAI's two APIs."""

import re

from threadkeep._providers.profile import when

_GPT = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
_LARGE_WINDOW = re.compile(
    r"gpt-(?!5\.3)[5-9](?:\.\d)?(?:-(?:mini|nano|pro|sol|terra|luna|astra))?(?:-[\d-]{10})?$"
)


def _gpt_version(name: str) -> tuple[int, int]:
    """The version in a GPT model's name, or zeros for any other model."""
    found = _GPT.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


OPENAI_PROFILE = (
    when(_LARGE_WINDOW.search, large_window=True),
    when(lambda name: _gpt_version(name) < (5, 6), cache_markers=False),
)

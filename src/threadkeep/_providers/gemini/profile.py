"""What differs between Gemini's models."""

import re

from threadkeep._providers.profile import when

_before_3 = re.compile(r"gemini-[12]\b|gemma").search
# The price table lacks the windows of some, such as the Pro models.
_has_large_window = re.compile(
    r"gemini-(?!1\.0)(?!.*(image|tts|live|audio|embed|comput|robot))"
).search

GEMINI_PROFILE = (
    # Gemini caches a repeated prefix by itself. An alias is taken to name a current model.
    when(lambda _: True, cache_markers=False, signs_calls=True, nests_result_media=True),
    when(lambda _: True, most_images=3000, media_bytes=18_000_000),
    when(_has_large_window, large_window=True),
    when(_before_3, signs_calls=False, nests_result_media=False),
    when(re.compile(r"gemini-(1|2\.0)\b|gemma").search, max_output=8_192),
)

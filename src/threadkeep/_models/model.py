"""A model: its name, its limits, and the client that reaches it."""

from dataclasses import replace
from typing import Any, cast

from threadkeep._errors import InputError
from threadkeep._models.profile import ModelProfile, to_profile
from threadkeep._plain import Json, require_count, require_text
from threadkeep._providers.base import Provider
from threadkeep._providers.connection import Connection
from threadkeep._providers.errors import CallErrors
from threadkeep._providers.profile import facts_of
from threadkeep._providers.registry import PROVIDERS, FormatName

_DEFAULT_OUTPUT = 16_000
_ROOM_AFTER_THINKING = 4_096
_LIMIT_REMEDY = "Pass max_output= instead."
_CONTEXT_REMEDY = "It comes from the session: give it to the agent or to context()."
_RESERVED = {
    **dict.fromkeys(("max_tokens", "max_output_tokens", "max_completion_tokens"), _LIMIT_REMEDY),
    **dict.fromkeys(("messages", "input", "system", "instructions", "tools"), _CONTEXT_REMEDY),
    **dict.fromkeys(("model", "modelId"), "It is the part of the name after the prefix."),
    **dict.fromkeys(
        ("api_key", "base_url", "max_retries"),
        "Set the SDK's environment variable, or pass an SDK client as client=.",
    ),
    **dict.fromkeys(
        ("previous_response_id", "conversation", "thread"),
        "The session holds the conversation, and every request carries it.",
    ),
    "background": "A call waits for its reply.",
    "stream": "Use the agent's stream() instead.",
}


class Model:
    """A provider's model, such as `Model("anthropic:claude-opus-5", thinking={...})`.

    The prefix is `anthropic:`, `bedrock:`, `converse:`, `google:`, `openai:` or `openai-chat:`.
    Keys and base URLs come from the SDK's environment variables, or from `client` and
    `async_client`. A missing SDK raises MissingExtraError here, though it is imported only at the
    first call. `options` are keyword arguments of the SDK's call, sent every time.

    `max_output` limits a reply, thinking included. It defaults to 16,000 tokens, and to no more
    than a quarter of `window`. `window` is None unless it is given. A model may be shared between
    threads and event loops.

    `profile` says which model an alias or an ARN stands for: its usual name, or a `ModelProfile`.
    Requests are shaped and priced by it, and still sent to `name`.

    With only `client`, async calls run on a thread. With only `async_client`, blocking calls raise
    InputError. Options that keep the conversation at the provider, such as `previous_response_id`,
    are refused. Gemini's options are the fields of its `config`, and its async client is
    `client.aio`. It takes no system prompt or tools beside `cached_content`.
    """

    name: str
    id: str
    """The name without its prefix, as the provider and `Session.context` take it."""
    format: FormatName
    window: int | None
    max_output: int
    profile: ModelProfile

    def __init__(
        self,
        name: str,
        *,
        client: Any = None,
        async_client: Any = None,
        max_output: int | None = None,
        window: int | None = None,
        profile: str | ModelProfile | None = None,
        **options: Any,
    ) -> None:
        self.name = require_text(name, "A model's name", limit=2048)
        prefix, _, self.id = name.partition(":")
        if prefix not in PROVIDERS or not self.id.strip():
            prefixes = ", ".join(f"{known}:" for known in sorted(PROVIDERS))
            raise InputError(
                f"{name!r:.80} does not name a provider and a model. Start with one of "
                f"{prefixes} as in 'anthropic:claude-opus-5'."
            )
        self._provider = PROVIDERS[prefix]
        self._provider.check_options(options)
        for option in options.keys() & _RESERVED.keys():
            raise InputError(f"{option}= is not an option of a Model. {_RESERVED[option]}")
        self.format = cast(FormatName, self._provider.format.name)
        self._options: Json = options
        self._errors = CallErrors(name, self._provider)
        self._thinking_budget = self._provider.thinking_budget(options)
        if not isinstance(profile, str | ModelProfile | None):
            raise InputError("profile must be a model's name or a threadkeep.ModelProfile.")
        known = to_profile(profile) or ModelProfile(self.id)
        self.window = known.window if window is None else require_count(window, "window", least=1)
        self.profile = replace(known, window=self.window)
        self.max_output = self._output_limit(max_output)
        self._connection = self._connect(client, async_client)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _connect(self, client: Any, async_client: Any) -> Connection:
        return self._provider.connect(self._errors, client, async_client)

    def _output_limit(self, given: int | None) -> int:
        if given is None:
            facts = facts_of(self._provider.format.profile, self.profile.name)
            limit = facts.get("max_output", _DEFAULT_OUTPUT)
            if self.window:
                limit = max(min(limit, self.window // 4), 1)
            if self._thinking_budget:
                limit = max(limit, self._thinking_budget + _ROOM_AFTER_THINKING)
        elif (limit := require_count(given, "max_output", least=1)) <= self._thinking_budget:
            raise InputError(
                f"max_output={limit} leaves nothing after {self._thinking_budget} tokens of "
                "thinking. Raise it, or lower budget_tokens."
            )
        if self.window and limit >= self.window:
            raise InputError(
                f"An output limit of {limit} leaves no room for a prompt in a window of "
                f"{self.window}. Lower max_output."
            )
        return limit


def to_model(model: str | Model) -> Model:
    if isinstance(model, Model):
        return model
    if not isinstance(model, str):
        raise InputError(
            "model must be a name such as 'anthropic:claude-opus-5' or a threadkeep.Model, not "
            f"{type(model).__name__}. An SDK client goes in Model(name, client=...)."
        )
    return Model(model)


def provider_of(model: Model) -> Provider:
    return model._provider

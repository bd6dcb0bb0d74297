"""A request and a model's options, as the keyword arguments of each SDK call."""

from threadkeep._errors import InputError
from threadkeep._models.model import Model
from threadkeep._plain import Json, require_count
from threadkeep._providers.fields import listed, merged, without


def output_limit(model: Model, max_output: int | None) -> int:
    if max_output is None:
        return model.max_output
    limit = require_count(max_output, "max_output", least=1)
    # Claude refuses a limit within its thinking budget, so such a limit is for the answer alone.
    return limit if limit > model._thinking_budget else limit + model._thinking_budget


def to_generate(model: Model, request: Json, limit: int, schema: Json | None = None) -> Json:
    provider = model._provider
    sent = merged(_common(model, request), provider.output_limit(limit))
    sent = merged(provider.generate_defaults, sent)
    return sent if schema is None else merged(sent, provider.structured_output(schema))


def to_stream(model: Model, request: Json, limit: int) -> Json:
    return merged(model._provider.stream_defaults, to_generate(model, request, limit))


def to_count(model: Model, request: Json) -> Json:
    provider = model._provider
    return provider.to_count(model.id, _only(_common(model, request), provider.count_arguments))


def to_compact(model: Model, request: Json) -> Json:
    return _only(_common(model, request), model._provider.compact_arguments)


def _common(model: Model, request: Json) -> Json:
    key = model._provider.format.messages_key
    if not isinstance(request, dict) or not isinstance(request.get(key), list):
        raise InputError(
            f"A request to {model.name} needs a list under {key!r}. Build it with "
            f"session.context({model.format!r})."
        )
    sent = without(merged(model._options, request), "betas")
    betas = [*listed(model._options.get("betas")), *listed(request.get("betas"))]
    return model._provider.arguments(model.id, sent, betas)


def _only(sent: Json, keys: tuple[str, ...]) -> Json:
    return {key: value for key, value in sent.items() if key in keys}

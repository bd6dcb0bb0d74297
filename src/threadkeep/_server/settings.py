"""What the operator chooses for a server."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Final

from threadkeep import InputError, Model, Policy
from threadkeep._plain import require_count

MAX_HEAD_BYTES: Final = 2 * 2**20
"""The request line and the headers. The longest id fits, percent-encoded."""
BODY_SECONDS: Final = 60
BURST_SECONDS: Final = 5
RUNS_A_USER: Final = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    token: str | None = field(default=None, repr=False)
    """The service token. Without one, the token whose hash is in the store applies."""
    oidc_issuer: str | None = None
    oidc_audience: str | None = None
    shared_scopes: Collection[str] = ()
    """The shared scopes that a user's token may read."""
    self_approve: Collection[str] = ()
    """The tools, or a graph's nodes, whose waits a user's own token may end. "*" is all."""
    user_edits: bool = False
    """Whether a user's token may write more than the user's own words."""
    allow: Collection[type] = ()
    """The application's own types that a hosted graph's state may hold."""
    foundry_models: Mapping[str, str | Model] = field(default_factory=dict)
    """The model for each `chat_model` that a Foundry memory store may name."""
    upstreams: Mapping[str, str] = field(default_factory=dict)
    """The gateway's URL for each name. With none, there is no gateway."""
    policy: Policy = field(default_factory=Policy)
    """How the gateway builds requests."""
    record_only: bool = False
    """Whether the gateway sends a client's request untouched."""
    trusts_loopback: bool = False
    """Whether the gateway needs no token. Only for a server that listens on loopback."""
    store_shown: str = "STORE"
    """The store's path or URL in the commands that the inspector suggests. Never a password."""
    max_body: int = 16 * 2**20
    rate: int = 100
    """Requests a second for each user's tokens together. 0 sets no limit."""
    max_runs: int = 200
    grace: float = 20
    """Seconds that requests, and then runs, get to finish at a shutdown."""
    run_ttl: float = 10
    """Seconds without a sign of life, after which a run counts as interrupted."""

    def __post_init__(self) -> None:
        token = self.token
        if token is not None and not (token and all("!" <= letter <= "~" for letter in token)):
            raise InputError(
                "THREADKEEP_TOKEN must be printable ASCII with no spaces, and not empty. "
                "Unset it to have a token made."
            )
        if bool(self.oidc_issuer) != bool(self.oidc_audience):
            raise InputError("OIDC needs both --oidc-issuer and --oidc-audience.")
        if not isinstance(self.policy, Policy) or self.policy.provider:
            raise InputError(
                "--policy must name a threadkeep.Policy without provider=. A client asks for the "
                "provider's own reductions itself."
            )
        for name in ("max_body", "max_runs"):
            require_count(getattr(self, name), name, least=1)
        require_count(self.rate, "rate")

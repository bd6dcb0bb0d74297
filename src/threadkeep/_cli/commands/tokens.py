"""`threadkeep token …`: the server's tokens."""

from typing import Annotated

import typer

from threadkeep._cli.loading import open_existing
from threadkeep._cli.options import DEFAULT_STORE, AsJson, StoreUrl, read_duration
from threadkeep._cli.output import print_result

commands = typer.Typer()
token = typer.Typer(help="Issue, list and revoke the server's tokens.", no_args_is_help=True)
commands.add_typer(token, name="token")


@token.command()
def issue(
    user: Annotated[str, typer.Argument(help="The one user that it acts for.")],
    label: Annotated[str | None, typer.Option(help="What it is for.")] = None,
    ttl: Annotated[str | None, typer.Option(help="How long it lasts, such as 30d.")] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Print a new token for one user. The store keeps only its hash."""
    lifetime = None if ttl is None else read_duration(ttl, "--ttl")
    with open_existing(store, set_up=True) as opened:
        issued = opened.issue_token(user, label=label, ttl=lifetime)
    print_result(issued, [issued.token], as_json)


@token.command("list")
def list_tokens(
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List the users' tokens."""
    with open_existing(store) as opened:
        listed = opened.tokens(user)
    lines = []
    for info in listed:
        until = f"until {info.expires:%Y-%m-%d %H:%M} UTC" if info.expires else "no expiry"
        lines.append(f"{info.id}  {info.user}  {until}  {info.label or ''}")
    print_result(listed, lines or ["No tokens."], as_json)


@token.command()
def revoke(
    id: Annotated[str, typer.Argument(help="The id that `token list` shows.")],
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Revoke a user's token, at once in every server."""
    with open_existing(store) as opened:
        revoked = opened.revoke_token(id)
    print_result(revoked, [f"Revoked {revoked.id}."], as_json)


@token.command()
def reset(store: StoreUrl = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """Replace the service token that the first start made, and print the new one."""
    with open_existing(store) as opened:
        made = opened.issue_service_token(replace=True)
    print_result({"token": made}, [str(made)], as_json)

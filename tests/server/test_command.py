import json
import socket

from typer.testing import CliRunner

from tests.server.kit import ok, refusal
from threadkeep._cli import app


def command(*words):
    result = CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_the_first_start_makes_a_token_and_commands_manage_the_rest(spawn, tmp_path):
    path = str(tmp_path / "new.db")
    first = spawn(path, token=None)
    made = first.announced["token"]
    assert first.url.startswith("http://127.0.0.1:") and ok(first.client(made).get("/v1/me"))
    first.process.terminate()
    assert first.process.wait(60) == 0
    assert not any(made.encode() in file.read_bytes() for file in tmp_path.iterdir())

    second = spawn(path, token=None)
    assert second.announced["token"] is None and ok(second.client(made).get("/v1/me"))
    new = command("token", "reset", "--store", path)["token"]
    assert refusal(second.client(made).get("/v1/me"))[0] == 401
    assert ok(second.client(new).get("/v1/me"))["is_service"]

    issued = command("token", "issue", "미나", "--ttl", "30d", "--store", path)
    mina = second.client(issued.pop("token"))
    assert ok(mina.get("/v1/me"))["user"] == "미나"
    assert command("token", "list", "--store", path) == {"items": [issued]}
    command("token", "revoke", issued["id"], "--store", path)
    assert refusal(mina.get("/v1/me"))[0] == 401
    assert "GET /v1/me 200" in second.log.read_text()


def test_a_taken_port_is_a_clear_error_and_spends_no_token(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = ["serve", "--store", str(tmp_path / "a.db"), "--port", str(taken.getsockname()[1])]
        result = CliRunner().invoke(app, words)
    assert "Choose another" in str(result.exception) and "tks_" not in result.output

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

import threadkeep as tk
from tests.server.kit import ok, refusal
from threadkeep._server.auth import oidc

RSA = rsa.generate_private_key(65537, 2048)
CURVE = ec.generate_private_key(ec.SECP256R1())


class Issuer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Publisher)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.keys = [jwt.algorithms.RSAAlgorithm.to_jwk(RSA.public_key(), True) | {"kid": "one"}]
        self.requests, self.fetches, self.down = 0, 0, False

    def token(self, key=RSA, algorithm="RS256", kid="one", **claims):
        claims = {"iss": self.url, "aud": "api", "sub": "mina", "exp": time.time() + 600} | claims
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, key, algorithm, {"kid": kid})


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        issuer.requests += 1
        issuer.fetches += self.path == "/keys"
        discovery = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
        self.send_response(500 if issuer.down else 200)
        self.end_headers()
        document = {"keys": issuer.keys} if self.path == "/keys" else discovery
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def issuer():
    with Issuer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def me(start, issuer):
    client = start(oidc_issuer=issuer.url, oidc_audience="api").client()
    return lambda token, **more: client.get(
        "/v1/me", headers={"Authorization": f"Bearer {token}", **more}
    )


def test_the_user_is_the_subject_or_entras_tenant_and_object(me, issuer):
    assert ok(me(issuer.token())) == {"user": "mina", "is_service": False}
    assert ok(me(issuer.token(tid="t1", oid="o1")))["user"] == "t1_o1"
    assert refusal(me(issuer.token(), **{"x-memory-user-id": "jun"})) == (403, "forbidden")


def test_a_token_that_does_not_verify_is_refused(me, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "_REFETCH_SECONDS", 3600)
    faults = [
        *({"aud": "other"}, {"iss": f"{issuer.url}/other"}, {"exp": time.time() - 600}),
        *({"nbf": time.time() + 600}, {"sub": ""}, {"sub": 7}, {"kid": "unknown"}),
        *({claim: None} for claim in ("exp", "aud", "iss", "sub")),
        {"key": None, "algorithm": "none"},
        {"key": json.dumps(issuer.keys).strip("[{"), "algorithm": "HS512"},
        {"key": CURVE, "algorithm": "ES256"},
        {"key": rsa.generate_private_key(65537, 2048)},
    ]
    for token in [*(issuer.token(**fault) for fault in faults), "a.b.c", "...", "e30.e30."]:
        assert refusal(me(token)) == (401, "unauthorized")
    assert issuer.fetches == 1


def test_keys_rotate_and_outlast_an_outage(me, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "_REFETCH_SECONDS", -1)
    issuer.down = True
    assert refusal(me(issuer.token())) == (503, "unavailable")
    issuer.down = False
    ok(me(issuer.token()))
    issuer.keys = [jwt.algorithms.ECAlgorithm.to_jwk(CURVE.public_key(), True) | {"kid": "two"}]
    rotated = issuer.token(CURVE, "ES256", "two")
    ok(me(rotated))
    assert refusal(me(issuer.token()))[0] == 401
    monkeypatch.setattr(oidc, "_KEYS_SECONDS", -1)
    issuer.down = True
    ok(me(rotated))


def test_an_issuer_that_is_down_is_not_asked_for_every_token(me, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "_REFETCH_SECONDS", 3600)
    issuer.down = True
    assert {me(issuer.token(kid=str(number))).status_code for number in range(5)} == {503}
    assert issuer.requests == 1


def test_half_a_configuration_is_refused(start):
    with pytest.raises(tk.InputError, match="both"):
        start(oidc_issuer="http://127.0.0.1:1")
    with pytest.raises(tk.InputError, match="https"):
        start(oidc_issuer="ftp://127.0.0.1:1", oidc_audience="api")


def test_a_discovery_document_of_another_issuer_is_not_trusted(issuer, caplog):
    verifier = oidc.Issuer(f"{issuer.url}/tenant", "api")
    with pytest.raises(oidc.HttpError):
        verifier.user_of(issuer.token(iss=f"{issuer.url}/tenant"))
    assert issuer.fetches == 0
    assert "names the issuer" in caplog.text


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ({"aud": "other"}, "audience is not api"),
        ({"iss": "other"}, "issuer is not"),
        ({"exp": 1}, "expired"),
        ({"exp": None}, "no exp claim"),
        ({"sub": None}, "no subject"),
        ({"kid": "other"}, "no signing key"),
        ({"key": CURVE, "algorithm": "ES256"}, "does not verify"),
    ],
)
def test_the_log_says_why_a_token_was_refused_and_quotes_none_of_it(issuer, caplog, fault, why):
    caplog.set_level("INFO", "threadkeep.server")
    token = issuer.token(**fault)
    assert oidc.Issuer(issuer.url, "api").user_of(token) is None
    assert why in caplog.text
    assert not any(piece in caplog.text for piece in [*token.split("."), "other"])

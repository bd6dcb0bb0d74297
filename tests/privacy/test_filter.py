"""Secrets are joined from pieces so that scanners do not flag this file."""

import dataclasses
import re
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from threadkeep._errors import InputError
from threadkeep._privacy.filter import Filter, mask_credentials

BODY = "a1B2c3D4" + "e5F6g7H8"
CARD = "4111 1111 " + "1111 1111"
PEM = "-----BEGIN RSA PRIV" + f"ATE KEY-----\n{BODY * 4}\n{BODY}"
KEYS = [
    "sk-" + "test-abc123",
    "sk-" + "ant-api03-" + BODY * 4,
    "sk_" + "live_" + BODY,
    "AK" + "IA" + BODY.upper(),
    "gh" + "p_" + BODY * 2,
    "AI" + "za" + BODY * 2,
    "xo" + "xb-1234-" + BODY,
    "hf" + "_" + BODY * 2,
    "AB" + "SK" + BODY * 2 + "+/" + BODY + "=",
    "acme_" + "live_" + BODY,
]
CREDENTIALS = [
    *[("Use {} and keep the aisle.", key, "key") for key in KEYS],
    *[("이거{}로 해 줘", key, "key") for key in KEYS],
    ("my key is {} and I prefer window seats", BODY, "key"),
    ("My API key is {}.", "abc-123-xyz", "key"),
    ("GET /v1?api_key={}&page=2", "abcdefgh", "key"),
    ('{{"apiKey": "{}", "seat": "4A"}}', BODY, "key"),
    ('{{\\"client_secret\\": \\"{}\\"}}', BODY, "key"),
    ("AWS_SECRET_ACCESS_KEY={}", BODY + "/+" + BODY, "key"),
    ("API 키는 {}입니다", BODY, "key"),
    ("토큰은 {}이고 창가가 좋아요", BODY, "token"),
    ("access_token={} ok", BODY * 40, "token"),
    ("Authorization: {}\nHost: x", "Basic " + BODY, "token"),
    ("send Bearer {} along", BODY, "token"),
    ("Cookie: {}\nHost: x", f"sid={BODY}; a=b", "token"),
    ("got {} back", "ey" + f"J{BODY}.eyJ{BODY}.{BODY}", "token"),
    ("here {} thanks", PEM + "\n-----END RSA PRIV" + "ATE KEY-----", "private key"),
    ("cut {} thanks", PEM, "private key"),
    ("postgres://app:{}@db.example.com/x", "p@ss" + "w0rd", "password"),
    ("my password is {}, and I like tea", "hunter2", "password"),
    ("my password is {} and I like tea", "swordfish", "password"),
    ("The password for my work laptop is {}.", "Tr0ub4dor&3", "password"),
    ("my passphrase is {}.", "correct horse battery staple", "password"),
    ("I changed my password to {} today", "hunter2", "password"),
    ("{} is my password", "hunter2", "password"),
    ('{{"password": "{}"}}', "two words", "password"),
    ("DB_PASS={}", "letmein", "password"),
    ("my PIN is {}.", "4821", "password"),
    ("비밀번호는 {}이에요", "hunter2!", "password"),
    ("비밀번호는 {}입니다", "푸른하늘", "password"),
    ("비번 {}", "1234", "password"),
    ("비밀번호를 {}로 바꿨어요", "qwer1234", "password"),
    ("card {} 12/27", CARD, "card"),
    ("in 2024 {}.", CARD, "card"),
    ("카드는{}입니다", CARD.replace(" ", "-"), "card"),
    ("amex {}", "3782 822463 " + "10005", "card"),
    ("주민번호는 {}이에요", "900101-" + "1234567", "national id"),
    ("저는 {}요", "210304" + "3999999", "national id"),
    ("it is {}.", "123-45-" + "6789", "national id"),
    ("my SSN is {}", "12345" + "6789", "national id"),
]
DETAILS = [
    ("제 번호는 {}이에요", "010-1234-5678", "phone"),
    ("{}로 연락 주세요", "01012345678", "phone"),
    ("사무실 {}", "02-123-4567", "phone"),
    ("I am on {}.", "(415) 555-0132", "phone"),
    ("I am on {}.", "+44 20 7946 0958", "phone"),
    ("call me at {}", "4155550132", "phone"),
    ("메일은{}입니다", "min.su+a@example.co.kr", "email"),
    ("write to '{}'.", "o'neil@example.com", "email"),
    ("여권번호는 {}이에요", "M123A4567", "passport"),
    ("My passport number is {}.", "548120397", "passport"),
    ("pay {} now", "GB82 WEST 1234 5698 7654 32", "bank account"),
    ("pay {} now", "DE89370400440532013000", "bank account"),
    ("국민은행 {}로 보내 줘", "123456-04-123456", "bank account"),
    ("계좌번호는 {}입니다", "110123456789", "bank account"),
]
ORDINARY = [
    "Booking ZFA04Y, flight KE1234 on 2024-05-15 14:30 for $1,234.56 or 1250000원",
    "order 112-1234567-1234567, order number 4111" + "111111111111, 주문번호 2401011234567",
    "550e8400-e29b-41d4-a716-446655440000 at 9fceb02d0ae598e95dc970b74767f19372d61af8",
    '{"key": "credit_card_4421486", "max_tokens": 4096, "next_page_token": "a1b2c3d4e5f6"}',
    "I forgot my password. The key is practice. My password is too short.",
    "The password was changed yesterday, and the token is expired. The secret is patience.",
    "My passport is expired. The API key is invalid. Password: required",
    "비밀번호를 잊어버렸어요. 비밀번호는 8자리예요. 비밀번호 5회 오류. "
    "비밀번호는 뭐예요? 키는 180cm",
    "계좌에 10000000원 있어요. 은행은 2024-05-15에 가요.",
    'api_key=os.environ["KEY"], password=${PASSWORD}, api_key="<your key>"',
    "git@example.com:a/b.git logo@2x.png https://example.com:8080/a?b=1 192.168.100.200",
    "task-1234567890abc, sk-learn, 1715783400000, pi is 3.4111" + "111111111111, +37.5665123",
]


@pytest.mark.parametrize(("sentence", "value", "kind"), CREDENTIALS + DETAILS)
def test_only_the_value_goes(sentence, value, kind):
    assert Filter().mask(sentence.format(value)) == sentence.format(f"[removed: {kind}]")


@pytest.mark.parametrize(("sentence", "value", "kind"), CREDENTIALS + DETAILS)
def test_disguises_hide_nothing_and_the_rest_keeps_its_form(sentence, value, kind):
    sentence = "İ " + unicodedata.normalize("NFD", sentence)
    wide = "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in value)
    for form in (wide, "\u200b".join(value), unicodedata.normalize("NFD", value)):
        assert Filter().mask(sentence.format(form)) == sentence.format(f"[removed: {kind}]")


@pytest.mark.parametrize(("sentence", "value", "kind"), CREDENTIALS)
def test_credentials_cannot_be_allowed(sentence, value, kind):
    assert mask_credentials(sentence.format(value)) == sentence.format(f"[removed: {kind}]")


@pytest.mark.parametrize(("sentence", "value", "kind"), DETAILS)
def test_details_can_be_allowed(sentence, value, kind):
    text = sentence.format(value)
    assert Filter(allow=[kind.replace(" ", "_")]).mask(text) == mask_credentials(text) == text


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert Filter().mask(text) == text


PIECES = [part for s, value, _ in CREDENTIALS + DETAILS for part in (value, *s.split("{}"))]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join))
def test_masking_twice_changes_nothing(text):
    for rules in (Filter(), Filter(patterns=["removed|key", r"\W{3}"])):
        once = rules.mask(text)
        assert rules.mask(once) == once


@pytest.mark.parametrize(
    "command",
    [
        "mysql -u root -P3306 -p{} db",
        "mysqldump -p'{}' db",
        "curl -s -u bob:{} http://x",
        'curl http://x --user "bob:{}"',
        "sshpass -p {} ssh host",
        "redis-cli -h db -a {}; ls",
        "docker login -u bob -p {}",
    ],
)
def test_a_password_among_a_commands_options_goes(command):
    assert mask_credentials(command.format("hunter2pw")) == command.format("[removed: password]")


@pytest.mark.parametrize(
    "command",
    ["mysql -p shop", "mysql -p$PW", "docker run --name mongo -p 80:80 x", "mysql db; mkdir -pv a"],
)
def test_other_options_stay(command):
    assert mask_credentials(command) == command


def test_own_patterns():
    rules = Filter(patterns=[r"EMP-\d{4}", re.compile("falcon", re.IGNORECASE)])
    assert rules.mask("ＥＭＰ-1234는 Falcon") == "[removed: custom]는 [removed: custom]"


def test_the_fingerprint_follows_the_settings_but_not_their_order():
    one, other = Filter(allow=["phone", "email"]), Filter(allow=["email", "phone"])
    assert one._fingerprint == other._fingerprint
    filters = [Filter(), one, Filter(patterns=["a"]), Filter(patterns=[re.compile("a", re.I)])]
    assert len({rules._fingerprint for rules in filters}) == 4
    with pytest.raises(dataclasses.FrozenInstanceError):
        Filter().allow = ("phone",)


@pytest.mark.parametrize(
    "bad",
    [{"allow": v} for v in ("phone", ["password"], None, [[]])]
    + [{"patterns": v} for v in ("a", ["("], ["a*"], [b"a"], [3], {"name": "a"})],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError):
        Filter(**bad)


HOSTILE = [
    *["1", "1 ", "1-", "a", "a@", "a.", "eyJ-", "eyJa.", "sk-", "://a:", "://a:@", "key=", 'key="'],
    *[
        "password ",
        "비밀번호는 ",
        "\u200b",
        "cookie:a=",
        "-----BEGIN PRIV" + "ATE KEY-----",
        "ABSK-",
    ],
]


def test_hostile_input_finishes():
    # In a child, because a runaway regular expression cannot be interrupted. The limit only
    # catches a hang.
    script = (
        "from threadkeep._privacy.filter import Filter\n"
        f"for unit in {HOSTILE!a}: Filter().mask(unit * (40_000 // len(unit)))"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_a_password_sent_alone_is_told_by_its_shape():
    assert Filter().mask(" Plum#6610x\n") == " [removed: password]\n"
    for text in ("ORD-48213a", "#Seoul", "fetchV2Total", "It was Plum#6610x, the paint"):
        assert Filter().mask(text) == text

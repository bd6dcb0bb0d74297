"""Credentials and addresses known by their shape: vendors' keys, PEM blocks, URLs and emails."""

import re
import string
from collections.abc import Iterator
from typing import Final

from threadkeep._privacy.values import is_placeholder
from threadkeep._privacy.view import Finding, View, byte_classes, compiled

# A run of 20 key characters is rare in prose, so these are tried only where there is one.
_KEY_CHARACTERS: Final = byte_classes(k=string.ascii_letters + string.digits + "_-.:")
_RUN: Final = b"k" * 20
_VENDOR_SHAPES: Final = (
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}(?![A-Za-z0-9])",  # AWS
    r"(?:ABSK|bedrock-api-key-)[\w+/=]{12,}",  # Bedrock
    r"(?:AIza|GOCSPX-)[\w-]{20,}|ya29\.[\w.-]{20,}",  # Google
    r"gh[pousr]_[A-Za-z0-9]{16,}|github_pat_\w{20,}",  # GitHub
    r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{16,}(?:\.\w{2}\.\w{9})?",  # GitLab
    r"(?:xox[abeoprs]|xapp)-\d[\w-]{10,}",  # Slack
    r"SG\.[\w-]{16,}\.[\w-]{16,}",  # SendGrid
    r"(?:SK|key-|dapi)[0-9a-f]{32}(?![A-Za-z0-9])",  # Twilio, Mailgun, Databricks
    r"[0-9a-f]{32}-us\d{1,2}\b",  # Mailchimp
    r"\d{8,10}:AA[\w-]{30,}",  # Telegram
    r"[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,}",  # Discord
    r"(?:pypi-Ag|AGE-SECRET-KEY-1|hv[sb]\.|dp\.(?:pt|st)\.|sq0(?:atp|csp)-|PMAK-|ATATT3)[\w=-]{20,}",
    r"(?:hf|npm|gsk|r8|whsec|shp(?:at|ca|pa|ss)|do[opr]_v1|lin_api|ntn|secret|sbp|sb_secret|pcsk"
    r"|lsv2_(?:pt|sk)|glsa|glc|sntry[su]|dckr_pat|figd|(?:test|live)_g?sk)"
    r"_(?=[a-z]{0,99}[A-Z\d])[A-Za-z0-9]{16}[\w-]*",
    r"(?:xai|pplx|nvapi|tvly(?:-dev|-prod)?|fc|csk|xkeysib)-[A-Za-z0-9]{20}[\w-]*",
    r"[a-z]{2,12}[_-](?:live|test|prod|key|secret|token|api|pat)[_-]"
    r"(?=[A-Za-z]{0,99}\d)(?=\d{0,99}[A-Za-z])[A-Za-z0-9]{16}[\w-]*",  # the common convention
)
_VENDOR: Final = (
    rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%3D))(?:(?P<key>{'|'.join(_VENDOR_SHAPES)})"
    r"|(?P<token>(?<![_-])eyJ[\w-]{8,}+(?:\.[\w-]*+){1,3}\.[\w-]*+|(?<![_-])eyJ[\w-]{16,}+\.[\w-]{8,}))"
)
_KEY_END: Final = re.compile(r"[\w+/=]*", re.ASCII).match
_SECRET_KEY: Final = (
    r"(?:(?<![a-z0-9])|(?<=\\[nrt]))sk[_-](?:(?:test|live|proj|ant|prod)[_-][a-z0-9][\w-]{2,}"
    r"|(?=[a-z_-]{0,40}\d)(?=[\d_-]{0,40}[a-z])[\w-]{10,}|[a-z]{20}[\w-]*|\d{16,})"
)
# A block that was cut short has no END line, so the body is known by its own shape.
_PEM: Final = (
    r"-----begin [a-z0-9 ]{0,30}private key(?: block)?-----"
    r"(?:(?:[^-]|-(?!----)){0,16000}+-----end [a-z0-9 ]{0,40}-----"
    r"|(?:(?:\s|\\[nr])*+(?:[a-z0-9+/=]{16,}+|(?:proc-type|dek-info|version): [\w ,.-]*+))*+)"
)
_URL_PASSWORD: Final = (
    r"://[^\s:/?#\"'<>]{0,128}:(?!\d+[/?#,])([^\s\"<>]{1,256}?)@(?![^\s/?,\"]{0,256}@)"
)
_WEBHOOK: Final = (
    r"://(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks)/"
    r"([\w/-]{16,})|://api\.telegram\.org/bot(\d+:[\w-]+)|://([a-z0-9]{20,128})@"
)
# A command, the rest of its line up to the option that takes a password, and that password.
_ARGUMENTS: Final = r"(?:[^\n;|&]|(?<=\\)\n|&(?![& ])){0,400}?\s"
_PASSWORD: Final = (
    r"(?:'([^'\n]{1,256})'|\\?\"([^\"\n]{1,256}?)\\?\"|((?:(?!\\[n\"])[^\s'\";|`]){1,256}))"
)
_COMMANDS: Final = (
    (("mysql", "mariadb"), rf"[\w-]{{0,12}}(?=\s){_ARGUMENTS}-p"),
    (
        ("curl",),
        rf"(?=\s){_ARGUMENTS}(?:-[a-zA-Z]{{0,4}}[uU] ?|--(?:proxy-)?user[ =])[^\s:]{{0,128}}:",
    ),
    (("sshpass",), r"\s+-p ?"),
    (("mongo", "docker login", "podman login", "az login"), rf"[a-z]{{0,8}}(?=\s){_ARGUMENTS}-p "),
    (("redis-cli",), rf"{_ARGUMENTS}-a "),
    (("sqlcmd",), rf"{_ARGUMENTS}-P ?"),
)
_PORTS: Final = r"[\d.]+:[\d:]+"  # as in docker run --name mysql -p3306:3306
_LETTER: Final = "a-z0-9\xdf-\xf6\xf8-\u024f\u0300-\u036f"
_DOMAIN: Final = rf"@(?:[{_LETTER}-]{{1,63}}+\.){{1,8}}[a-z]{{2,24}}+"
_LOCAL_REVERSED: Final = rf"[{_LETTER}._%+'-]{{0,127}}[{_LETTER}]"
_NOT_MAIL: Final = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")


def find_tokens(view: View) -> Iterator[Finding]:
    lower = view.lower
    runs = view.ascii.translate(_KEY_CHARACTERS)
    start = runs.find(_RUN)
    while start >= 0:
        end = runs.find(b".", start)
        end = len(runs) if end < 0 else end
        for match in compiled(_VENDOR).finditer(view.text, start, end):
            stop = match.end()
            if stop == end and match[0].startswith(("ABSK", "bedrock-")):
                stop = end = (_KEY_END(lower, end) or match).end()
            yield Finding(match.start(), stop, match.lastgroup or "key")
        start = runs.find(_RUN, end)
    if b"kkkkkkkkkk" in runs and ("sk-" in lower or "sk_" in lower):
        yield from _matches(view, "sk", _SECRET_KEY, "key")
    if "-----b" in lower:
        yield from _matches(view, "-----begin ", _PEM, "private key")
    if "://" in lower:
        yield from _matches(view, "://", _WEBHOOK, "token")
        if "@" in lower:
            yield from _matches(view, "://", _URL_PASSWORD, "password")
    if "-" in lower:
        yield from _command_passwords(view)


def _command_passwords(view: View) -> Iterator[Finding]:
    for names, option in _COMMANDS:
        for name in (name for name in names if name in view.lower):
            for at in view.places(name):
                # Options differ by case: -P is a port to mysql.
                if match := compiled(option + _PASSWORD).match(view.text, at + len(name)):
                    value = match[group := match.lastindex or 0]
                    if not is_placeholder(value) and not compiled(_PORTS).fullmatch(value):
                        yield Finding(*match.span(group), "password")


def _matches(view: View, cue: str, pattern: str, kind: str) -> Iterator[Finding]:
    match_at, done = compiled(pattern).match, 0
    for at in view.places(cue):
        if at >= done and (match := match_at(view.lower, at)):
            start, done = match.span(match.lastindex or 0)
            if not is_placeholder(view.text[start:done]):
                yield Finding(start, done, kind)


def find_emails(view: View) -> Iterator[Finding]:
    for at in view.places("@"):
        domain = compiled(_DOMAIN).match(view.lower, at)
        if not domain or domain[0].endswith(_NOT_MAIL):
            continue
        before = view.before(at, 128)
        local = compiled(_LOCAL_REVERSED).match(before[::-1])
        if not local or local[0] == "tig":
            continue
        start = at - local.end()
        if not compiled(r"://[^\s/]*\Z").search(before):
            escaped = view.before(start, 1) == "\\" and view.lower[start] in "nrt"
            yield Finding(start + escaped, domain.end(), "email")

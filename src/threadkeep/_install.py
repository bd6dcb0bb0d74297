"""The commands that add a package to this Python, for the errors that name one.

Every import of threadkeep loads this module, so each function imports what it needs.
"""

import os
import sys


def install_command(*arguments: str) -> str:
    """Name the running Python, since the `pip` on the path may belong to another."""
    import shlex
    from importlib.util import find_spec

    if find_spec("pip"):
        words = [sys.executable, "-m", "pip", "install", *arguments]
    else:  # uv makes environments without it
        words = ["uv", "pip", "install", "--python", sys.executable, *arguments]
    if os.name == "nt":
        return " ".join(f'"{word}"' if set(word) & set(" <>&") else word for word in words)
    return shlex.join(words)


def extra_command(extra: str) -> str:
    """Add an extra from where this copy came, as its direct_url.json (PEP 610) records that."""
    import json
    from importlib.metadata import PackageNotFoundError, distribution
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    try:
        installed = distribution("threadkeep")
    except PackageNotFoundError:
        return f"in threadkeep's folder, run {install_command(f'.[{extra}]')}"
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    url, vcs = urlsplit(origin.get("url", "")), origin.get("vcs_info")
    path = url2pathname(url.path)
    is_here = url.scheme == "file" and os.path.exists(path)  # noqa: PTH110
    if is_here and origin.get("dir_info", {}).get("editable"):
        return install_command("--editable", f"{path}[{extra}]")
    # An archive's address may hold a token in any part, so a remote one is never shown.
    if not (is_here or (vcs and url.scheme != "file")):
        # The installed copy satisfies this, so only what the extra adds is fetched.
        return install_command(f"threadkeep[{extra}]=={installed.version}")
    login, _, host = url.netloc.rpartition("@")
    if url.scheme == "ssh" and login:  # its user is an account, such as "git", and is needed
        host = f"{login.partition(':')[0]}@{host}"
    if vcs and not host:  # the pip that comes with Python 3.11 refuses git+file:///
        host = "localhost"
    source = f"{url.scheme}://{host}{url.path}"
    if vcs:
        source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        source += f"#subdirectory={folder}"
    return install_command(f"threadkeep[{extra}] @ {source}")

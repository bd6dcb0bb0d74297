"""The last release, as a peer."""

import subprocess
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

from harness import ROOT

LAST_RELEASE, PEER = "9a05734", "The last release"
MISSING = f"Commit {LAST_RELEASE}, the last release, is not in this checkout."


def check_out(folder: Path) -> Path | None:
    """Unpack its source, and give the path to import it from. None without that commit."""
    command = ["git", "archive", "--format=zip", LAST_RELEASE, "src"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    ZipFile(BytesIO(archive)).extractall(folder / "release")
    return folder / "release" / "src"

"""Find and install the tests' programs. Standard library only: it runs before any venv."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

REMEDIES = {
    "PostgreSQL": "Debian's postgresql or conda-forge's postgresql",
    "pgvector": "Debian's postgresql-NN-pgvector, or micromamba so that the script can fetch it",
    "PgBouncer": "your system's pgbouncer package",
    "Chromium": "your system's chromium package or Google Chrome",
}


class MissingServiceError(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} is not installed. Run scripts/install-services, or install {REMEDIES[name]}."
        )


def home() -> Path:
    """Where programs are unpacked. Root's servers run as nobody, who cannot enter /root."""
    if chosen := os.environ.get("THREADKEEP_SERVICES"):
        return Path(chosen).absolute()
    if os.geteuid() == 0:
        return Path("/var/cache/threadkeep-services")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "threadkeep-services")


def environment() -> dict[str, str]:
    """The servers' environment: unpacked libraries in, the user's PG* settings out."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    libraries = [*home().glob("debian/usr/lib/*-linux-*"), *home().glob("debian/lib/*-linux-*")]
    if libraries:
        env["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
    return env | {"LC_ALL": "C"}


def has_pgvector(bin_folder: Path) -> bool:
    prefix = bin_folder.parent
    shares = [prefix / "share", prefix / "share/postgresql"]
    shares.append(Path(str(prefix).replace("/lib/postgresql/", "/share/postgresql/")))
    return any((share / "extension/vector.control").exists() for share in shares)


def postgres_bin() -> Path:
    """The folder of a PostgreSQL server's programs, for choice one that has pgvector."""
    folders = [home() / "conda/bin"]
    for root in (home() / "debian", Path("/")):
        folders += sorted(root.glob("usr/lib/postgresql/*/bin"), reverse=True)
    if on_path := shutil.which("initdb"):
        folders.append(Path(on_path).resolve().parent)
    usable = [folder for folder in folders if (folder / "initdb").exists()]
    if not usable:
        raise MissingServiceError("PostgreSQL")
    return max(usable, key=has_pgvector)


def require_pgvector() -> None:
    if not has_pgvector(postgres_bin()):
        raise MissingServiceError("pgvector")


def pgbouncer_program() -> Path:
    folders = [str(home() / "debian/usr/sbin"), os.environ.get("PATH", os.defpath), "/usr/sbin"]
    if found := shutil.which("pgbouncer", path=os.pathsep.join(folders)):
        return Path(found)
    raise MissingServiceError("PgBouncer")


def chromium_program() -> Path:
    # Debian's launcher looks under /usr, so an unpacked copy is started directly.
    unpacked = home() / "debian/usr/lib/chromium/chromium"
    mac = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
    for name in (str(unpacked), "chromium", "chromium-browser", "google-chrome", mac):
        if found := shutil.which(name):
            return Path(found)
    raise MissingServiceError("Chromium")


def chromium_environment() -> dict[str, str]:
    """An unpacked copy has to be told where its libraries and fonts are."""
    if not chromium_program().is_relative_to(home()):
        return dict(os.environ)
    env = environment() | {"FONTCONFIG_FILE": str(home() / "fonts.conf")}
    folders = [*home().glob("debian/usr/lib/*-linux-*/pulseaudio"), env.get("LD_LIBRARY_PATH")]
    return env | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, folders)))}


def _run(*command: object, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    env = os.environ | {"LC_ALL": "C"}
    return subprocess.run(
        words, cwd=cwd, env=env, check=True, capture_output=True, text=True, timeout=900
    ).stdout


def _postgres_from_conda() -> None:
    prefix = home() / "conda"
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ("--override-channels", "-c", "conda-forge")
    packages = ("postgresql", "pgvector")
    _run("micromamba", "create", "-y", "--always-copy", "-p", prefix, *channel, *packages)


def _unpack_from_debian(package: str, companion: str | None = None) -> None:
    """Unpack a package and what the system lacks for it. No package script runs, so no service.

    `companion` names a further package after each server package, such as its pgvector.
    """
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        (work / "lists/partial").mkdir(parents=True)
        # Package lists of our own: the system's may be stale, and only root can refresh them.
        options = ("-o", f"Dir::State::lists={work}/lists", "-o", f"Dir::Cache={work}")
        _run("apt-get", *options, "update")
        wanted = [package]
        if package == "postgresql":
            depends = _run("apt-cache", *options, "depends", package).split()
            wanted = [next(word for word in depends if word.startswith("postgresql-"))]
        if companion:
            wanted.append(f"{wanted[0]}-{companion}")
        plan = _run("apt-get", *options, "-s", "--no-install-recommends", "install", *wanted)
        lacking = {line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")}
        _run("apt-get", *options, "download", *sorted(lacking.union(wanted)), cwd=work)
        for archive in work.glob("*.deb"):
            _run("dpkg", "-x", archive, home() / "debian")


def _chromium_from_debian() -> None:
    folders = ("/usr/share/fonts", home() / "debian/usr/share/fonts")
    listed = "".join(f"<dir>{escape(str(folder))}</dir>" for folder in folders)
    cache = '<cachedir prefix="xdg">fontconfig</cachedir>'
    (home() / "fonts.conf").write_text(f"<fontconfig>{listed}{cache}</fontconfig>")
    _unpack_from_debian("chromium")


def install() -> None:
    """Install what is missing. What cannot be installed is reported, and is not an error."""
    steps = [
        (require_pgvector, "micromamba", _postgres_from_conda),
        (require_pgvector, "apt-get", lambda: _unpack_from_debian("postgresql", "pgvector")),
        (postgres_bin, "apt-get", lambda: _unpack_from_debian("postgresql")),
        (pgbouncer_program, "apt-get", lambda: _unpack_from_debian("pgbouncer")),
        (chromium_program, "apt-get", _chromium_from_debian),
    ]
    os.umask(0o022)
    try:
        home().mkdir(parents=True, exist_ok=True)
        with (home() / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for find, tool, fetch in steps:
                if _complaint(find) and shutil.which(tool):
                    try:
                        fetch()
                    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
                        print(f"{tool} failed: {error.stderr or error}", file=sys.stderr)
    except OSError as error:
        print(f"Cannot install into {home()}: {error}. Set THREADKEEP_SERVICES.", file=sys.stderr)
    for find in (require_pgvector, pgbouncer_program, chromium_program):
        if complaint := _complaint(find):
            print(complaint, file=sys.stderr)


def _complaint(find) -> str | None:
    try:
        find()
    except MissingServiceError as error:
        return str(error)
    return None

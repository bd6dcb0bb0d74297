"""Importing a file of conversations that the caller uploads."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import Field

from threadkeep import Imported, InputError, TranscriptFile, read_transcripts
from threadkeep._errors import ConflictError, OwnershipError
from threadkeep._providers.parts import from_base64
from threadkeep._providers.registry import FormatName
from threadkeep._server.http.routing import Arguments, Router
from threadkeep._server.service import Calling
from threadkeep._storage import keys

router = Router("/v1", "imports")

_NAME = "the file"


class Upload(Arguments):
    data: str = Field(description="The file or the vendor's zip, in base64.")
    session: str | None = None
    app: str | None = None
    private: bool = False
    format: FormatName | None = None


@dataclass(frozen=True, slots=True)
class Uploaded:
    """What was added to each session, and what the file turned out to be."""

    items: list[Imported]
    files: list[TranscriptFile]


@router.post("/import")
def import_file(call: Calling, body: Upload) -> Uploaded:
    """Add a file's conversations, as the named user's. A repeat adds nothing."""
    call.caller.require_service("import, since a file chooses its ids, replies and costs")
    if (data := from_base64(body.data)) is None:
        raise InputError("data is not base64. Encode the file's bytes.")
    user = call.caller.user
    with TemporaryDirectory() as folder:
        # A conversation with no id is named after its file, and two users may upload the same.
        path = Path(folder, f"import-{keys.digest(repr((user, body.app, body.data))).hex()[:12]}")
        path.write_bytes(data)
        try:
            found = read_transcripts(path, user=user, **body.given("data"))
            added = call.store.import_transcripts(found)
        except (InputError, ConflictError, OwnershipError) as error:
            error.args = (str(error).replace(str(path), _NAME),)
            raise
    return Uploaded(added, [replace(file, path=_NAME) for file in found.files])

"""Reads and checks whole files before anything is stored. Their messages wait on disk."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from threadkeep._context.inputs import InputsChange, draft_inputs, gather
from threadkeep._context.policy import Policy
from threadkeep._errors import ConflictError, InputError
from threadkeep._log.catalog import require_id
from threadkeep._log.entries import Draft, Kind
from threadkeep._log.reader import session_name
from threadkeep._models.profile import to_profile
from threadkeep._parsing.spool import Spool
from threadkeep._plain import MAX_BATCH_BYTES
from threadkeep._providers.registry import FormatName, format_named
from threadkeep._storage import clock
from threadkeep._storage.codec import pack_plain
from threadkeep._transcripts.conversation import Conversation, TimedMessage, fingerprint
from threadkeep._transcripts.parser import conversations_in
from threadkeep._transcripts.source import Source

REMEDY = "Give it another id, in the file or with --session."


class Contents(msgspec.Struct, array_like=True):
    """A conversation's messages, each once, and its lines as indexes of them, the current first."""

    drafts: list[Draft]
    prints: list[bytes]
    lines: list[list[int]]
    tools: list[Draft]

    def prints_of(self, line: Sequence[int]) -> list[bytes]:
        return [self.prints[index] for index in line]


class Transcript:
    """One checked conversation, ready for `Store.import_transcripts`.

    Get it from `threadkeep.read_transcripts`. `kind` names the reader that recognised it, and
    `is_group` says that its messages name several users.
    """

    def __init__(self, conversation: Conversation, spool: Spool) -> None:
        require_id(conversation.id, "A session's id")
        if conversation.user is not None:
            require_id(conversation.user, "A user's id")
        elif conversation.memories:
            raise conversation.node.error("is a memory that names no user. Give one with --user.")
        self.id: str = conversation.id
        self.user: str | None = conversation.user
        self.is_group: bool = conversation.is_group
        self.kind: str = conversation.kind
        self.title: str | None = conversation.title
        self._length = len(conversation.turns)
        self._last = max((turn.at.timestamp() for turn in conversation.turns if turn.at), default=0)
        self._spool, self._slot = spool, spool.put(msgspec.msgpack.encode(_contents(conversation)))
        self._where = f"{conversation.node.file}, line {conversation.node.line}"
        bare = replace(conversation.node, value=None, text="")
        self._facts = replace(conversation, node=bare, turns=[], branches=[], tools=None)

    def _load(self) -> Contents:
        return msgspec.msgpack.decode(self._spool.get(self._slot), type=Contents)

    def _prints(self) -> list[bytes]:
        contents = self._load()
        return contents.prints_of(contents.lines[0])

    def _require_agreement(
        self, ours: Sequence[bytes], others: Sequence[bytes], whose: str
    ) -> None:
        if (index := shared_length(ours, others)) < min(len(ours), len(others)):
            raise ConflictError(
                f"{self._where}: message {index + 1} differs from {whose}. {REMEDY}"
            )


@dataclass(frozen=True, slots=True)
class TranscriptFile:
    """What a file turned out to be: its conversations by kind, and what was left out, by cause."""

    path: str
    kinds: Mapping[str, int]
    skipped: Mapping[str, int]

    @classmethod
    def of(cls, source: Source) -> "TranscriptFile":
        return cls(source.path, dict(source.kinds), dict(source.skipped))


class Transcripts(list[Transcript]):
    """The conversations that `read_transcripts` found. `files` says what each file was."""

    files: Sequence[TranscriptFile] = ()


def read_transcripts(
    *paths: str | os.PathLike[str],
    format: FormatName | None = None,
    session: str | None = None,
    user: str | None = None,
    app: str | None = None,
    private: bool = False,
    progress: Callable[[float], object] | None = None,
) -> Transcripts:
    """Read and check files of conversations, or a vendor's zip. The path "-" is standard input.

    The format is detected unless given. `session`, `user`, `app` and `private` override the files.
    `progress` is called with the share that has been read, from 0 to 1.
    InputError names the file, the line and the cause.
    """
    named = None if format is None else format_named(format)
    sources = [Source(os.fspath(path), named) for path in paths]
    found, ids, owners, spool = [], set(), set(), Spool()
    for _, conversation in conversations_in(sources, progress):
        ids.add(conversation.id)
        if session is not None and len(ids) > 1:
            raise InputError(
                "--session names one conversation, and there are several. "
                "Leave it out, or import them one by one."
            )
        owners |= {conversation.user} if conversation.memories and conversation.user else set()
        if user is not None and len(owners) > 1:
            raise InputError("--user would give several users' memories to one. Leave it out.")
        conversation.id = conversation.id if session is None else session
        conversation.user = conversation.user if user is None else user
        conversation.app = conversation.app if app is None else app
        conversation.private |= private
        if conversation.memories and private:
            raise InputError("Memories are shared by a user's sessions. Leave --private out.")
        found.append(Transcript(conversation, spool))
    transcripts = Transcripts(_one_for_each_id(found))
    transcripts.files = list(map(TranscriptFile.of, sources))
    return transcripts


def shared_length(ours: Sequence[bytes], theirs: Sequence[bytes]) -> int:
    """How many messages two lines start with in common."""
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(ours), len(theirs)))


def _one_for_each_id(transcripts: Iterable[Transcript]) -> list[Transcript]:
    """Keep the longest version of each conversation, provided that the others agree with it."""
    kept: dict[str, Transcript] = {}
    others = []
    for transcript in transcripts:
        facts = transcript._facts
        if facts.memories:
            others.append(transcript)
            continue
        if (earlier := kept.setdefault(transcript.id, transcript)) is transcript:
            continue
        name = session_name(transcript.id)
        for what in ("user", "app", "private"):
            if getattr(earlier._facts, what) != getattr(facts, what):
                second = "value of private" if what == "private" else what
                raise InputError(
                    f"{transcript._where}: this gives {name} a second {second}. {REMEDY}"
                )
        if facts.may_branch and earlier._facts.may_branch:
            others.append(transcript)
            continue
        whose = f"the earlier conversation for {name}"
        transcript._require_agreement(transcript._prints(), earlier._prints(), whose)
        if transcript._length > earlier._length:
            kept[transcript.id] = transcript
    return [*kept.values(), *others]


def _contents(conversation: Conversation) -> Contents:
    lines = [conversation.turns, *conversation.branches]
    turns = {id(turn): turn for line in lines for turn in line}
    places = {key: index for index, key in enumerate(turns)}
    drafts, tools = list(map(_draft, turns.values())), _tool_drafts(conversation)
    if sum(len(draft.body.data) for draft in drafts + tools) > MAX_BATCH_BYTES:
        raise conversation.node.error(
            f"is over {MAX_BATCH_BYTES >> 20} MB. Import its first part, then the whole."
        )
    indexes = [[places[id(turn)] for turn in line] for line in lines]
    prints = [fingerprint(turn, may_grow=conversation.may_branch) for turn in turns.values()]
    return Contents(drafts, prints, indexes, tools)


def _draft(turn: TimedMessage) -> Draft:
    at = clock.read_time(turn.at, "time") if turn.at else None
    return Draft(Kind.MESSAGE, pack_plain(turn.record.body()), at=at)


def _tool_drafts(conversation: Conversation) -> list[Draft]:
    """Log a request's tools as `context()` does, for the next request to repeat."""
    if not conversation.tools:
        return []
    try:
        profile = to_profile(conversation.model)
        inputs = gather(conversation.format, None, conversation.tools, profile, Policy())
    except InputError as error:
        raise InputError(f"{conversation.node.where()}: {error}") from None
    return [draft_inputs(inputs, InputsChange(None, 0, 1.0, first=True))]

"""A web chat: a sidebar, streaming, stop, edit, regenerate, attachments, and each user's spend.

    pip install '.[server]'    # in the clone, for FastAPI and uvicorn
    uvicorn --app-dir examples/web_chat app:app

Open http://127.0.0.1:8000. Each browser is a user, so a private window is a second one. A scripted
model answers, at a real one's prices. For a real model, install its extra and name it:

    MODEL=anthropic:claude-opus-5 ANTHROPIC_API_KEY=... uvicorn --app-dir examples/web_chat app:app
"""

import hashlib
import os
import secrets
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Cookie, Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

import threadkeep as tk
from threadkeep.testing import Fault, ScriptedModel

SCRIPT = Fault(pause=0.1, reply="I am a scripted model. Set MODEL to talk to a real one. " * 3)
model = os.environ.get("MODEL") or ScriptedModel(lambda _: SCRIPT, name="anthropic:claude-opus-5")
agent = tk.Agent(model, system="You are a helpful assistant. Answer in plain text.")
store = tk.open_async("web_chat.db")


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with store:
        yield


app = FastAPI(lifespan=lifespan)


def current_user(visitor: Annotated[str, Cookie(min_length=32)]) -> str:
    """Put your own login here. The cookie is a secret, so the store gets only its digest."""
    return hashlib.sha256(visitor.encode()).hexdigest()


User = Annotated[str, Depends(current_user)]


async def own_chat(id: str, user: User) -> tk.AsyncSession:
    try:
        return await store.session(id, user=user, create=False)
    except (tk.NotFoundError, tk.OwnershipError):
        raise HTTPException(404, "There is no such chat.") from None


Chat = Annotated[tk.AsyncSession, Depends(own_chat)]
Title = Annotated[str, Field(min_length=1, max_length=200)]


class Change(BaseModel):
    title: Title | None = None
    archived: bool = False


class File(BaseModel):
    name: str
    url: str = Field(pattern="^data:(image/[a-z]+|application/pdf);base64,", max_length=14_000_000)

    def block(self) -> dict[str, Any]:
        if self.url.startswith("data:image/"):
            return {"type": "image_url", "image_url": {"url": self.url}}
        return {"type": "file", "file": {"filename": self.name, "file_data": self.url}}


class Turn(BaseModel):
    """A new message. With `rewind` it is an edit, and `rewind` alone regenerates a reply."""

    text: str = Field("", max_length=100_000)
    files: list[File] = Field([], max_length=5)
    rewind: int | None = None

    def message(self) -> dict[str, Any] | None:
        """In the format of Chat Completions, which is converted for any other model."""
        content = [file.block() for file in self.files]
        content += [{"type": "text", "text": self.text}] if self.text.strip() else []
        return {"role": "user", "content": content} if content else None


@app.get("/")
def page(visitor: Annotated[str | None, Cookie()] = None) -> FileResponse:
    response = FileResponse(Path(__file__).with_name("index.html"))
    response.set_cookie("visitor", visitor or secrets.token_hex(), 365 * 86_400, httponly=True)
    return response


@app.get("/chat.js")
def script() -> FileResponse:
    return FileResponse(Path(__file__).with_name("chat.js"))


@app.get("/chats")
async def sidebar(user: User, archived: bool = False) -> dict[str, Any]:
    chats = await store.sessions(user=user, archived=archived, limit=100)
    [spent] = await store.usage(user=user, since=f"{datetime.now(UTC):%Y-%m}-01")
    return {
        "chats": [{"id": chat.id, "title": chat.title} for chat in chats],
        "spent": spent.known_cost,
        "unpriced": spent.unknown_calls,
    }


@app.post("/chats")
async def start(user: User, title: Annotated[Title, Body(embed=True)]) -> str:
    chat = await store.session(secrets.token_hex(8), user=user)
    await chat.describe(title=title)
    return chat.id


@app.patch("/chats/{id}")
async def describe(chat: Chat, change: Change) -> None:
    await chat.describe(**change.model_dump(exclude_unset=True))


@app.get("/chats/{id}")
async def history(chat: Chat) -> list[dict[str, Any]]:
    async with chat.lease(wait=120):  # so that a reply that was just stopped has been stored
        messages = await chat.history(limit=200)
    return [
        {"seq": m.seq, "role": m.role, "text": m.text, "stopped": m.incomplete, "files": files(m)}
        for m in messages
    ]


def files(message: tk.Entry) -> list[dict[str, str]]:
    blocks = message.data["content"] if message.role == "user" else []
    return [
        {"name": block["file"]["filename"], "url": block["file"]["file_data"]}
        if block["type"] == "file"
        else {"name": "image", "url": block["image_url"]["url"]}
        for block in blocks
        if block["type"] != "text"
    ]


@app.post("/chats/{id}")
async def talk(chat: Chat, turn: Turn) -> AsyncIterable[dict[str, str]]:
    """Streams JSON lines. If the browser leaves, what had arrived of the reply is kept."""
    try:
        # stream() checks the message at once, so a bad edit withdraws nothing.
        async with aclosing(agent.stream(chat, turn.message())) as events:
            if turn.rewind is not None:
                await chat.rewind(turn.rewind)
            async for event in events:
                yield {"kind": event.kind, "text": event.text}
    except tk.ThreadkeepError as error:
        yield {"kind": "error", "text": str(error)}

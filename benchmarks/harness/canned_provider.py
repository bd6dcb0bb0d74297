"""A provider that costs next to no time, run as a process. It prints its URL.

A streamed reply stops halfway until as many streams as the first argument says are open.
"""

import asyncio
import json
import sys

import uvicorn

from threadkeep._server.app import listen, url_of

ANSWER = "Here is what I found."
PIECES = 100
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o"}


def _chunk(text: str, reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": reason}
    chunk = {**_HEAD, "object": "chat.completion.chunk", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def main() -> None:
    together = asyncio.Barrier(int(sys.argv[1]))
    choice = {"index": 0, "message": {"role": "assistant", "content": ANSWER}}
    whole = {**_HEAD, "object": "chat.completion", "choices": [choice | {"finish_reason": "stop"}]}

    async def app(scope, receive, send) -> None:  # noqa: ANN001
        async def write(data: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": more})

        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body", False)
        streams = b'"stream":true' in body.replace(b'"stream": ', b'"stream":')
        kind = b"text/event-stream" if streams else b"application/json"
        headers = [(b"content-type", kind)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if not streams:
            usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 6}
            return await write(json.dumps(whole | {"usage": usage}).encode(), False)
        for number in range(PIECES):
            if number == PIECES // 2:
                await together.wait()
            await write(_chunk("word "))
        return await write(_chunk("", "stop") + b"data: [DONE]\n\n", False)

    listener = listen("127.0.0.1", 0)
    print(url_of(listener), flush=True)
    config = uvicorn.Config(app, lifespan="off", log_level="error", timeout_keep_alive=75)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()

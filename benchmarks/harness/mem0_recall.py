"""Stores texts in mem0 and searches them. It runs in mem0's environment, without threadkeep.

The job is a JSON file of `users`, `vectors` by text, `stop_words` and a `limit`. For each user it
prints one line: for each query, the places of the texts that mem0 found.
"""

import json
import sys
from pathlib import Path
from typing import Any

from fastembed import SparseTextEmbedding  # type: ignore[import-not-found]
from mem0 import Memory  # type: ignore[import-not-found]


def opened(job: dict[str, Any], folder: Path) -> Any:
    folder.mkdir()
    vectors = job["vectors"]
    # Neither client is called: nothing is inferred, and the vectors are looked up.
    unused = {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}
    qdrant = {"path": ":memory:", "embedding_model_dims": len(next(iter(vectors.values())))}
    memory = Memory.from_config(
        {
            "llm": {"provider": "openai", "config": unused},
            "embedder": {"provider": "openai", "config": unused},
            "vector_store": {"provider": "qdrant", "config": qdrant},
            "history_db_path": ":memory:",
        }
    )
    memory.embedding_model.embed = lambda text, _=None: vectors[text]
    # Its BM25 "model" is only a list of stop words, which it would otherwise download.
    memory.vector_store._bm25_encoder = SparseTextEmbedding(
        "Qdrant/bm25", specific_model_path=str(folder), stopwords=set(job["stop_words"])
    )
    return memory


def main(file: Path) -> None:
    job = json.loads(file.read_text("utf-8"))
    for number, user in enumerate(job["users"]):
        memory = opened(job, file.with_name(str(number)))
        for place, text in enumerate(user["texts"]):
            message = {"role": "user", "content": text}
            memory.add([message], user_id="reader", metadata={"place": place}, infer=False)
        if not memory.vector_store.keyword_search(user["texts"][0]):
            raise RuntimeError("mem0's keyword search is off, which would be unfair to it.")
        found = (
            memory.search(query, filters={"user_id": "reader"}, top_k=job["limit"])["results"]
            for query in user["queries"]
        )
        print(json.dumps([[hit["metadata"]["place"] for hit in hits] for hits in found]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

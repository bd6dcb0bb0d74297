"""Makes the samples of the current format: python -m tests.compatibility.make

Once a format is released its samples never change, so this replaces them only with --replace.
"""

import argparse
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import tests.conftest  # noqa: F401 (it sets dummy credentials, and turns tracing off)
import threadkeep as tk
from tests.agent.kit import scripted
from tests.compatibility import dumps, outsiders, readings, story
from tests.compatibility.setting import HERE, open_sample, seconds_after_making
from tests.services.aws import Moto
from tests.services.postgres import Postgres
from threadkeep._storage.dynamodb import commit
from threadkeep._storage.port import FORMAT_VERSION
from threadkeep.backends import DynamoDBBackend
from threadkeep.testing import LoopbackServer


def fill(path):
    """Returns the packet, what the server's client kept, and each request as it was built."""
    built, context = {}, tk.Session.context

    def recording(session, *arguments, **options):
        made = context(session, *arguments, **options)
        built.setdefault(session.id, {})[session.head] = readings.exactly(made.request)
        return made

    with mock.patch.object(tk.Session, "context", recording):
        with open_sample(path, filter=tk.Filter(patterns=[r"LK-\d+"])) as store:
            packet = story.tell(store)
            outsiders.fill_graph(store)
            with LoopbackServer() as models, mock.patch.dict(os.environ, models.env):
                outsiders.chat(store, "Is the dining car open?")
        with open_sample(path) as store:
            kept = outsiders.fill_server(store, scripted(["It is on time."]))
            kept["gateway"] = outsiders.through_gateway(store, "When is the last train?")
        story.leave_work_undone(path)
    return packet, kept, built


def record(store, kept, built):
    requests = {session: list(by_entry) for session, by_entry in built.items()}
    found = readings.read_store(store, requests)
    for session, by_entry in built.items():
        assert found["sessions"][session]["requests"] == list(by_entry.values()), session
    return {
        "requests": requests,
        "client": kept,
        "store": found,
        "graph": readings.plain(outsiders.read_graph(store)),
        "server": readings.plain(outsiders.read_server(store, scripted([]), kept)),
    }


def copy_to_servers(store, folder):
    with Postgres() as server:
        store.copy(f"{server.url()}?schema={dumps.NAME}")
        dumps.save_postgres(server, folder)
    # A lower limit puts a value in S3 and keeps the sample small. Reading does not depend on it.
    with Moto() as aws, mock.patch.object(commit, "_INLINE_BYTES", 7000):
        store.copy(DynamoDBBackend(aws.url(dumps.NAME), migrate=True))
        dumps.save_dynamodb(aws, folder)


def make(folder, scratch):
    with seconds_after_making(0):
        packet, kept, built = fill(scratch / "made.db")
    with tk.open(scratch / "made.db", background=False) as store:
        store.backup(folder / "sqlite.db")
        copy_to_servers(store, folder)
    with seconds_after_making(600), open_sample(dumps.load_sqlite(folder, scratch)) as store:
        exported = readings.export(store)
        recorded = record(store, kept, built)
    for name, value in (("export.json", exported), ("readings.json", recorded)):
        text = re.sub(r'(?=\{"(seq|kinds|id)": )', "\n", json.dumps(value))
        (folder / name).write_text(text + "\n")
    (folder / "packet.json").write_text(packet.to_json(), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true")
    target = HERE / f"format-{FORMAT_VERSION}"
    if not parser.parse_args().replace and target.exists():
        parser.error(f"{target.name} exists. If it was never released, pass --replace.")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "sample")).mkdir()
        make(folder, Path(name))
        shutil.copytree(folder, target, copy_function=shutil.copyfile, dirs_exist_ok=True)


if __name__ == "__main__":
    main()

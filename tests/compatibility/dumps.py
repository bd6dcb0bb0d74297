"""Saves and loads a sample with each database's own tools, and none of threadkeep's."""

import base64
import json
import shutil
import subprocess

import psycopg

from tests.services import programs

NAME = "sample"
_DEFINITION = ("AttributeDefinitions", "KeySchema")


def load_sqlite(folder, scratch):
    return str(shutil.copy(folder / "sqlite.db", scratch))


def save_postgres(server, folder):
    command = [programs.postgres_bin() / "pg_dump", server.url(), f"--schema={NAME}"]
    command += ["--rows-per-insert=1000", "--no-owner", "--no-privileges"]
    dump = subprocess.check_output(command, env=programs.environment(), text=True)
    # Comments, settings and psql's own commands differ between versions of PostgreSQL.
    noise = ("--", "SET ", "\\", "SELECT pg_catalog.set_config")
    lines = [line for line in dump.splitlines() if line and not line.startswith(noise)]
    (folder / "postgres.sql").write_text("\n".join(lines) + "\n")


def load_postgres(server, folder):
    url = server.url(server.new_database())
    with psycopg.connect(url) as connection:
        connection.execute((folder / "postgres.sql").read_text())
    return f"{url}?schema={NAME}"


def _recoded(item, recode):
    return {
        name: {"B": recode(typed["B"])} if "B" in typed else typed for name, typed in item.items()
    }


def _text(data):
    return base64.b64encode(data).decode()


def save_dynamodb(aws, folder):
    dynamodb, s3 = aws.client("dynamodb"), aws.client("s3")
    table = dynamodb.describe_table(TableName=NAME)["Table"]
    pages = dynamodb.get_paginator("scan").paginate(TableName=NAME)
    keys = aws.objects(aws.url(NAME))
    dump = {
        "table": {name: table[name] for name in _DEFINITION},
        "items": [_recoded(item, _text) for page in pages for item in page["Items"]],
        "objects": {key: _text(s3.get_object(Bucket=NAME, Key=key)["Body"].read()) for key in keys},
    }
    (folder / "dynamodb.json").write_text(json.dumps(dump).replace('{"pk"', '\n{"pk"') + "\n")


def load_dynamodb(aws, folder, name):
    dump = json.loads((folder / "dynamodb.json").read_text())
    dynamodb, s3 = aws.client("dynamodb"), aws.client("s3")
    dynamodb.create_table(TableName=name, BillingMode="PAY_PER_REQUEST", **dump["table"])
    puts = [{"PutRequest": {"Item": _recoded(item, base64.b64decode)}} for item in dump["items"]]
    for start in range(0, len(puts), 25):
        dynamodb.batch_write_item(RequestItems={name: puts[start : start + 25]})
    s3.create_bucket(Bucket=name)
    for key, body in dump["objects"].items():
        s3.put_object(Bucket=name, Key=key, Body=base64.b64decode(body))
    return f"{aws.url(name)}&prefix={NAME}"

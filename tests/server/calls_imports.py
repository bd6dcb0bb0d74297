"""Teaches test_route_table.py the route that imports a file."""

import base64

FILE = base64.b64encode(b'[{"role": "user", "content": "Hello."}]').decode()
CALLS = {"POST /v1/import": lambda world: {"json": {"data": FILE}}}

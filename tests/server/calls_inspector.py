"""How to call the inspector's routes. See test_route_table.py."""

CALLS = {"GET /static/{file}": lambda world: {"path": {"file": "index.html"}}}

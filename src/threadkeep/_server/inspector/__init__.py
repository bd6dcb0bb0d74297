"""The inspector: a page, and the private routes that it needs beside /v1."""

from threadkeep._server.inspector import page, routes

PUBLIC = ("/", "/static/*")
ROUTERS = (page.router, routes.router)

"""The `toy:` models, through a client with the methods `play` and `trickle`."""

from threadkeep._providers.base import Provider
from threadkeep._providers.connection import BlockingConnection

from .format import Toy


class ToyConnection(BlockingConnection):
    client_attribute = "play"

    def _new_client(self):
        return self._import("toy_sdk").Client()

    def send(self, operation, arguments):
        with self.errors.translated():
            return self._blocking_client().play(**arguments)

    def events(self, arguments):
        with self.errors.reading_stream():
            yield from self._blocking_client().trickle(**arguments)


class ToyProvider(Provider):
    prefix = traced_as = extra = "toy"
    format = Toy()
    sdk_modules = ("toy_sdk",)
    credentials = "TOY_KEY"
    secret_variables = ("TOY_KEY",)

    def connect(self, errors, client, async_client):
        return ToyConnection(errors, client, async_client)

    def output_limit(self, tokens):
        return {"at_most": tokens}

    def structured_output(self, schema):
        return {"shape": schema}

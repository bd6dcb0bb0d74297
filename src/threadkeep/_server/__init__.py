"""The HTTP server. It needs the `server` extra."""

import logging

logger = logging.getLogger("threadkeep.server")

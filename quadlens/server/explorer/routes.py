"""The explorer's addresses: the page at `/`, and its files and JSON API under `/_explorer/`."""

from starlette.routing import BaseRoute

ROUTES: list[BaseRoute] = []

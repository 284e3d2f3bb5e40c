"""Listening in on a connection."""

from functools import partial

from quadlens.plugin.connection import connect


def tapped(url, tap):
    """Return an engine whose requests go through `tap(send, method, target, body)`, which gives a status and bytes."""
    engine = connect(url)
    untapped = engine._send

    def through_tap(method, target, body, headers, timeout):
        return tap(partial(untapped, headers=headers, timeout=timeout), method, target, body)

    engine._send = through_tap
    return engine

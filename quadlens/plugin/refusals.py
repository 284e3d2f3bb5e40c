"""Putting a refusal into words, whether it comes from the engine or from a proxy before it."""

import html
import re
from collections.abc import Iterator
from typing import Any

from quadlens.errors import EngineError

LONGEST_REASON = 500
_LOGIN_ADVICE = "Set QUADLENS_API_KEY, or QUADLENS_USERNAME and QUADLENS_PASSWORD, to valid credentials."
_MARKUP = re.compile(r"<(script|style)\b.*?</\1>|<[^<>]*>", re.DOTALL | re.IGNORECASE)
_PAGE_BYTES = 1 << 16


def engine_error(status: int, body: Any) -> EngineError:
    """Describe a refusal. `body` is a whole reply, a bulk item or an msearch entry: whatever holds `error`."""
    error = body.get("error", body) if isinstance(body, dict) else None
    reason = error if isinstance(error, str) else _reason(error) or _message(error)
    if (message := _message(body)) not in reason:
        reason = f"{reason}: {message}" if reason else message
    # Later lines may quote the request's headers, as Amazon's do when a signature does not match.
    first_line = reason.strip().partition("\n")[0][:LONGEST_REASON]
    kinds = frozenset(_kinds(error))
    unsaid = "not found" if status == 404 else ", ".join(sorted(kinds)) or "no reason given"
    message = f"The engine answered {status}: {first_line or unsaid}"
    if status == 401:
        message += f". {_LOGIN_ADVICE}"
    elif status == 403 and "security_exception" in kinds:
        message += ". Use an account that has this privilege; docs/privileges.md lists what each command needs."
    elif "flood-stage watermark" in message or "index_create_block_exception" in kinds:
        message += (
            " The engine blocks writes like this when its disk is nearly full. Free some space, then run this again."
        )
    elif "No space left on device" in message:
        message += ". Its disk is full. Free some space, then run this again."
    elif status >= 500 and "search_phase_execution_exception" in kinds:
        # The engine's own advice is to accept partial results.
        message = f"{message.partition('. Consider using')[0]}. Check the cluster's health and try again."
    return EngineError(message, status=status, kinds=kinds, body=body)


def not_json_error(url: str, status: int, content: bytes) -> EngineError:
    """Describe a reply in HTML or plain text, which is most often a proxy's."""
    page = content[:_PAGE_BYTES].decode(errors="replace").strip()
    text = html.unescape(_MARKUP.sub(" ", page)) if page.startswith("<") else page.partition("\n")[0]
    said = "".join(filter(str.isprintable, " ".join(text.split())))[:LONGEST_REASON].rstrip(".")
    advice = _LOGIN_ADVICE if status == 401 else "Check that the URL leads to the engine itself."
    message = f"{url} answered HTTP {status}, not in JSON: {said or 'no reason given'}. {advice}"
    return EngineError(message, status=status if status >= 300 else 502)


def _message(body: Any) -> str:
    """Return the reason in the shapes that Amazon and API gateways give it."""
    said = body.get("message") or body.get("Message") if isinstance(body, dict) else body
    return said if isinstance(said, str) else ""


def _reason(error: Any) -> str:
    """Return what failed and, from the end of its chain of causes, why."""
    # Look past "all shards failed". A shard's own failure is the root cause together with what caused it.
    if isinstance(error, dict) and error.get("failed_shards"):
        error = error["failed_shards"][0].get("reason")
    reasons = []
    while isinstance(error, dict):
        if isinstance(reason := error.get("reason"), str) and reason:
            reasons.append(reason)
        error = error.get("caused_by")
    if not reasons:
        return ""
    what, why = reasons[0], reasons[-1]
    return what if why in what else f"{what}: {why}"


def _kinds(error: Any) -> Iterator[str]:
    if isinstance(error, dict):
        if "type" in error:
            yield error["type"]
        shards = [shard.get("reason") for shard in error.get("failed_shards", ())]
        for cause in (*error.get("root_cause", ()), *shards, error.get("caused_by")):
            yield from _kinds(cause)

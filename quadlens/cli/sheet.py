"""A contact sheet: groups of hits as one HTML file that needs nothing else."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from quadlens.query.results import Hit

# What a search must ask for, to have pictures to show
FIELDS = ["*"]

_INLINE_PICTURE = re.compile(r"data:image/(jpeg|png|webp);base64,[A-Za-z0-9+/=]+")
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px system-ui, sans-serif; margin: 1.5rem 2rem; color: #1c2230; background: #f5f6f8 }
h1 { font-size: 1.3rem } h2 { font: 600 0.9rem ui-monospace, monospace; margin: 1.5rem 0 0.6rem }
section { display: flex; flex-wrap: wrap; gap: 10px }
figure { margin: 0; width: 132px; padding: 8px; background: white; border-radius: 8px; box-shadow: 0 1px 3px #0002 }
img { display: block; width: 132px; height: 120px; object-fit: contain; margin-bottom: 6px }
figcaption { font-size: 12px; overflow-wrap: anywhere } b { display: block }
</style>
"""


def write_sheet(file: Path, title: str, groups: Iterable[tuple[str, Sequence[Hit]]]) -> None:
    """Write each group under its heading."""
    parts = [_HEAD, f"<title>{escape(title)}</title><h1>{escape(title)}</h1>"]
    parts += [f"<h2>{escape(heading)}</h2><section>{''.join(map(_figure, hits))}</section>" for heading, hits in groups]
    file.write_text("\n".join(parts), encoding="utf-8")


def _figure(hit: Hit) -> str:
    thumbnail = str(hit.source.get("quadlens", {}).get("thumbnail"))
    picture = f'<img src="{thumbnail}" alt="">' if _INLINE_PICTURE.fullmatch(thumbnail) else ""
    return f"<figure>{picture}<figcaption><b>{hit.score:#.3g}</b>{escape(hit.id)}</figcaption></figure>"

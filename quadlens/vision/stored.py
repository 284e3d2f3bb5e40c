"""The embedder that a collection was built with, as its manifest records it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from quadlens.errors import InputError
from quadlens.schemas.arrays import Json
from quadlens.schemas.manifest import Manifest
from quadlens.vision.recipe import Recipe

if TYPE_CHECKING:
    from quadlens.vision.embedders import Embedder, Encoder


def describe(recipe: Recipe) -> Json:
    """Return a recipe as a manifest holds it. The fingerprint beside it tells whether pictures are seen whole."""
    channels = list(recipe.channels) if recipe.channels else None
    return {"model": recipe.model, "symmetric": recipe.symmetric, "channels": channels}


def recipe_of(manifest: Manifest) -> Recipe:
    """Return the recipe of a collection of pictures."""
    if manifest.embedder is None:
        raise InputError(
            f"{manifest.collection!r} holds your own vectors, so quadlens has no model to read pictures or "
            "descriptions with. Use vectors and ids with it, or choose another collection."
        )
    return Recipe(**manifest.embedder)


def encoder_for(
    manifest: Manifest | None,
    custom: "Embedder | None" = None,
    model: str | None = None,
    symmetric: bool | None = None,
    channels: Sequence[int] | None = None,
) -> "Encoder":
    """Load the embedder that the user asks for. What is not given follows the collection, if there is one."""
    from quadlens.vision.embedders import load

    if custom is not None and model not in (None, custom.name):
        raise InputError(f"This Collection has the embedder {custom.name!r}, so it cannot use the model {model!r}.")
    choices: Json = {"model": custom.name if custom else model, "symmetric": symmetric, "channels": channels}
    recipe = recipe_of(manifest) if manifest else Recipe()
    recipe = replace(recipe, **{name: value for name, value in choices.items() if value is not None})
    trusted = manifest is None or model is not None
    encoder = load(recipe, custom, trusted=trusted)
    if manifest and encoder.fingerprint != manifest.fingerprint:
        # A collection of centre crops must go on being one.
        encoder = load(replace(recipe, whole=False), custom, trusted=trusted)
        check_encoder(manifest, encoder)
    return encoder


def check_encoder(manifest: Manifest, encoder: "Encoder") -> None:
    """Refuse an embedder unless it makes the very same vectors as the collection's."""
    if encoder.fingerprint != manifest.fingerprint:
        raise InputError(
            f"{manifest.collection!r} was built with the model {recipe_of(manifest).model}, and {encoder.recipe.model} "
            "as loaded here differs in its weights or options, so their vectors cannot be compared. "
            "Use the same model, or index into a new collection."
        )

"""Reads hashes whose values are pydantic models in JSON.

Both functions raise `HubbubError` if a value has a format that the model does not accept.
"""

from collections.abc import Iterable, Sequence

from pydantic import BaseModel, ValidationError

from edge_agent.errors import HubbubError
from stream_processor.storage.base import Store


async def read_all_models[Model: BaseModel](
    store: Store, key: str, model: type[Model]
) -> dict[str, Model]:
    """Return every field of the hash `key`."""
    return _decode_models(key, model, (await store.read_hash(key)).items())


async def read_models[Model: BaseModel](
    store: Store, key: str, model: type[Model], fields: Sequence[str]
) -> dict[str, Model]:
    """Return those `fields` of the hash `key` that exist."""
    values = await store.read_fields(key, fields)
    return _decode_models(key, model, zip(fields, values, strict=True))


def _decode_models[Model: BaseModel](
    key: str, model: type[Model], items: Iterable[tuple[str, bytes | None]]
) -> dict[str, Model]:
    try:
        return {field: model.model_validate_json(value) for field, value in items if value}
    except ValidationError:
        raise HubbubError(f"{key} has a format that this release cannot read") from None

"""Turns the generations of an append-only file into one history for each namespace.

The first generation continues the base snapshot, so its commands are copied as is. The results
in later ones were computed from a partial log, so only their inputs are taken: see `inputs`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from deploy.redis_recovery.aof import Command, Transaction
from deploy.redis_recovery.image import NamespaceImage, decode_fields
from deploy.redis_recovery.inputs import InputMerger
from deploy.redis_recovery.rdb import SnapshotEntry
from stream_processor.settings.namespace import FIXED_SECTIONS
from stream_processor.storage import keys
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.keys import CREDENTIALS

type Scope = tuple[int, bytes]  # a database number and a namespace's key prefix

NAMESPACE_PREFIX = re.compile(rb"hubbub:\{[^}]*\}:")


async def merge_generations(
    base: Iterable[SnapshotEntry], transactions: Sequence[Transaction], broker_users: set[str]
) -> list[Command]:
    """Return the commands that replace `transactions`. `broker_users` have Mosquitto accounts."""
    base_entries: dict[Scope, list[SnapshotEntry]] = defaultdict(list)
    for entry in base:
        base_entries[entry.database, _get_prefix(entry.key)].append(entry)
    histories, dropped_scopes = _group_by_scope(transactions, base_entries.keys())

    commands: list[Command] = []
    for scope, history in histories.items():
        database, prefix = scope
        image = NamespaceImage(prefix)
        if scope in dropped_scopes:
            image.commands += [(b"DEL", entry.key) for entry in base_entries[scope]]
        else:
            await image.load_base(base_entries[scope])
        if history:
            await _merge_history(image, history)
            await _delete_revoked_credentials(
                image, history, transactions[-1].generation, broker_users
            )
        commands += [(b"SELECT", b"%d" % database), *image.commands]
    return commands


def _get_prefix(key: bytes) -> bytes:
    return match[0] if (match := NAMESPACE_PREFIX.match(key)) else b""


def _group_by_scope(
    transactions: Iterable[Transaction], base_scopes: Iterable[Scope]
) -> tuple[dict[Scope, list[Transaction]], set[Scope]]:
    """Return each scope's transactions since it was last dropped, and the dropped scopes."""
    histories: dict[Scope, list[Transaction]] = {scope: [] for scope in base_scopes}
    dropped_scopes: set[Scope] = set()
    for transaction in transactions:
        name, *arguments = transaction.commands[0]
        scope = transaction.database, _get_prefix(arguments[0] if arguments else b"")
        if name in (b"FLUSHALL", b"FLUSHDB"):
            scopes = [other for other in histories if name == b"FLUSHALL" or other[0] == scope[0]]
        elif name == b"UNLINK" and scope[1]:  # only `hubbub drop` sends it
            scopes = [scope]
        else:
            histories.setdefault(scope, []).append(transaction)
            continue
        dropped_scopes.update(scopes)
        histories.update({dropped_scope: [] for dropped_scope in scopes})
    return histories, dropped_scopes


async def _merge_history(image: NamespaceImage, history: Sequence[Transaction]) -> None:
    copied_generation: int | None = history[0].generation
    # A generation that found no `meta` created its own, possibly with other fixed settings.
    created = [
        (transaction.generation, meta)
        for transaction in history
        if transaction.is_multi
        and "secret" in (meta := _collect_fields(image, transaction, keys.META))
    ]
    if created:
        (first_generation, first_meta), (_, last_meta) = created[0], created[-1]
        is_compatible = _get_fixed_values(first_meta) == _get_fixed_values(last_meta)
        if first_generation != copied_generation or not is_compatible:
            copied_generation, writes = None, WriteBatch()
            writes.set_fields(keys.META, last_meta)
            await image.apply_writes(writes)

    merger = InputMerger(image, await image.store.read_hash(keys.OFFSETS))
    for generation, transactions in groupby(history, lambda transaction: transaction.generation):
        if generation == copied_generation:
            await merger.copy_generation(transactions)
        else:
            await merger.merge_generation(transactions)


def _collect_fields(image: NamespaceImage, transaction: Transaction, key: str) -> dict[str, bytes]:
    fields: dict[str, bytes] = {}
    for command in transaction.commands:
        if command[0] == b"HSET" and image.get_key(command) == key:
            fields |= decode_fields(command)
    return fields


def _get_fixed_values(meta: Mapping[str, bytes]) -> list[object]:
    settings = json.loads(meta["settings"])
    return [meta["partitions"], *(settings[name] for name in FIXED_SECTIONS)]


async def _delete_revoked_credentials(
    image: NamespaceImage,
    history: Iterable[Transaction],
    last_generation: int,
    broker_users: set[str],
) -> None:
    """Delete the credentials that a restart had lost, unless the device has a broker account.

    Revoking a lost credential changed nothing in Redis, so only the broker has a trace of it.
    """
    is_lost: dict[str, bool] = {}
    for transaction in history:
        was_skipped = transaction.is_multi and transaction.generation < last_generation
        is_lost |= dict.fromkeys(_collect_fields(image, transaction, CREDENTIALS), was_skipped)
    writes = WriteBatch()
    writes.delete_fields(
        CREDENTIALS,
        (device for device in is_lost if is_lost[device] and device not in broker_users),
    )
    await image.apply_writes(writes)

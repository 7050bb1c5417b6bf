"""The store on Redis 6.2 or later."""

import re
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import msgpack
from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from edge_agent.errors import HubbubError
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.base import VersionCheck, WriteBatch

TIMEOUT_S = 20
MAX_CONNECTIONS = 16
PAGE_SIZE = 2000

# A Redis at `maxmemory` refuses a script's first write if that could add data, and otherwise lets
# the script finish. Deleting a missing key first therefore lifts the limit for one script.
IGNORE_MAXMEMORY = "redis.call('DEL', KEYS[1] .. ':unused')"

# Lua cannot roll back, so every version and every key's type is checked before the first write.
COMMIT_SCRIPT = """
local prefix, checks, commands = KEYS[1], cmsgpack.unpack(ARGV[1])
for _, check in ipairs(checks) do
    if tonumber(redis.call('HGET', prefix .. check[1], check[2]) or 0) ~= check[3] then
        return 0
    end
end
local types = {H = 'hash', L = 'list', R = 'list', X = 'stream', Z = 'zset', G = 'zset'}
local expected_types = {}
for _, command in ipairs(commands) do
    command[2] = prefix .. command[2]
    expected_types[command[2]] = types[string.sub(command[1], 1, 1)] or expected_types[command[2]]
    if command[1] == 'XNUMBERED' or command[1] == 'XCOUNTED' then
        expected_types[prefix .. command[3]] = 'hash'
    end
end
for key, expected in pairs(expected_types) do
    local actual = redis.call('TYPE', key).ok
    if actual ~= expected and actual ~= 'none' then
        return redis.error_reply(
            'WRONGTYPE ' .. key .. ' is a ' .. actual .. ', expected a ' .. expected)
    end
end
for _, check in ipairs(checks) do
    if check[4] ~= check[3] then
        redis.call('HSET', prefix .. check[1], check[2], check[4])
    end
end
for _, command in ipairs(commands) do
    if command[1] == 'XNUMBERED' then
        local number = redis.call('HINCRBY', prefix .. command[3], command[4], 1)
        redis.call('XADD', command[2], number, 'event', command[5])
    elseif command[1] == 'XCOUNTED' then
        local number = redis.call('HINCRBY', prefix .. command[3], command[4], 1)
        local event = command[5] .. number .. command[6]
        redis.call('XADD', command[2], 'MAXLEN', command[7], '*', 'event', event)
    else
        redis.call(unpack(command))
    end
end
return 1
"""

# The client has a fixed cost for each command, so many small reads are sent as one script.
READ_KEYS_SCRIPT = """
local prefix, replies, names = KEYS[1], {}, cmsgpack.unpack(ARGV[2])
for index, name in ipairs(names) do
    replies[index] = redis.call(ARGV[1], prefix .. name, unpack(ARGV, 3))
end
return replies
"""
MIN_KEYS_FOR_SCRIPT = 8  # fewer keys may be large, and a script would copy their values

LEASE_SCRIPT = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return 1
"""


TRANSIENT_ERRORS = (
    OSError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
)
# Transient replies that have no exception class. Redis 6 wraps them when a script gets one.
TRANSIENT_REPLY = re.compile(r"(^|: -)(BUSY|MISCONF|NOREPLICAS|OOM|READONLY|UNBLOCKED)\b")


@contextmanager
def translate_redis_errors() -> Iterator[None]:
    """Raise `ServiceUnavailableError` if a retry may succeed, and else `HubbubError`."""
    try:
        yield
    except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
        raise HubbubError(f"Redis refused the account: {error}") from None
    except (exceptions.RedisError, OSError) as error:
        if isinstance(error.__context__, ssl.SSLCertVerificationError):
            raise HubbubError(f"Redis's certificate is not trusted: {error}") from None
        if isinstance(error, TRANSIENT_ERRORS) or TRANSIENT_REPLY.search(str(error)):
            raise ServiceUnavailableError(f"Redis is unavailable ({error})") from error
        raise HubbubError(f"Redis rejected a command: {error}") from None


class RedisStore:
    """Implements `Store`.

    With `allow_oom`, commits and leases succeed although Redis is at `maxmemory`. That is for a
    namespace whose log is in the same Redis, where only a commit can free memory. The excess is
    bounded, because appends to the log are still refused.
    """

    def __init__(
        self,
        url: str,
        namespace: str,
        data_directory: Path = Settings.model_fields["data_directory"].default,
        *,
        allow_oom: bool = False,
    ) -> None:
        self.history_path = data_directory.expanduser().absolute() / namespace
        try:
            # No retries: a commit that is sent twice would be reported as a conflict.
            pool = BlockingConnectionPool.from_url(
                url if "://" in url else f"redis://{url}",
                retry=Retry(NoBackoff(), 0),
                protocol=2,
                max_connections=MAX_CONNECTIONS,
                socket_timeout=TIMEOUT_S,
                socket_connect_timeout=TIMEOUT_S,
            )
        except ValueError:
            raise HubbubError("the Redis URL should look like redis://host:6379") from None
        self.client: Any = Redis.from_pool(pool)
        self.prefix = keys.build_prefix(namespace)
        preamble = IGNORE_MAXMEMORY if allow_oom else ""
        self._run_commit = self.client.register_script(preamble + COMMIT_SCRIPT)
        self._run_read = self.client.register_script(READ_KEYS_SCRIPT)
        self._run_lease = self.client.register_script(preamble + LEASE_SCRIPT)

    async def commit(self, writes: WriteBatch, checks: Sequence[VersionCheck] = ()) -> bool:
        # One packed argument costs far less than thousands. Redis's msgpack has no binary type.
        packer = msgpack.Packer(use_bin_type=False)
        payload = packer.pack(list(checks)) + packer.pack(writes.commands)
        with translate_redis_errors():
            return bool(await self._run_commit([self.prefix], [payload]))

    async def read_hash(self, key: str) -> dict[str, bytes]:
        fields: dict[str, bytes] = {}
        cursor = None
        with translate_redis_errors():
            while cursor != 0:
                cursor, page = await self.client.hscan(
                    self.prefix + key, cursor or 0, count=PAGE_SIZE
                )
                fields.update(zip(map(bytes.decode, page), page.values(), strict=True))
        return fields

    async def read_hashes(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        return [
            dict(zip(map(bytes.decode, pairs[::2]), pairs[1::2], strict=True))
            for pairs in await self._read_with_script("HGETALL", keys)
        ]

    async def list_fields(self, key: str) -> list[str]:
        with translate_redis_errors():
            return [field.decode() for field in await self.client.hkeys(self.prefix + key)]

    async def read_fields(self, key: str, fields: Sequence[str]) -> list[bytes | None]:
        with translate_redis_errors():
            return list(await self.client.hmget(self.prefix + key, fields)) if fields else []

    async def read_positions(self, key: str) -> list[tuple[str, float, float]]:
        with translate_redis_errors():
            members = await self.client.zrange(self.prefix + key, 0, -1)
            positions = await self.client.geopos(self.prefix + key, *members) if members else []
        return [(member.decode(), *at) for member, at in zip(members, positions, strict=True) if at]

    async def read_lists(
        self, keys: Sequence[str], first: int = 0, last: int = -1
    ) -> list[list[bytes]]:
        if len(keys) >= MIN_KEYS_FOR_SCRIPT:
            return await self._read_with_script("LRANGE", keys, first, last)
        with translate_redis_errors():
            return [await self.client.lrange(self.prefix + key, first, last) for key in keys]

    async def _read_with_script(
        self, command: str, keys: Sequence[str], *arguments: int
    ) -> list[Any]:
        replies = []
        with translate_redis_errors():
            for start in range(0, len(keys), PAGE_SIZE):
                names = msgpack.packb(keys[start : start + PAGE_SIZE])
                replies += await self._run_read([self.prefix], [command, names, *arguments])
        return replies

    async def read_stream(
        self, key: str, after: str, timeout_s: float, max_count: int | None = None
    ) -> list[tuple[str, bytes]]:
        block_ms = round(min(timeout_s, TIMEOUT_S / 2) * 1000) or None
        with translate_redis_errors():
            streams = await self.client.xread({self.prefix + key: after}, max_count, block_ms)
        return [
            (entry_id.decode(), body[b"event"])
            for _, events in streams
            for entry_id, body in events
        ]

    async def read_last_stream_id(self, key: str) -> str:
        with translate_redis_errors():
            newest = await self.client.xrevrange(self.prefix + key, count=1)
        return str(newest[0][0].decode()) if newest else "0-0"

    async def acquire_lease(self, key: str, holder: str, ttl_s: float) -> bool:
        with translate_redis_errors():
            return bool(await self._run_lease([self.prefix + key], [holder, round(ttl_s * 1000)]))

    async def delete_all(self) -> bool:
        cursor, had_keys = None, False
        with translate_redis_errors():
            while cursor != 0:
                cursor, page = await self.client.scan(cursor or 0, self.prefix + "*", PAGE_SIZE)
                if page:
                    had_keys = True
                    await self.client.unlink(*page)
        return had_keys

    async def close(self) -> None:
        await self.client.aclose()


@asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[RedisStore]:
    """Open the namespace's store. No connection is made before the first call."""
    store = RedisStore(
        settings.redis, settings.namespace, settings.data_directory, allow_oom=not settings.kafka
    )
    try:
        yield store
    finally:
        await store.close()


async def find_namespaces_with_credentials(settings: Settings) -> set[str]:
    """Return every namespace that has credentials in the Redis of `settings`."""
    pattern = keys.build_prefix("*") + keys.CREDENTIALS
    # A device name can end another key with the same suffix, so the whole key is matched.
    expression = re.compile(re.escape(pattern).replace(r"\*", r"([\w-]+)").encode())
    async with open_store(settings) as store:
        with translate_redis_errors():
            names = [name async for name in store.client.scan_iter(pattern, PAGE_SIZE)]
    return {match[1].decode() for name in names if (match := expression.fullmatch(name))}

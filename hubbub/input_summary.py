"""Counts the devices in a command's input files, by where their names come from."""

from collections.abc import Iterable, Iterator

from edge_agent.errors import HubbubError
lazy from stream_processor.formats import SampleBatch
lazy from stream_processor.formats.devices import DeviceSource

MAX_LISTED_DEVICES = 3


class InputSummary:
    """The devices of the batches that have passed through `observe_batches`."""

    def __init__(self) -> None:
        self._sources: dict[str, DeviceSource] = {}
        self._has_commands = False

    def observe_batches(self, batches: Iterable[SampleBatch]) -> Iterator[SampleBatch]:
        """Yield `batches` unchanged."""
        for batch in batches:
            for device in batch.samples["device"].unique():
                self._sources[device] = batch.device_sources.get(device, DeviceSource.CONTENT)
            self._has_commands |= bool(batch.commands)
            yield batch

    def build_fields(self) -> dict[str, object]:
        """Return the entries `devices` and `devices_named_by` of summary.json."""
        counts = {source.value: len(names) for source, names in self._group_devices().items()}
        return {"devices": len(self._sources), "devices_named_by": counts}

    def format_devices(self) -> str:
        """Return a sentence such as `Found 2 devices: 2 named by directory name (ana, ben).`"""
        descriptions = []
        for source, names in self._group_devices().items():
            ellipsis = ["..."] if len(names) > MAX_LISTED_DEVICES else []
            examples = ", ".join(names[:MAX_LISTED_DEVICES] + ellipsis)
            descriptions.append(f"{len(names):,} named by {source.value} ({examples})")
        noun = "device" if len(self._sources) == 1 else "devices"
        return f"Found {len(self._sources):,} {noun}: {'; '.join(descriptions) or 'no samples'}."

    def has_input(self) -> bool:
        """Return whether the batches had a valid sample or a command."""
        return bool(self._sources) or self._has_commands

    def require_input(self) -> None:
        """Raise `HubbubError` unless `has_input` is true."""
        if not self.has_input():
            raise HubbubError("the input has no row that can be used")

    def _group_devices(self) -> dict[DeviceSource, list[str]]:
        groups: dict[DeviceSource, list[str]] = {}
        for device, source in sorted(self._sources.items()):
            groups.setdefault(source, []).append(device)
        return groups

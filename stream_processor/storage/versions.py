"""The versions of the private keys' format. docs/storage.md lists every stored format."""

FORMAT_VERSION = 2

# Each part of a device's state has its own layout version. A released part that changes gets a new
# version, and a migration that converts the stored states and their snapshots.
STATE_PART_VERSIONS = {"identity": 1, "mobility": 1, "environment": 1, "noise": 1, "exposure": 1}

"""The payload of the claim topic, which names the namespace that owns the unscoped topics."""

import math
from typing import Literal

from pydantic import BaseModel, ValidationError


class Claim(BaseModel):
    """A proposed or confirmed claim of `namespace` to the unscoped topics."""

    v: Literal[1] = 1
    namespace: str
    confirmed_at_s: float | None = None  # Unix time; None in a proposal

    @property
    def rank(self) -> float:
        """The lower rank wins: the oldest confirmed claim, and any confirmed over a proposal."""
        return math.inf if self.confirmed_at_s is None else self.confirmed_at_s


def parse_claim(payload: bytes) -> Claim | None:
    """Return None for an empty `payload`, which releases the claim, and for a malformed one."""
    try:
        return Claim.model_validate_json(payload)
    except ValidationError:
        return None

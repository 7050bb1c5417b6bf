"""Settings of the dashboard, the sensing page and the report."""

import hashlib

from pydantic import Field

from stream_processor.settings.section import Section

DEFAULT_CONSENT_TEXT = (
    "While you measure, this page sends the study your position and the sound level, with the light"
    " level and charging state if available. No audio is stored or sent. The study's operator can"
    " see your track. Public results combine several phones and name none of them. You can download"
    " your data, or withdraw and delete it, at any time."
)


class WebSettings(Section):
    public_url: str | None = Field(
        None,
        pattern=r"^https?://[^\s/#?]+(/[^\s#?]*)?$",
        description="The dashboard's address as phones reach it, for invitations",
    )
    consent_text: str = Field(
        DEFAULT_CONSENT_TEXT,
        min_length=1,
        max_length=50_000,
        description="The plain text that a volunteer accepts on the sensing page",
    )
    sample_interval_s: float = Field(
        5, ge=1, le=300, description="Seconds between the sensing page's samples"
    )
    tiles_url: str | None = Field(
        None,
        pattern=r"^https?://[A-Za-z0-9.:-]+/\S*$",
        description="The URL template of a background map, such as https://host/{z}/{x}/{y}.png",
    )
    tiles_credit: str = Field(
        "", max_length=200, description="The attribution of the background map"
    )
    lden_limit_db: float = Field(
        55, ge=0, le=150, description="Reports list the cells whose Lden exceeds this level"
    )
    lnight_limit_db: float = Field(
        50, ge=0, le=150, description="Reports list the cells whose Lnight exceeds this level"
    )

    @property
    def consent_version(self) -> str:
        """A digest of `consent_text`, so that any change to the text is a new version."""
        return hashlib.sha256(self.consent_text.encode()).hexdigest()[:12]

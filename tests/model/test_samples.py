"""A file's rows and a phone's messages are validated by the same rules."""

import json

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from edge_agent import limits, schema
from stream_processor.ingest.validation import validate_message
from stream_processor.model.samples import SAMPLE_COLUMNS, build_rejection_expression
from stream_processor.settings import Settings

NOW_S = 1_780_000_000
SETTINGS = Settings()
LATEST_TIME_S = NOW_S + schema.MAX_FUTURE_OFFSET_S
# Each strategy holds a valid value and the values on both sides of each bound.
SAMPLES = st.fixed_dictionaries(
    {
        "time": st.sampled_from(
            [
                NOW_S,
                None,
                *(t + d for t in (schema.MIN_TIME_S, LATEST_TIME_S) for d in (-1, 0, 1)),
            ]
        ),
        "lat": st.sampled_from([48.1, None, 0.0, 90.0, -90.0, 90.1, -90.1]),
        "lon": st.sampled_from([11.5, None, 0.0, 180.0, -180.0, 180.1, -180.1]),
        "activity": st.sampled_from([*schema.ACTIVITIES, None, "flying"]),
        "label": st.sampled_from([None, *("é" * (limits.MAX_LABEL_LENGTH + n) for n in (0, 1))]),
    }
)


@given(device=st.sampled_from(["phone", "x" * 64, "x" * 65, "a/b"]), sample=SAMPLES, data=st.data())
def test_table_and_message_validation_give_the_same_code(device, sample, data):
    # With several invalid fields either code is right, so at most one group of fields varies.
    varied = data.draw(st.sampled_from([(), ("time",), ("lat", "lon"), ("activity",), ("label",)]))
    device = "phone" if varied else device
    sample = {"time": NOW_S, "lat": 48.1, "lon": 11.5} | {name: sample[name] for name in varied}

    ack = validate_message(device, json.dumps(sample).encode(), NOW_S * 1000, SETTINGS).ack
    row = sample | {"device": device, "time": sample["time"] and sample["time"] * 1000}
    table = pl.DataFrame([row], schema=SAMPLE_COLUMNS)

    expected = ack.refused[0].code if ack.refused else None
    assert table.select(build_rejection_expression(NOW_S * 1000)).item() == expected

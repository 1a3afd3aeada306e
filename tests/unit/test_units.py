"""Rates, sizes and durations."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringlab.config import units
from ringlab.config.units import format_rate, parse_duration, parse_rate, parse_size
from ringlab.errors import Refusal


@pytest.mark.parametrize(
    ("parse", "texts", "value"),
    [
        (parse_rate, ["40Gbit", "40gbit", "40 Gbit/s", "40G", " 40g ", "40GBIT", "40Gb/s", "40000Mbit"], 40 * 10**9),
        (parse_rate, ["2.5Gbit", "2500000000bit"], 2_500_000_000),
        (parse_size, ["200GiB", "200g", "200 Gi"], 200 << 30),
        (parse_size, ["1.5GB", "1500 mb", "1500000000B"], 1_500_000_000),
        (parse_duration, ["2h", "2:00:00", "120m", "1h 60m", "7200 Seconds"], 7200),
        (parse_duration, ["1-12:00:00", "1.5d", "36:00:00"], 129_600),
        (parse_duration, ["128.086ms"], 0.128086),
    ],
)
def test_spellings_agree(parse, texts, value):
    assert [parse("key", text) for text in texts] == [value] * len(texts)


@pytest.mark.parametrize(
    ("parse", "text", "advice"),
    [
        (parse_rate, "40Gbps", "Write key=40Gbit for 40 gigabits"),
        (parse_rate, "40GB/s", "not clearly in bits"),
        (parse_rate, "40Gibit", "not clearly in bits"),
        (parse_rate, "40", "no unit"),
        (parse_rate, "0", "key=null"),
        (parse_rate, "1bit", "outside 100kbit to 4Tbit"),
        (parse_rate, "-1Gbit", "not a rate"),
        (parse_rate, "1,5Gbit", "not a rate"),
        (parse_size, "200", "512MiB"),
        (parse_duration, "90", "key=90s"),
        (parse_duration, "10:00", "key=10h00m or key=10m00s"),
        (parse_duration, "0s", "no time"),
        (parse_duration, "2 fortnights", "not a duration"),
    ],
)
def test_the_unclear_is_refused_with_advice(parse, text, advice):
    with pytest.raises(Refusal, match=advice):
        parse("key", text)


@given(st.integers(units.MIN_RATE_BPS // 8, units.MAX_RATE_BPS // 8))
def test_a_written_rate_reads_back(rate_bytes):
    assert parse_rate("bw", format_rate(rate_bytes * 8)) == rate_bytes * 8


@given(
    st.text("0123456789.:- kKmMgGbBitpsh/dé", max_size=12), st.sampled_from([parse_rate, parse_size, parse_duration])
)
def test_any_text_is_a_positive_value_or_a_refusal(text, parse):
    with contextlib.suppress(Refusal):
        assert parse("key", text) > 0

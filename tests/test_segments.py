"""Counting the parts of a text message."""

import pytest

from postbell.schema.segments import count_segments

from .test_providers_rig import public


def test_the_public_vectors_pass():
    cases = public("vectors/sms_segments.json")["cases"]
    assert len(cases) == 48
    for case in cases:
        assert count_segments(case["body"]) == (case["encoding"], case["segments"]), case["name"]


def test_the_alphabet_is_the_public_one():
    vectors = public("vectors/sms_segments.json")
    alphabet = {chr(n) for n in range(0x2100) if count_segments(chr(n)).encoding == "GSM-7"}
    assert alphabet == set(vectors["gsm7_basic"] + vectors["gsm7_extension"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ("GSM-7", 1)),
        ("`", ("UCS-2", 1)),
        ("x" * 151 + "€" + "x" * 153, ("GSM-7", 2)),
        ("x" * 152 + "€" + "x" * 152, ("GSM-7", 3)),
        ("x" * 65 + "😀" + "x" * 67, ("UCS-2", 2)),
        ("x" * 66 + "😀" + "x" * 66, ("UCS-2", 3)),
        ("€" * 153, ("GSM-7", 3)),
    ],
    ids=range(7),
)
def test_a_pair_is_never_split_between_parts(text, expected):
    assert count_segments(text) == expected

"""What the property tests share: their settings, and values that favour what has broken parsers."""

import asyncio
import json
from functools import wraps

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

MARK = "hush4711"  # stands for private text in a body
AWKWARD = [
    *("", " ", "\0", "a\0b", "\ud800", "😀", "\ufeff", "\n", '"', "\\", "%c", "%", "{{ x }}", "x" * 300),
    *("7", "7.0", "-1", "1e999", "nan", "١٢٣", "²", "9" * 5000, "true", "null", MARK, f"{MARK}@example.com"),
    *("2026-01-01", "2026-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"),
]
texts = st.sampled_from(AWKWARD) | st.text(max_size=8)
numbers = st.sampled_from([0, -1, 2**31, 2**63, 10**400, 0xD800, 1e308, 5e-324]) | st.integers() | st.floats()
scalars = st.none() | st.booleans() | numbers | texts
values = scalars | st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


def examples(number):
    return settings(
        max_examples=number,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


async def holds(promise):
    """Check an async property against servers that the test has set up once, on this loop."""
    loop, inner = asyncio.get_running_loop(), promise.hypothesis.inner_test

    @wraps(inner)
    def on_loop(*arguments, **keywords):
        asyncio.run_coroutine_threadsafe(inner(*arguments, **keywords), loop).result()

    promise.hypothesis.inner_test = on_loop
    await asyncio.to_thread(promise)


def changed(good, *more_keys):
    """A good object with a few fields replaced, so that most examples get past the first check."""
    keys = st.sampled_from([*good, *more_keys])
    return st.dictionaries(keys, values, max_size=2).map(lambda changes: good | changes)


def as_json(value):
    return json.dumps(value).encode()


@st.composite
def damaged(draw, bodies):
    """The bytes as they are, or with a stretch replaced."""
    body = draw(bodies)
    if draw(st.integers(0, 3)):
        return body
    start = draw(st.integers(0, len(body)))
    patch = draw(st.binary(max_size=3) | st.sampled_from([b"\xff", b"\0", b'"', b"\r", b"[" * 5000]))
    return body[:start] + patch + body[start + draw(st.sampled_from([0, 1, 5, len(body)])) :]

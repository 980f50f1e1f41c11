"""Whatever a file holds, it is imported or refused with its name and a cause, and none of it is quoted."""

import csv
import io
import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postbell.config.columns import ID_ALIASES
from postbell.operations.campaigns.audience import ids_in_file
from postbell.operations.devices import import_devices
from postbell.operations.files import read_rows
from postbell.operations.imports import import_recipients, import_subscribers
from postbell.operations.intake import send_file
from postbell.operations.preference_import import import_preferences
from postbell.operations.suppress import import_suppressions
from postbell.schema.errors import PostbellError

from .arbitrary import MARK, as_json, changed, damaged, examples, holds


async def store_audience(runtime, path):
    await runtime.database.rows("SELECT %(ids)s::jsonb", ids=list(ids_in_file(path)))


READERS = {
    "recipients": (
        import_recipients,
        {"id": "7", "name": MARK, "email": "a@example.com", "phone": "+12025550111", "plan": MARK},
        ("locale", "timezone", "active", "attributes", "sms_enabled"),
    ),
    "preferences": (
        import_preferences,
        {"id": "7", "channel": "email", "enabled": "no"},
        ("category", "event_type", "origin", "changed_at", "opted_out"),
    ),
    "devices": (
        import_devices,
        {"id": "7", "platform": "android", "token": MARK},
        ("app_version", "registered_at", "replaces"),
    ),
    "suppressions": (partial(import_suppressions, kind="dead"), {"email": f"{MARK}@example.com"}, ("date",)),
    "subscribers": (partial(import_subscribers, topic="news"), {"id": "7", "name": MARK}, ()),
    "audience": (store_audience, {"id": "7", "name": MARK}, ()),
    "events": (send_file, {"type": "t", "user_id": "7", "data": {"code": MARK}}, ("id", "channels")),
}


def as_table(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(errors="surrogatepass")


def as_lines(rows):
    return b"\n".join(map(as_json, rows))


def files(good, more_keys):
    rows = st.lists(changed(good, *more_keys), min_size=1, max_size=2)
    return damaged(st.one_of(rows.map(save) for save in (as_lines, as_table, as_json)))


async def test_any_file_is_imported_or_refused_with_a_cause(shop):
    await shop.open()
    imported = set()

    @examples(80)
    @given(st.fixed_dictionaries({name: files(good, more) for name, (_, good, more) in READERS.items()}))
    async def each_reader(contents):
        for name, (read, _, _) in READERS.items():
            path = shop.write(name, contents[name])
            refusal = None
            try:
                await read(shop.runtime, path)
                imported.add(name)
            except PostbellError as error:
                refusal = str(error)
            assert refusal is None or (refusal.startswith(str(path)) and MARK not in refusal)

    await holds(each_reader)
    assert imported == set(READERS)
    with pytest.raises(PostbellError, match="line 2: event_type: holds a NUL"):
        await import_preferences(
            shop.runtime, shop.write("nul", "id,channel,event_type\n7,sms,a\0b"), opt_outs=True
        )


cells = st.text(st.sampled_from("ab ,;|\t\"'\n\rü😀"), max_size=6).map(lambda text: f"<{text}>")


@examples(150)
@given(
    st.lists(st.fixed_dictionaries({"id": cells, "name": cells}), min_size=1, max_size=3),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([b"", b"\xef\xbb\xbf", b"\r\n\r\n", b"Our customers, 2027\r\n"]),
)
def test_every_way_of_saving_rows_reads_the_same(tmp_path, rows, separator, quoting, above):
    path = tmp_path / "rows"
    table = above + as_table(rows, delimiter=separator, quoting=quoting)
    for content in (table, as_lines(rows), as_json(rows), json.dumps(rows, indent=2).encode()):
        path.write_bytes(content)
        assert [row.fields for row in read_rows(path, ID_ALIASES, "id")] == rows

"""Recipient and audience files, as people really save them."""

import pytest

from postbell.operations.campaigns.audience import ids_in_file
from postbell.operations.imports import import_recipients
from postbell.schema.errors import PostbellError

CLEAN = (
    'id,name,email,phone,locale,timezone\n7,"Müller, Jörg",j@example.com,+12025550112,de-AT,Europe/Vienna\n'
)
JOERG = ("7", "Müller, Jörg", "j@example.com", "+12025550112", "de-AT", "Europe/Vienna", True, {})


async def imported(shop, content, **options):
    shop.sql("DELETE FROM postbell.recipients")
    await import_recipients(shop.runtime, shop.write("people", content), **options)
    return people(shop)


def people(shop):
    query = "SELECT id, name, email, phone, locale, timezone, active, attributes FROM postbell.recipients"
    return [tuple(row.values()) for row in shop.sql(query)]


async def test_every_way_of_saving_a_file_reads_the_same(shop):
    await shop.open()
    as_json = (
        '{"userId": 7, "name": "Müller, Jörg", "email": "j@example.com", "phone": "+1 202 555 0112",'
        ' "locale": "de_AT", "timeZone": "Europe/Vienna"}'
    )
    for content in (
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Customers, January\n\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN + CLEAN,
        CLEAN.replace("\n7,", "\n7.0,"),
        "sep=;\nUser ID;Name;E-Mail;Phone Number;Locale;Time Zone;\n"
        " 7 ;Müller, Jörg; j@example.com ;001 (202) 555-0112;DE_at;europe/vienna;\n",
        "id\tname\temail\tphone\tlocale\ttimezone\n"
        "7\tMüller, Jörg\tj@example.com\t'+12025550112\tde-AT\tEurope/Vienna",
        f"\ufeff\r\n{as_json}\r\n\r\n",
        f"[\n{as_json}\n]",
    ):
        assert await imported(shop, content) == [JOERG], content


async def test_a_bad_row_is_named_by_line_and_nothing_is_imported_unless_asked(shop):
    await shop.open()
    content = (
        "Title\n" + CLEAN + "8,,not-an-address,,,\n\n9,,,555-0112,,Mars/Base\n,Nobody,,,,\n10,a,b,c,d,e,f\n"
    )
    with pytest.raises(PostbellError) as raised:
        await imported(shop, content)
    assert [line.partition(", ")[2] for line in str(raised.value).splitlines()[:-1]] == [
        "line 4: email: is not one email address",
        "line 6: phone: needs a + and the country code, as in +12025550111;"
        " timezone: is not an IANA time zone such as Europe/Vienna",
        "line 7: id: is required",
        "line 8: 7 cells under 6 headings; quote a cell that holds ','",
    ]
    assert people(shop) == []
    assert await imported(shop, content, skip_bad=True) == [JOERG]


async def test_a_file_that_cannot_be_read_safely_says_why(shop):
    await shop.open()
    for content, cause in (
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("name,email\nA,a@example.com\n", "no header with a column id"),
        ("id,email,E-Mail\n", "two columns mean email"),
        ('id,name\n1,"Ann\n2,Bob\n', "line 2: its quotes do not pair up"),
        (CLEAN + "Exported in January\n", "line 3: one cell under 6 headings"),
        ("id,name\n1.23457E+15,Ann\n", "a spreadsheet has rounded it"),
        ("id,unsubscribed\n1,yes\n", "give consent as true or false"),
        ('{"id": 1, "plan": "a\\u0000"}', "NUL"),
    ):
        with pytest.raises(PostbellError, match=cause):
            await imported(shop, content)


async def test_a_later_import_changes_only_its_own_columns_and_records_consent(shop):
    await shop.open()
    await imported(shop, CLEAN)
    for content in ("id,Plan,VIP,SMS Enabled\n7,pro,FALSE,no\n", "id,phone,plan,sms_enabled\n7,,,no\n"):
        await import_recipients(shop.runtime, shop.write("more.csv", content))
    assert people(shop) == [(*JOERG[:3], None, *JOERG[4:7], {"vip": False})]
    assert shop.sql("SELECT recipient_id, channel, enabled, origin FROM audit.consent") == [
        {"recipient_id": "7", "channel": "sms", "enabled": False, "origin": "profiles:more.csv"}
    ]


@pytest.mark.parametrize(
    "content",
    ["id\n7\n1234567\n", "```csv\nid\n7\n1234567\n```\n", '{"id": " 7 "}\n{"userId": 1234567.0}\n'],
)
def test_an_audience_names_the_same_people_however_it_is_written(tmp_path, content):
    (path := tmp_path / "people").write_text(content)
    assert list(ids_in_file(path)) == ["7", "1234567"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        ('id\n"1,234,567"\n', "line 2: id: has thousands separators"),
        ("customer\n7\n", "It may also be: recipient, recipient_id, user_id"),
        ("id,name,User ID\n", "two columns mean id; keep column 1 or 3"),
        ("id,name\n,Ann\n", "line 2: id: is required"),
    ],
)
def test_an_audience_that_could_be_misread_says_why(tmp_path, content, cause):
    (path := tmp_path / "people").write_text(content)
    with pytest.raises(PostbellError, match=cause):
        list(ids_in_file(path))

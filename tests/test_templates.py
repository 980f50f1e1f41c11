"""Layouts, locale filters, declared variables, variants and previews."""

from collections import Counter

import jinja2
import pytest

from postbell.cli.session import load
from postbell.config.document import ConfigError
from postbell.config.jinja import EvaluationError
from postbell.config.message import MessageTemplate, TemplateSource
from postbell.config.rules import Rule
from postbell.operations.preview import preview
from postbell.schema.errors import PostbellError

from .harness import note


def render(source, value, locale, zone="UTC", language="en"):
    template = MessageTemplate(TemplateSource("t", language, "sms", {"text": "{{ data.x|" + source + " }}"}))
    text = template.render({"data": {"x": value}, "recipient": {"locale": locale, "timezone": zone}})["text"]
    return text.replace("\xa0", " ").replace("\u202f", " ")


@pytest.mark.parametrize(
    ("source", "value", "locale", "zone", "expected"),
    [
        ("money('EUR')", 1234.5, "de", "UTC", "1.234,50 €"),
        ("money('usd')", "19.99", "en-US", "UTC", "$19.99"),
        ("money('EUR', minor=true)", 1999, None, "UTC", "€19.99"),
        ("money('JPY', minor=true)", 1999, "xx-YY", "UTC", "¥1,999"),
        ("number", 1234567.8912, "en-IN", "UTC", "12,34,567.8912"),
        ("date('long')", "2027-03-01T23:30:00Z", "de-AT", "Europe/Vienna", "2. März 2027"),
        ("date", "2027-03-01", "en", "America/Los_Angeles", "Mar 1, 2027"),
        ("time", "2027-03-01T23:30:00Z", "en-US", "America/New_York", "6:30 PM"),
        ("time", 1803943800000, "fr", "Europe/Paris", "00:30"),
        ("datetime('yyyy-MM-dd HH:mm')", "2027-03-01T23:30:00", "en", "Asia/Tokyo", "2027-03-01 23:30"),
        ("plural(one='# item', other='# items')", 1, "ja", "UTC", "1 item"),
        ("plural(zero='none', one='# item', other='# items')", [], "en", "UTC", "none"),
    ],
)
def test_filters_follow_the_recipients_locale_and_zone(source, value, locale, zone, expected):
    assert render(source, value, locale, zone) == expected


def test_plurals_follow_the_language_of_the_text():
    forms = "plural(one='# plik', few='# pliki', many='# plików', other='# pliku')"
    assert [render(forms, n, "pl", language="pl") for n in (1, 22, 25)] == ["1 plik", "22 pliki", "25 plików"]


@pytest.mark.parametrize(
    ("source", "value", "cause"),
    [
        ("date", "01/02/2027", "neither ISO 8601"),
        ("money('EUR')", "1,5", "not a number"),
        ("number", None, "data.x is missing"),
    ],
)
def test_a_filter_guesses_nothing(source, value, cause):
    with pytest.raises(EvaluationError, match=cause):
        render(source, value, "en")


def test_a_missing_value_is_named_without_the_keys_that_the_data_chose():
    template = MessageTemplate(
        TemplateSource("t", "en", "sms", {"text": "{{ data.cards[data.code].owner }}"})
    )
    with pytest.raises(EvaluationError, match=r"data\.cards\.\[\.\.\.\]\.owner is missing"):
        template.render({"data": {"code": "4711", "cards": {"4711": {"n": 1}}}})


def test_loops_macros_and_escaping_work_as_in_plain_jinja():
    html = (
        "{% macro cell(x) %}<td>{{ '%3s'|format(x) ~ '&' }}</td>{% endmacro %}"
        "{% for row in data.rows if row.n recursive %}{{ loop.index }}/{{ loop.length }}{{ cell(row.n) }}"
        "{{ loop(row.rows) }}{{ '{0.index}'.format(loop).zfill(2) }}{% else %}none{% endfor %}"
        "{% for n in [1, 2] %}{{ n ~ '-'.join(data.rows|map(attribute='w')|map('string')) }}{% endfor %}"
        "{{ data.rows|join('<br>'|safe, attribute='n') }} {{ data.rows|sum(attribute='w') * 2 ** 2 % 5 }}"
    )
    data = {"rows": [{"n": "<", "w": 1, "rows": [{"n": 2, "rows": []}]}, {"n": 0, "w": 2}]}
    rendered = MessageTemplate(TemplateSource("t", "en", "email", {"html": html})).render({"data": data})
    assert rendered["html"] == jinja2.Template(html, autoescape=True).render(data=data)


def test_variants_are_stable_and_follow_their_weights():
    def rule(variants):
        return Rule(name="r", event="e", channels="email", variants=variants)

    drawn = [rule({"a": 3, "b": 1}).template_for(None, str(n)) for n in range(2000)]
    assert drawn == [rule({"b": 1, "a": 3}).template_for(None, str(n)) for n in range(2000)]
    assert 1400 < Counter(drawn)["a"] < 1600


async def test_a_layout_frames_each_locale_and_escapes_nothing_twice(shop):
    (shop.directory / "templates/layouts").mkdir()
    shop.template(
        "layouts/base",
        email={"html": "<main>{{ content }}</main>{{ recipient.name }}", "text": "{{ content }} Bye"},
    )
    shop.template("layouts/base.de", email={"text": "{{ content }} Tschüss"})
    shop.template(
        "hello.en",
        layout="base",
        email={"subject": "s", "text": "{{ data.x }}", "html": "<b>{{ data.x }}</b>"},
    )
    shop.template("hello.de", email={"subject": "s", "text": "Hallo"})
    project = load(shop.config)
    english = preview(project, "hello", None, {"name": "<N>"}, {"x": "a&b"})["email"]
    assert english == {"subject": "s", "text": "a&b Bye", "html": "<main><b>a&amp;b</b></main>&lt;N&gt;"}
    assert preview(project, "hello", None, {"locale": "de-AT"}, {})["email"]["text"] == "Hallo Tschüss"
    shop.template("hello.de", layout="bsae", email={"subject": "s", "text": "Hallo"})
    with pytest.raises(ConfigError, match="did you mean base"):
        load(shop.config)


async def test_declared_variables_are_checked_defaulted_and_previewed(shop):
    variables = {
        "total": {"type": "number", "example": 12.5},
        "shop": {"default": "Example"},
        "tip": {"required": False},
    }
    text = "{{ data.shop }}: {{ data.total|money('EUR') }}{% if data.tip %}!{% endif %}"
    shop.template("bill", variables=variables, sms={"text": text})
    assert "Example: 12,50" in await shop.cli("preview", "bill", "--locale", "de")
    assert "Other: €3.00!" in await shop.cli(
        "preview", "bill", "--data", '{"total": 3, "shop": "Other", "tip": 1}'
    )
    with pytest.raises(PostbellError, match="total should be of type number"):
        preview(load(shop.config), "bill", None, {}, {"total": "3"})
    assert "data.order_id is missing" in await shop.cli("preview", "order_shipped", fails=True)
    shop.template("bill.de", sms={"text": "{{ data.totl }}"})
    with pytest.raises(ConfigError, match=r"bill\.de\.yaml.*data\.totl is not declared; did you mean total"):
        load(shop.config)


async def test_the_trail_shows_what_was_sent_after_the_file_has_changed_but_no_secret(shop):
    shop.template("other", email={"subject": "Other", "text": "{{ data.title }} {{ data.code }}"})
    shop.add_rule("ab", "note", template=None, variants={"other": 1}, secret="code")
    await shop.start()
    await shop.emit(note("hello", code="top-secret"))
    await shop.settled(1)
    shop.template("other", email={"subject": "Changed", "text": "Changed"})
    assert (await shop.simulator.calls())[0]["text"] == "hello top-secret"
    assert "hello [secret]" in await shop.cli("why", "hello", "--messages")
    assert shop.notifications()[0]["template"] == "other"

"""A bad configuration names file, key and cause. Templates fill in whole or not at all."""

import json

import pytest

from postbell.cli.session import load
from postbell.config.document import ConfigError
from postbell.config.environment import read_environment
from postbell.config.expressions import Expression
from postbell.config.jinja import EvaluationError, MissingVariable
from postbell.config.message import MessageTemplate, TemplateSource
from postbell.config.starter import write_starter
from postbell.config.units import DAY, HOUR, Rate

SECRET = "SG.very-secret-key"


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Change one file of the starter project, and load it."""
    write_starter(tmp_path)
    config = tmp_path / "postbell.yaml"
    config.write_text(config.read_text().replace("webhook_key:", "# webhook_key:"))
    for name in ("SENDGRID_URL", "TWILIO_URL", "CHAT_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    for name in ("SENDGRID_API_KEY", "TWILIO_AUTH_TOKEN"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("TWILIO_ACCOUNT_SID", "AC1")

    def edit(old="", new="", file="postbell.yaml"):
        text = (tmp_path / file).read_text() if (tmp_path / file).exists() else ""
        assert old in text
        (tmp_path / file).write_text(text.replace(old, new, 1))
        project = load(tmp_path / "postbell.yaml")
        project.require_providers(["sendgrid", "twilio"])
        return project

    return edit


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "    expires_in: 2m",
            "    expire_in: 2m",
            "rules[0].expire_in: unknown key; did you mean expires_in?",
        ),
        (
            "default_locale",
            "Default_Locale",
            "postbell.yaml:4: Default_Locale: unknown key; did you mean default_locale?",
        ),
        ("expires_in: 2m", "expires_in: 120", "rules[0].expires_in: should be a duration with its unit"),
        ("10/day", "ten", "channels.email.limits.marketing[0]: should be a rate"),
        ("10/day}", "10/day, marketing: 1/day}", "channels.email.limits.marketing: is given twice"),
        (
            "channels: [sms]",
            "channels: [smss]",
            "rules[0].channels: there is no channel 'smss'; did you mean sms?",
        ),
        ("priority: critical", "priority: top", "there is no priority 'top'"),
        ("kind: twilio", "kind: twillio", "providers.twilio.kind: there is no kind 'twillio'"),
        ("providers: [twilio]", "providers: [twilio, sendgrid]", "do not send to the same kind of address"),
        ("name: sale", "name: login-code", "rules[6]: login-code is given twice"),
        ("data.total >= 1000", "data.total >=", "rules[3].when: unexpected"),
        ("\"'finance'\"", "finance", "rules[3].to: finance is not a variable here"),
        ("channels: [chat]", "channels: [sms]", "no sms section in templates/invoice_overdue.en.yaml"),
        ("${SENDGRID_API_KEY}", "${UNSET_KEY}", "api_key: the environment variable UNSET_KEY is not set"),
        ("${SENDGRID_API_KEY}", f"[{SECRET}]", "providers.sendgrid.api_key: should be"),
        ("${SENDGRID_API_KEY}", f"{SECRET}: x: y", "not valid YAML"),
        ("${SENDGRID_URL}", "${SENDGRID_API_KEY}", "providers.sendgrid.base_url: should be a valid URL"),
        ("api_key:", "apikey:", "providers.sendgrid.apikey: unknown key; did you mean api_key?"),
        ("public_url:", "# public_url:", "marketing email has an unsubscribe link, which needs public_url"),
        ("kind: twilio", "kind: twilio\n    senders: {critcal: '+12025550101'}", "did you mean critical?"),
        ("[US, GB]", "[US, UK]", "channels.sms.countries[1]: should be a two-letter country code"),
    ],
)
def test_a_bad_configuration_names_file_key_and_cause_but_no_secret(edit, old, new, expected):
    with pytest.raises(ConfigError) as raised:
        edit(old, new)
    assert expected in str(raised.value)
    assert "postbell.yaml:" in str(raised.value)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("{{ data.title }} starts", "{{ data.title starts", "sale.en.yaml:3: email.text: expected token"),
        ("{{ data.title }} starts", "{{ data.title|nosuch }}", "email.text: No filter named 'nosuch'"),
        ("{{ data.title }} starts", "{{ title }}", "email.text: title is not a variable here"),
        ('"{{ data.title }}"', "{{ data.title }}", "needs quotes"),
        ("subject", "subjet", "email: needs subject"),
    ],
)
def test_a_bad_template_is_found_when_loading(edit, old, new, expected):
    with pytest.raises(ConfigError, match=r"sale\.en\.yaml") as raised:
        edit(old, new, "templates/sale.en.yaml")
    assert expected in str(raised.value)


def test_an_empty_configuration_is_refused(tmp_path):
    (tmp_path / "postbell.yaml").write_text("# nothing\n")
    with pytest.raises(ConfigError, match="the file is empty"):
        load(tmp_path / "postbell.yaml")


def test_yaml_guesses_no_types(edit):
    edit("[US, GB]", "[NO, se]")
    project = edit('"+12025550100"', "+12025550100")
    assert project.settings.channels["sms"].countries == ["NO", "SE"]
    assert project.provider("twilio").sender == "+12025550100"


def test_tiers_and_limits_have_their_documented_defaults(edit):
    project = edit()
    tiers = project.settings.priorities
    assert [tiers[name].expires_in for name in ("critical", "transactional", "marketing")] == [
        HOUR,
        DAY,
        3 * DAY,
    ]
    assert tiers["transactional"].retry == [0, 60, 300, 1800, 7200]
    assert project.limits["sms", "marketing"] == [Rate(5, DAY)]
    assert project.limits["sms", "critical"] == [Rate(50, DAY)]
    assert project.limits["email", "transactional"] == [Rate(100, DAY)]


def test_each_channel_falls_back_to_its_nearest_locale(edit):
    templates = edit("", "sms: {text: Servus}", "templates/order_shipped.de_at.yaml").templates
    found = {
        (channel, locale): templates.find("order_shipped", channel, locale).source.locale
        for channel in ("email", "sms")
        for locale in ("de-AT", "de-CH", None)
    }
    assert list(found.values()) == ["de", "de", "en", "de-AT", "en", "en"]


def test_a_structured_part_gives_json_and_a_lone_expression_keeps_its_type(edit):
    part = (
        'chat: {json: {n: "{{data.n}}", two: "{{data.n}} {{data.n}}", o: "{{ data.o }}", l: [1, "1", null]}}'
    )
    template = edit("", part, "templates/new.yaml").templates.find("new", "chat")
    filled = template.render({"data": {"n": 7, "o": {"a": '"'}}})["json"]
    assert json.loads(filled) == {"n": 7, "two": "7 7", "o": {"a": '"'}, "l": [1, "1", None]}
    with pytest.raises(MissingVariable):
        template.render({"data": {"n": 7}})


def render(data, **parts):
    return MessageTemplate(TemplateSource("t", "en", "email", parts)).render({"data": data})


def test_html_is_escaped_only_in_html_and_no_line_break_reaches_a_header():
    source = "{{ data.x }}"
    assert render({"x": "<b>O'Neil\r\nBcc: a\u2028b"}, subject=source, text=source, html=source) == {
        "subject": "<b>O'Neil Bcc: a b",
        "text": "<b>O'Neil\r\nBcc: a\u2028b",
        "html": "&lt;b&gt;O&#39;Neil\r\nBcc: a\u2028b",
    }


@pytest.mark.parametrize(
    ("source", "data", "expected"),
    [
        ("{{ data.x }}", {"x": "{{ 7 * 7 }}"}, "{{ 7 * 7 }}"),
        ("{% for item in data.items %}{{ item }}{% endfor %}", {"items": [1, 2]}, "12"),
        ("{% for key, value in data.items() %}{{ key }}{{ value }}{% endfor %}", {"a": 1}, "a1"),
        ("{% if data.coupon %}yes{% else %}no{% endif %}", {}, "no"),
        ("{{ data.x|default('none') }} {{ data.x is none }}", {"x": None}, "none True"),
        ("{{ data.x|tojson }}", {"x": None}, "null"),
        ("{% if data.x %}\nline\n{% endif %}\nend", {"x": 1}, "line\nend"),
    ],
)
def test_templates_read_data_as_people_expect(source, data, expected):
    assert render(data, text=source) == {"text": expected}


@pytest.mark.parametrize(
    ("source", "data", "named"),
    [
        ("{{ data.a.b }}", {"a": {}}, "data.a.b"),
        ("{{ data.items }}", {}, "data.items"),
        ("{{ 'Hi ' ~ data.name }}", {"name": None}, "data.name"),
        ("{{ data.name|upper }}", {}, "data.name"),
        ("{{ [data.name] }}", {}, "data.name"),
        (
            "{% for item in data.list %}{{ item.sku }}{% endfor %}",
            {"list": [{"sku": 1}, {}]},
            "data.list[1].sku",
        ),
        ("{% if data.status == 'paid' %}a{% else %}b{% endif %}", {}, "data.status"),
        ("{{ data.names[data.code] }}", {"names": {}, "code": "481516"}, "data.names.[...]"),
    ],
)
def test_a_missing_variable_is_named(source, data, named):
    with pytest.raises(MissingVariable) as raised:
        render(data, text=source)
    assert str(raised.value) == f"t email.text: {named} is missing or null"


@pytest.mark.parametrize(
    "source",
    [
        "{{ data.x.__class__.__mro__ }}",
        "{{ data.list.append(1) }}",
        "{{ data.x.upper }}",
        "{{ data.x.index('z') }}",
    ],
)
def test_the_sandbox_refuses_without_quoting_data(source):
    with pytest.raises(EvaluationError) as raised:
        render({"x": "481516", "list": []}, text=source)
    assert "481516" not in str(raised.value)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("data.absent", None),
        ("data.absent == 'x'", False),
        ("data.items|map(attribute='id')", [1]),
        ("not data.no", True),
    ],
)
def test_expressions_treat_a_missing_value_as_null(source, expected):
    assert Expression("when", source, ("data",))({"data": {"items": [{"id": 1}]}}) == expected


@pytest.mark.parametrize("password", ["pa@ss-word", "pa/ss-word", "pa?ss-word", "pa#ss-word"])
@pytest.mark.parametrize("server", ["DATABASE:postgresql", "REDIS:redis", "AMQP:amqp"])
def test_a_password_that_would_be_read_as_the_host_is_refused_unquoted(monkeypatch, server, password):
    name, scheme = server.split(":")
    monkeypatch.setenv(f"POSTBELL_{name}_URL", f"{scheme}://me:{password}@localhost/0")
    with pytest.raises(ConfigError, match=f"POSTBELL_{name}_URL: .*percent-encoded") as caught:
        read_environment()
    assert "ss-word" not in str(caught.value)

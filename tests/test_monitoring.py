"""The alert rules, the dashboard and the runbooks. promtool evaluates the rules on made-up series."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
import yaml
from prometheus_client import Counter, Histogram
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.utils import floatToGoString

from postbell.cli.main import app
from postbell.schema.states import EventOutcome, Outcome, Reason, State
from postbell.telemetry import metrics

ROOT = Path(__file__).parents[1]
RULES_FILE = ROOT / "monitoring/alerts.yml"
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"].removeprefix("Postbell"): rule for rule in RULES if "alert" in rule}
DASHBOARD = json.loads((ROOT / "monitoring/dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
RUNBOOKS = (ROOT / "docs/runbooks.md").read_text()


def series(name, values, instance="a", **labels):
    """The values are in promtool's notation, one a minute."""
    pairs = ",".join(f'{key}="{value}"' for key, value in (labels | {"instance": instance}).items())
    prefix = "" if name in ("up", "process_start_time_seconds") else "postbell_"
    return [{"series": f'{prefix}{name}{{job="any",{pairs}}}', "values": values}]


def moves(values, state, reason="", tier="critical", channel="sms"):
    return series("notifications_total", values, tier=tier, channel=channel, state=state, reason=reason)


def accepted(*phases, tier="critical", late_by=5):
    """Each phase is its minutes, and how many a minute are accepted at once and after `late_by` seconds."""
    buckets = []
    for bound in (1, 2, 5, float("inf")):
        counts = [0]
        for minutes, prompt, late in phases:
            for _ in range(minutes):
                counts.append(counts[-1] + prompt + late * (late_by <= bound))
        values = " ".join(map(str, counts))
        buckets += series(
            "delivery_seconds_bucket", values, tier=tier, channel="sms", le=floatToGoString(bound)
        )
    return buckets


def process(started):
    running = re.sub(r"(?<![x\d])\d+", "0", started)
    return series("process_start_time_seconds", started) + series("config_stale", running)


def lane(values, name="priority", instance="a"):
    return series("lane_oldest_seconds", values, instance, channel="sms", lane=name)


def region(values, instance="a"):
    return series("region_active", values, instance, region=instance)


def calls(values, outcome="misconfigured"):
    return series("provider_calls_total", values, provider="twilio", outcome=outcome)


def budget(values):
    return series("budget_used_ratio", values, channel="sms", budget="50/hour")


def lag(values, instance="a"):
    return series("kafka_lag", values, instance, topic="orders")


def repeats(values):
    return series("dedup_hits_total", values, stage="token")


def retired(values):
    return series("tokens_ended_total", values, provider="apns", state="retired")


def dead(values):
    return moves(values, "dead", "template_error")


QUIET = None
CRITICAL, SMS, TWILIO = {"tier": "critical"}, {"channel": "sms"}, {"provider": "twilio"}
DEAD = CRITICAL | SMS | {"reason": "template_error"}
HELD = moves("0+50x30", "scheduled", "breaker_open")

# For each alert: a situation, its series, the minute at which to look, and the labels that it fires with.
CASES = {
    "SloFastBurn": [
        ("2% are late", accepted((10, 980, 20)), 10, CRITICAL),
        ("1% are late for long", accepted((40, 990, 10)), 40, CRITICAL),
        ("0.5% are late", accepted((10, 995, 5)), 10, QUIET),
        ("critical takes 2 s", accepted((10, 0, 100), late_by=2), 10, CRITICAL),
        ("transactional takes 2 s", accepted((10, 0, 100), tier="transactional", late_by=2), 10, QUIET),
        ("transactional takes 5 s", accepted((10, 0, 9), tier="transactional"), 9, {"tier": "transactional"}),
        ("marketing is late", accepted((10, 0, 100), tier="marketing"), 10, QUIET),
        ("all expire and none was ever accepted", moves("_x3 5+5x7", "expired", "expired"), 10, CRITICAL),
        ("the accepted are prompt but 2% die", accepted((10, 980, 0)) + dead("0+20x10"), 10, CRITICAL),
        ("many opted out", accepted((10, 9, 0)) + moves("0+20x10", "suppressed", "opted_out"), 10, QUIET),
        ("one is late on a quiet night", accepted((5, 1, 0), (1, 0, 1), (4, 1, 0)), 10, QUIET),
        ("it has recovered", accepted((10, 500, 500), (35, 1000, 0)), 45, QUIET),
    ],
    "SloSlowBurn": [
        ("0.2% are late", accepted((65, 998, 2)), 65, CRITICAL),
        ("0.05% are late", accepted((65, 1999, 1)), 65, QUIET),
    ],
    "NothingAccepted": [
        ("a breaker holds all", accepted((3, 50, 0), (9, 0, 0)) + HELD, 12, CRITICAL | SMS),
        ("the first ever fails", moves("_x3 2x9", "retrying", "provider_unavailable"), 6, CRITICAL | SMS),
        ("others get through", accepted((12, 50, 0)) + HELD, 12, QUIET),
        ("an external consumer sends", moves("0+9x12", "sent") + moves("0+1x12", "retrying"), 12, QUIET),
        ("there is no traffic", accepted((12, 0, 0)) + moves("0x12", "retrying"), 12, QUIET),
        ("marketing is held", moves("0+50x12", "scheduled", "breaker_open", "marketing"), 12, QUIET),
    ],
    "MessagesHeld": [
        ("one country is held", accepted((10, 950, 0)) + HELD, 10, CRITICAL),
        ("all are held", HELD, 10, CRITICAL),
        ("a trickle is held", accepted((10, 50_000, 0)) + HELD, 10, QUIET),
        ("one burst is held", accepted((9, 9, 0)) + moves("0 0 90x9", "scheduled", "breaker_open"), 8, QUIET),
    ],
    "BadCredentials": [
        ("the very first", calls("_x5 1x5"), 5, TWILIO),
        ("it was mended", calls("_x5 1x20"), 22, QUIET),
        ("the provider is only down", calls("0+5x10", "unavailable"), 10, QUIET),
    ],
    "DeadLetters": [
        ("the very first", dead("_x5 1x5"), 5, DEAD),
        ("its process has since gone", dead("_x5 1 stale"), 20, DEAD),
        ("a second one", dead("1x40 2x5"), 42, DEAD),
        ("an old one", dead("1x45"), 42, QUIET),
        ("a restart and the same count at once", dead("1x45") + process("7x40 9x5"), 42, DEAD),
        ("a restart and the same count later", dead("1x35 stale _x4 1x5") + process("7x35 9x10"), 42, DEAD),
        ("scrapes failed", dead("1x35 stale _x4 1x5") + process("7x35 stale _x4 7x5"), 42, QUIET),
        ("the first while scrapes failed", dead("_x41 1x5") + process("7x35 stale _x4 7x5"), 42, DEAD),
    ],
    "EventsRejected": [
        ("the very first", series("events_total", "_x5 1", outcome="rejected"), 5, {}),
        ("no rule matches", series("events_total", "0+9x5", outcome="no_rule"), 5, QUIET),
    ],
    "BudgetSpent": [
        ("only the reserve is left", budget("0.9x5") + moves("_x5 1", "scheduled", "over_budget"), 5, SMS),
        ("all is used", budget("1x5"), 5, SMS),
        ("most is used", budget("0.85x5"), 5, QUIET),
    ],
    "BudgetNearlyUsed": [
        ("85%", budget("0.85x5"), 5, SMS | {"budget": "50/hour"}),
        ("70%", budget("0.7x5"), 5, QUIET),
    ],
    "AdjacentNumbers": [
        ("the first block", moves("_x5 7", "suppressed", "adjacent_numbers"), 5, SMS),
        ("another suppression", moves("_x5 7", "suppressed", "opted_out"), 5, QUIET),
    ],
    "RuleCeiling": [
        ("the first hold", series("ceiling_holds_total", "_x5 3", rule="promo"), 5, {"rule": "promo"}),
        ("an old hold", series("ceiling_holds_total", "3x20", rule="promo"), 20, QUIET),
    ],
    "DedupJump": [
        ("a replay upstream", repeats("0+10x30 1000+1000x10"), 40, {"stage": "token"}),
        ("the first repeats ever", repeats("_x5 5000x9"), 12, {"stage": "token"}),
        ("always many", repeats("0+1000x40"), 40, QUIET),
        ("a few", repeats("0x30 5+5x10"), 40, QUIET),
    ],
    "TokensEndedJump": [
        ("a purge", retired("0+2x30 500+500x10"), 40, {"provider": "apns", "state": "retired"}),
        ("the usual churn", retired("0+50x40"), 40, QUIET),
    ],
    "PriorityLaneStuck": [
        ("no worker runs", lane("0+60x5") + lane("0+60x5", instance="b"), 5, SMS | {"lane": "priority"}),
        ("a spike", lane("0 0 0 0 90 0"), 4, QUIET),
        ("bulk waits", lane("600x5", "standard"), 5, QUIET),
        ("a former region's gauge", lane("90x5") + region("0x5") + lane("0x5", instance="b"), 5, QUIET),
    ],
    "BulkLaneStuck": [
        ("two hours", lane("7200x20", "standard"), 20, SMS | {"lane": "standard"}),
        ("ten minutes", lane("600x20", "standard"), 20, QUIET),
    ],
    "BreakerOpen": [
        ("it stays open", series("breaker_open", "1x6", **TWILIO), 6, TWILIO),
        ("it has just opened", series("breaker_open", "0x4 1 1", **TWILIO), 6, QUIET),
    ],
    "TimersLate": [
        (
            "two minutes",
            series("timers_late_seconds", "120x6") + series("timers_late_seconds", "0x6", "b"),
            6,
            {},
        ),
        ("two seconds", series("timers_late_seconds", "2x6"), 6, QUIET),
    ],
    "RetentionOverdue": [
        ("three days", series("retention_overdue_seconds", "259200x20"), 20, {}),
        ("a day and a half", series("retention_overdue_seconds", "129600x20"), 20, QUIET),
    ],
    "KafkaLag": [
        ("two routers' lags add up", lag("7000-9x9") + lag("7000-9x9", "b"), 9, {"topic": "orders"}),
        ("a few are stuck", lag("0 3x12"), 12, {"topic": "orders"}),
        ("it keeps up", lag("40 9 70 30 80 5 60 20 90 10 50 8 30"), 12, QUIET),
        ("it is idle", lag("0x12"), 12, QUIET),
        ("a standby's lag", lag("50000x12") + region("0x12"), 12, QUIET),
    ],
    "ServerDown": [
        (
            "one process is cut off",
            series("server_up", "0x3", server="Redis") + series("server_up", "1x3", "b", server="Redis"),
            3,
            {"server": "Redis"},
        ),
        ("a blip", series("server_up", "1 1 1 0", server="Redis"), 3, QUIET),
    ],
    "ProcessDown": [
        (
            "a role",
            series("up", "1 0x9") + series("config_stale", "0 stale"),
            9,
            {"job": "any", "instance": "a"},
        ),
        ("another program", series("up", "1 0x9"), 9, QUIET),
    ],
    "ConfigStale": [
        ("a bad edit stays", series("config_stale", "1x6"), 6, {}),
        ("it was mended", series("config_stale", "1x3 0x3"), 6, QUIET),
    ],
    "NoScheduler": [
        ("only other roles run", lane("0 stale") + series("timers_late_seconds", "0x6", "b"), 6, {}),
        ("only the former region has one", lane("0x6") + region("0x6") + region("1x6", "b"), 6, {}),
        ("one runs", lane("0x6"), 6, QUIET),
        ("no region is active", region("0x6"), 6, QUIET),
    ],
    "NoRouter": [("the last has gone", lag("0 stale"), 6, {}), ("one runs", lag("0x6"), 6, QUIET)],
    "NoActiveRegion": [
        ("the active one has gone", region("1 stale") + region("0x5", "b"), 5, {}),
        ("one stands by", region("1x5") + region("0x5", "b"), 5, QUIET),
        ("there are no regions", lane("0x5"), 5, QUIET),
    ],
}


@pytest.fixture(scope="module")
def promtool():
    # conda-forge's prometheus has no promtool, so .ci/run unpacks Debian's into build/.
    program = shutil.which("promtool") or shutil.which("promtool", path=ROOT / "build/promtool/usr/bin")
    if not program:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("needs promtool on PATH: it comes with Prometheus")

    def promtool(*arguments):
        done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout + done.stderr

    return promtool


def unit_test(name, given, minute, labels):
    rule, expected = ALERTS[name], []
    if labels is not QUIET:
        summary = re.sub(
            r"{{ \$labels\.(\w+) }}", lambda found: labels[found[1]], rule["annotations"]["summary"]
        )
        annotations = rule["annotations"] | {"summary": summary}
        expected = [{"exp_labels": labels | rule["labels"], "exp_annotations": annotations}]
    check = {"eval_time": f"{minute}m", "alertname": rule["alert"], "exp_alerts": expected}
    return {"interval": "1m", "input_series": given, "alert_rule_test": [check]}


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_fires_when_it_should_and_only_then(name, promtool, tmp_path):
    assert {labels is QUIET for *_, labels in CASES[name]} == {True, False}
    tests = [{"name": title} | unit_test(name, *case) for title, *case in CASES[name]]
    file = tmp_path / "test.yml"
    file.write_text(
        json.dumps({"rule_files": [str(RULES_FILE)], "evaluation_interval": "1m", "tests": tests})
    )
    status, output = promtool("test", "rules", file)
    assert status == 0, output


def test_the_rules_load_and_every_dashboard_query_parses(promtool, tmp_path):
    queries = [re.sub(r"\$__(rate_interval|range)", "5m", target["expr"]) for target in TARGETS]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    file = tmp_path / "queries.yml"
    file.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    status, output = promtool("check", "rules", RULES_FILE, file)
    assert status == 0, output
    assert f"{len(TARGETS)} rules found" in output


def exported():
    """The labels of each series that Postbell exports."""
    found = {}
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            labels = {*metric._labelnames, "job", "instance"}
            if isinstance(metric, Histogram):
                found[f"{metric._name}_bucket"] = labels | {"le"}
                found[f"{metric._name}_count"] = found[f"{metric._name}_sum"] = labels
            else:
                found[metric._name + "_total" * isinstance(metric, Counter)] = labels
    return found


def words(pattern, text):
    return {word for found in re.findall(pattern, text) for word in re.findall(r"\w+", found)}


def test_rules_and_dashboard_use_only_metrics_labels_and_values_that_exist():
    known = exported()
    closed = {
        "state": set(State),
        "reason": set(Reason),
        "outcome": {*Outcome, *EventOutcome},
        "le": set(map(floatToGoString, metrics.DELIVERY_SECONDS._upper_bounds)),
    }
    variables = [one for one in DASHBOARD["templating"]["list"] if one["type"] == "query"]
    lookups = [
        {"expr": re.sub(r"label_values\((\w+), (\w+)\)", r"sum by (\2) (\1)", one["query"])}
        for one in variables
    ]
    for user in (*RULES, *TARGETS, *lookups):  # in order, so a rule may use only those above it
        query, labels = user["expr"], set(user.get("labels", ()))
        for name, selector in re.findall(r"(postbell[_:][\w:]+)(?:{(.*?)})?", query):
            assert name in known, query
            labels |= known[name]
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', selector):
                assert label in known[name], query
                assert label not in closed or set(values.split("|")) - {""} <= closed[label], query
        grouped = words(r"\bby \((.*?)\)", query)
        assert grouped | words(r"\bon \((.*?)\)", query) <= labels, query
        assert words(r"{{(\w+)}}", user.get("legendFormat", "")) <= (grouped or labels), query
        if "record" in user:
            known[user["record"]] = grouped or labels
            assert user.get("labels", {}).get("le", "+Inf") in closed["le"]


def test_the_dashboard_takes_its_data_source_from_a_variable():
    assert {"name": "datasource", "type": "datasource"}.items() <= DASHBOARD["templating"]["list"][0].items()
    sources = {panel["datasource"]["uid"] for panel in DASHBOARD["panels"] if panel["type"] != "row"}
    assert sources == {"${datasource}"}


def test_every_alert_links_to_its_own_runbook():
    assert set(re.findall(r"^### Postbell(\w+)$", RUNBOOKS, re.MULTILINE)) == ALERTS.keys()
    for rule in ALERTS.values():
        assert rule["annotations"]["runbook"] == f"docs/runbooks.md#{rule['alert'].lower()}"


def test_the_runbooks_name_only_real_commands_and_options():
    lines = re.findall(r"`postbell ([^`]+)`", RUNBOOKS)
    assert lines
    root = typer.main.get_command(app)
    for line in lines:
        command, rest = root, shlex.split(line)
        while hasattr(command, "commands"):
            command = command.commands[rest.pop(0)]
        options = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in rest if word.startswith("--")} <= options, line


def test_the_manual_lists_every_metric():
    listed = set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE))
    assert {re.sub(r"^postbell_|_(bucket|count|sum)$", "", name) for name in exported()} <= listed

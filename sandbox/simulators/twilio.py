"""Twilio's Create Message endpoint."""

import base64
import random
import re
import time
from collections.abc import Mapping
from email.utils import formatdate
from functools import lru_cache
from urllib.parse import parse_qsl

from aiohttp import web

from ...schema.segments import count_segments
from .behaviour import Behaviour
from .provider import Content, Provider, Verdict, json_or_text, json_response, retry_after_header
from .receipts import Receipts

MAX_BODY = 1600
MAX_VALIDITY = 36_000

MESSAGES = {
    20001: "Invalid parameter",
    20003: "Authenticate",
    20404: "The requested resource was not found",
    20429: "Too Many Requests",
    20500: "Internal Server Error",
    20503: "Service Unavailable",
    21211: "Invalid 'To' Phone Number",
    21212: "Invalid 'From' Phone Number",
    21602: "Message body is required",
    21603: "A 'From' or 'MessagingServiceSid' parameter is required to send a message",
    21604: "A 'To' phone number is required",
    21609: "The StatusCallback URL is not valid",
    21610: "Attempt to send to unsubscribed recipient",
    21614: "'To' number is not a valid mobile number",
    21617: "The concatenated message body exceeds the 1600 character limit",
    21626: "Invalid validity period value",
    21705: "The Messaging Service Sid is invalid",
}

PHONE = r"(whatsapp:)?\+[1-9][0-9]{6,14}"
BOOLEANS = ("ProvideFeedback", "ForceDelivery", "SmartEncoded", "ShortenUrls", "SendAsMms")

# A parameter's form, and the code for breaking it.
FORMATS = {
    name: (re.compile(pattern), code)
    for name, (pattern, code) in {
        "To": (PHONE, 21211),
        "From": (rf"{PHONE}|[0-9]{{3,8}}|(?=.*[A-Za-z])[A-Za-z0-9 &_+.-]{{1,11}}", 21212),
        "MessagingServiceSid": (r"MG[0-9a-fA-F]{32}", 21705),
        "StatusCallback": (r"https?://([^\s/@]+@)?[A-Za-z0-9.-]+(:[0-9]+)?([/?#]\S*)?", 21609),
        "ValidityPeriod": (r"[0-9]{1,5}", 21626),
        "ApplicationSid": (r"AP[0-9a-fA-F]{32}", 20001),
        "ContentSid": (r"HX[0-9a-fA-F]{32}", 20001),
        "Attempt": (r"[0-9]+", 20001),
        "MaxPrice": (r"[0-9]*\.?[0-9]+", 20001),
        "ContentRetention": ("retain|discard", 20001),
        "AddressRetention": ("retain|obfuscate", 20001),
        "TrafficType": ("free", 20001),
        "ScheduleType": ("fixed", 20001),
        "RiskCheck": ("enable|disable", 20001),
        **dict.fromkeys(BOOLEANS, ("(?i)true|false", 20001)),
    }.items()
}


class Twilio(Provider):
    name = "twilio"
    path = "/2010-04-01/Accounts/{sid}/Messages.json"

    def __init__(self, env: Mapping[str, str]) -> None:
        self.account = env.get("TWILIO_ACCOUNT_SID")
        token = env.get("TWILIO_AUTH_TOKEN")
        login = base64.b64encode(f"{self.account}:{token}".encode()).decode()
        self.authorization = f"Basic {login}" if self.account and token else None

    def judge(self, request: web.Request, body: bytes) -> Verdict:
        is_form = request.headers.get("Content-Type", "").startswith("application/x-www-form-urlencoded")
        form = _form(body) if is_form else {}
        recipients = [form["To"]] if "To" in form else []
        if request.headers.get("Authorization", "") != self.authorization:
            return Verdict(recipients, self.fault(Behaviour(status=401)))
        if request.match_info["sid"] != self.account:
            return Verdict(recipients, self.fault(Behaviour(status=404)))
        if code := _problem(form):
            return Verdict(recipients, self.fault(Behaviour(code=code)))
        return Verdict(recipients, json_response(201, self._message(form)))

    def fault(self, behaviour: Behaviour) -> web.Response:
        status = behaviour.status or 400
        code = behaviour.code or (20003 if status in (401, 403) else 20000 + status)
        error = {
            "code": code,
            "message": behaviour.message or MESSAGES.get(code, "Simulated failure"),
            "more_info": f"https://www.twilio.com/docs/errors/{code}",
            "status": status,
        }
        return json_response(status, error, retry_after_header(behaviour.retry_after))

    def report(self, body: bytes, response: web.Response, receipts: Receipts) -> None:
        if receipts.switches.twilio and (url := _form(body).get("StatusCallback")):
            message = json_or_text((response.text or "").encode())
            keys = {"AccountSid": "account_sid", "MessageSid": "sid", "To": "to", "From": "from"}
            form = {name: message[key] for name, key in keys.items() if message[key]}
            statuses = [form | {"MessageStatus": each, "SmsStatus": each} for each in ("sent", "delivered")]
            receipts.add_statuses(url, statuses)

    def read(self, body: bytes) -> Content:
        form = _form(body)
        return Content(text=form.get("Body"), body=form)

    def _message(self, form: dict[str, str]) -> dict[str, object]:
        sid = f"SM{random.getrandbits(128):032x}"
        uri = f"/2010-04-01/Accounts/{self.account}/Messages/{sid}"
        service = form.get("MessagingServiceSid")
        text = form.get("Body", "")
        now = _date(int(time.time()))
        return {
            "account_sid": self.account,
            "api_version": "2010-04-01",
            "body": text,
            "date_created": now,
            "date_sent": None,
            "date_updated": now,
            "direction": "outbound-api",
            "error_code": None,
            "error_message": None,
            "from": form.get("From"),
            "messaging_service_sid": service,
            "num_media": "1" if "MediaUrl" in form else "0",
            "num_segments": "0" if service else str(count_segments(text).count),
            "price": None,
            "price_unit": "USD",
            "sid": sid,
            "status": "accepted" if service else "queued",
            "subresource_uris": {"media": f"{uri}/Media.json"},
            "to": form["To"],
            "uri": f"{uri}.json",
        }


def _form(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace")))  # a blank value counts as absent


def _problem(form: dict[str, str]) -> int | None:
    if "To" not in form:
        return 21604
    if "From" not in form and "MessagingServiceSid" not in form:
        return 21603
    if form.keys().isdisjoint(("Body", "MediaUrl", "ContentSid")):
        return 21602
    for name, value in form.items():
        if (rule := FORMATS.get(name)) and not rule[0].fullmatch(value):
            return rule[1]
    if len(form.get("Body", "")) > MAX_BODY:
        return 21617
    if not 1 <= int(form.get("ValidityPeriod", 1)) <= MAX_VALIDITY:
        return 21626
    return None


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second).replace("-0000", "+0000")

"""SendGrid's Mail Send endpoint."""

import math
import random
import re
import time
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from msgspec import UNSET, Meta, Struct, UnsetType

from .behaviour import Behaviour
from .provider import NOT_JSON, Content, Provider, Verdict, json_or_text, json_response, retry_after_header
from .receipts import Receipts

MAX_RECIPIENTS = 1000
MAX_ARGUMENT_BYTES = 10_000
EMAIL = re.compile(r'[^\s@<>(),;:"\\]+@[^\s@<>(),;:"\\.]+(\.[^\s@<>(),;:"\\.]+)+')
CONTENT_ORDER = {"text/plain": 0, "text/html": 1}
RESERVED_HEADERS = frozenset(
    {"x-sg-id", "x-sg-eid", "received", "dkim-signature", "content-type", "content-transfer-encoding"}
    | {"to", "from", "subject", "reply-to", "cc", "bcc"}
)
MESSAGES = {
    401: "The provided authorization grant is invalid, expired, or revoked",
    403: "The from address does not match a verified Sender Identity",
    413: "The request is too large",
    415: "Content-Type should be application/json",
    429: "too many requests",
}

Text = Annotated[str, Meta(min_length=1)]


class Address(Struct, frozen=True):
    email: str
    name: str = ""


class Personalization(Struct):
    to: Annotated[list[Address], Meta(min_length=1)]
    cc: list[Address] = []
    bcc: list[Address] = []
    sender: Address | UnsetType = msgspec.field(default=UNSET, name="from")
    subject: Text = ""
    headers: dict[str, str] = {}
    substitutions: dict[str, str] = {}
    custom_args: dict[str, str] = {}
    dynamic_template_data: dict[str, Any] = {}
    send_at: int = 0


class Part(Struct):
    type: Text
    value: Text


class Attachment(Struct):
    content: Text
    filename: str
    type: Text = ""
    disposition: Literal["inline", "attachment"] = "attachment"
    content_id: str = ""


class UnsubscribeGroup(Struct):
    group_id: int
    groups_to_display: Annotated[list[int], Meta(max_length=25)] = []


class Setting(Struct):
    enable: bool = False


class Mail(Struct):
    personalizations: Annotated[list[Personalization], Meta(min_length=1, max_length=1000)]
    sender: Address = msgspec.field(name="from")
    reply_to: Address | UnsetType = UNSET
    reply_to_list: Annotated[list[Address], Meta(max_length=1000)] = []
    subject: Text = ""
    content: list[Part] = []
    attachments: list[Attachment] = []
    template_id: str = ""
    headers: dict[str, str] = {}
    categories: Annotated[list[Annotated[str, Meta(max_length=255)]], Meta(max_length=10)] = []
    custom_args: dict[str, str] | str = ""  # the spec says a string here, and an object everywhere else
    send_at: int = 0
    batch_id: str = ""
    asm: UnsubscribeGroup | UnsetType = UNSET
    ip_pool_name: Annotated[str, Meta(min_length=2, max_length=64)] = ""
    mail_settings: dict[str, Setting] = {}
    tracking_settings: dict[str, Setting] = {}


Problem = tuple[str | None, str]  # the field, and what is wrong with it
decode = msgspec.json.Decoder(Mail).decode


class SendGrid(Provider):
    name = "sendgrid"
    path = "/v3/mail/send"

    def __init__(self, env: Mapping[str, str]) -> None:
        key = env.get("SENDGRID_API_KEY")
        self.authorization = f"Bearer {key}" if key else None

    def judge(self, request: web.Request, body: bytes) -> Verdict:
        try:
            mail = decode(body)
        except NOT_JSON as error:
            recipients, problems = [], [_explain(error)]
        else:
            recipients = [address.email for each in mail.personalizations for address in each.to]
            problems = [*_address_problems(mail), *_content_problems(mail), *_extra_problems(mail)]

        if request.headers.get("Authorization", "") != self.authorization:
            return Verdict(recipients, self.fault(Behaviour(status=401)))
        if not request.headers.get("Content-Type", "").startswith("application/json"):
            return Verdict(recipients, self.fault(Behaviour(status=415)))
        if problems:
            return Verdict(recipients, _errors(400, problems))
        message_id = f"{random.getrandbits(88):022x}"
        return Verdict(recipients, web.Response(status=202, headers={"X-Message-Id": message_id}))

    def fault(self, behaviour: Behaviour) -> web.Response:
        status, retry_after = behaviour.status or 400, behaviour.retry_after
        headers = retry_after_header(retry_after if status != 429 else None)
        if retry_after is not None:
            headers["X-RateLimit-Reset"] = str(math.ceil(time.time() + retry_after))
        text = behaviour.message or MESSAGES.get(status, "Simulated failure")
        return _errors(status, [(None, text)], headers)

    def report(self, body: bytes, response: web.Response, receipts: Receipts) -> None:
        if url := receipts.switches.sendgrid_url:
            receipts.add_events(url, _events(decode(body), response.headers["X-Message-Id"]))

    def read(self, body: bytes) -> Content:
        try:
            mail = decode(body)
        except NOT_JSON:
            return Content(body=json_or_text(body))
        parts = {part.type: part.value for part in mail.content}
        subject = mail.personalizations[0].subject or mail.subject or None
        return Content(subject, parts.get("text/plain"), parts.get("text/html"), json_or_text(body))


def _events(mail: Mail, message_id: str) -> Iterator[dict[str, object]]:
    shared = mail.custom_args if isinstance(mail.custom_args, dict) else {}
    for each in mail.personalizations:
        for address, event in product(each.to, ("processed", "delivered")):
            yield {
                **shared,
                **each.custom_args,
                "email": address.email,
                "event": event,
                "timestamp": int(time.time()),
                "sg_event_id": f"{random.getrandbits(128):032x}",
                "sg_message_id": f"{message_id}.filter0001.0",
            }


def _errors(status: int, problems: list[Problem], headers: Mapping[str, str] | None = None) -> web.Response:
    errors = [{"message": message, "field": field} for field, message in problems]
    return json_response(status, {"errors": errors}, headers)


def _explain(error: Exception) -> Problem:
    """Turn msgspec's `$.a[0].b` into SendGrid's `a.0.b`."""
    message, _, location = str(error).partition(" - at `$")
    path = re.findall(r"\w+", location) + re.findall(r"missing required field `(\w+)`", message)
    return ".".join(path) or None, message


def _address_problems(mail: Mail) -> Iterator[Problem]:
    others = [("from", mail.sender), ("reply_to", mail.reply_to)]
    others += [(f"reply_to_list.{n}", address) for n, address in enumerate(mail.reply_to_list)]
    total = 0
    for n, each in enumerate(mail.personalizations):
        others.append((f"personalizations.{n}.from", each.sender))
        seen = set()
        for kind, addresses in (("to", each.to), ("cc", each.cc), ("bcc", each.bcc)):
            total += len(addresses)
            for m, address in enumerate(addresses):
                field = f"personalizations.{n}.{kind}.{m}"
                if not EMAIL.fullmatch(address.email):
                    yield f"{field}.email", "Does not contain a valid address."
                if "," in address.name or ";" in address.name:
                    yield f"{field}.name", "A recipient's name may not contain a comma or a semicolon."
                if address.email.lower() in seen:
                    yield field, "Each address should be unique between to, cc, and bcc."
                seen.add(address.email.lower())
    if total > MAX_RECIPIENTS:
        yield "personalizations", f"There may be at most {MAX_RECIPIENTS} recipients."
    for field, other in others:
        if other is not UNSET and not EMAIL.fullmatch(other.email):
            yield f"{field}.email", "Does not contain a valid address."
    if mail.reply_to_list and mail.reply_to is not UNSET:
        yield "reply_to_list", "reply_to and reply_to_list may not be used together."


def _content_problems(mail: Mail) -> Iterator[Problem]:
    if not mail.template_id:
        if not mail.subject and not all(each.subject for each in mail.personalizations):
            yield "subject", "The subject is required, unless a template or every personalization has one."
        if not mail.content:
            yield "content", "Unless a valid template_id is provided, the content parameter is required."
    order = [CONTENT_ORDER.get(part.type, 2) for part in mail.content]
    if order != sorted(order):
        yield "content", "If present, text/plain must be first, followed by text/html."


def _extra_problems(mail: Mail) -> Iterator[Problem]:
    for field, values in (("categories", mail.categories), ("reply_to_list", mail.reply_to_list)):
        if len(set(values)) < len(values):
            yield field, "The items must be unique."
    yield from _header_problems("headers", mail.headers)
    shared = _size(mail.custom_args)
    for n, each in enumerate(mail.personalizations):
        yield from _header_problems(f"personalizations.{n}.headers", each.headers)
        if shared + _size(each.custom_args) > MAX_ARGUMENT_BYTES:
            yield f"personalizations.{n}.custom_args", "custom_args may not exceed 10,000 bytes."
        if _size(each.substitutions) > MAX_ARGUMENT_BYTES:
            yield f"personalizations.{n}.substitutions", "substitutions may not exceed 10,000 bytes."


def _header_problems(field: str, headers: dict[str, str]) -> Iterator[Problem]:
    for name in headers:
        if name.lower() in RESERVED_HEADERS:
            yield field, f"The header {name} is reserved."


def _size(arguments: dict[str, str] | str) -> int:
    return len(msgspec.json.encode(arguments)) if arguments else 0

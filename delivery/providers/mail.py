"""What SendGrid and SMTP share: an email's parts, checked so that none can add a header or an address."""

import re
from base64 import b64decode
from functools import lru_cache
from typing import Annotated, NamedTuple
from urllib.parse import quote

from msgspec import Meta, Struct
from pydantic import Field, TypeAdapter

from ...config.settings import Mailbox, NamedAddress, ProviderSettings
from ...schema.recipient import email_address
from .base import Message, Unsendable

_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
# A mail parser reads these as comments, groups and routes, and so finds another address.
_ADDRESS_SYNTAX = re.compile(r"[():\[\]\\]")
_MAX_NAME = 256
_MAILBOX: TypeAdapter[NamedAddress] = TypeAdapter(Mailbox)


class MailSettings(ProviderSettings):
    address = "email"
    parts = (("subject",), ("text", "html"))
    optional_parts = ("reply_to", "attachments")

    sender: Mailbox = Field(alias="from")
    reply_to: Mailbox | None = None


class Attachment(NamedTuple):
    filename: str
    content: bytes
    type: str
    content_id: str | None

    @property
    def disposition(self) -> str:
        return "inline" if self.content_id else "attachment"


class Mail(Struct, gc=False):
    sender: NamedAddress
    to: NamedAddress
    reply_to: NamedAddress | None
    subject: str
    bodies: dict[str, str]  # by subtype: plain, then html
    attachments: list[Attachment]
    headers: dict[str, str]  # one line of ASCII each, to be written as it is


class _Attached(Struct):
    filename: Annotated[str, Meta(min_length=1, max_length=255)]
    content: str
    type: Annotated[str, Meta(pattern=r"(?a)\A[\w.+-]+/[\w.+-]+\Z")] = "application/octet-stream"
    content_id: Annotated[str, Meta(pattern=r"(?a)\A[\w.@+-]{0,200}\Z")] | None = None


def compose(message: Message, settings: MailSettings) -> Mail:
    parts = message.parts
    if not (subject := _one_line(parts.get("subject", ""))):
        raise Unsendable("subject: is empty")
    bodies = {kind: parts[part] for part, kind in (("text", "plain"), ("html", "html")) if parts.get(part)}
    if not bodies:
        raise Unsendable("text and html are both empty")
    reply_to = _reply_to(parts.get("reply_to", "").strip()) or settings.reply_to
    headers = {}
    if message.unsubscribe_url:
        url = quote(message.unsubscribe_url, safe="%/:?#[]@!$&'()*+,;=")
        headers = {"List-Unsubscribe": f"<{url}>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}
    return Mail(
        _checked("from", *settings.sender),
        _checked("to", message.recipient_name or "", message.notification.address or ""),
        reply_to and _checked("reply_to", *reply_to),
        subject,
        bodies,
        [_attachment(each) for each in message.structured("attachments", list[_Attached]) or ()],
        headers,
    )


def _one_line(text: str) -> str:
    return (text if text.isprintable() else _BREAKS.sub(" ", text)).strip()


@lru_cache(maxsize=64)  # the sender is always the same
def _checked(field: str, name: str, email: str) -> NamedAddress:
    try:
        if _BREAKS.search(email) or _ADDRESS_SYNTAX.search(email):
            raise ValueError
        return NamedAddress(_one_line(name)[:_MAX_NAME], email_address(email))
    except ValueError:
        raise Unsendable(f"{field}: is not one email address") from None


def _reply_to(text: str) -> NamedAddress | None:
    try:
        if _BREAKS.search(text) or len(text) > 2 * _MAX_NAME:
            raise ValueError
        return _MAILBOX.validate_python(text) if text else None
    except ValueError:
        raise Unsendable("reply_to: is not one email address") from None


def _attachment(given: _Attached) -> Attachment:
    try:
        content = b64decode("".join(given.content.split()), validate=True)
    except ValueError:
        raise Unsendable("attachments: content should be base64") from None
    # "=?" opens an encoded word, which could hide a line break. SendGrid allows no semicolon.
    filename = re.sub(r"=\?|;", "_", _one_line(given.filename))
    if not (content and filename):
        raise Unsendable("attachments: one has no content or no filename")
    return Attachment(filename, content, given.type.lower(), given.content_id or None)

"""An email as the bytes that SMTP carries.

The top headers are written here. The standard library would fold and encode a long List-Unsubscribe,
and decode an encoded word in a subject or a name, with any line break that it hides.
"""

from email.header import Header
from email.headerregistry import HeaderRegistry
from email.message import MIMEPart
from email.policy import SMTP
from email.utils import formatdate, quote
from functools import lru_cache

from yarl import URL

from ...config.settings import NamedAddress
from .base import Unsendable
from .mail import Mail


class _Headers(HeaderRegistry):
    """Parsing the same few headers of the parts would be most of an email's cost."""

    __getitem__ = lru_cache(64)(HeaderRegistry.__getitem__)
    __call__ = lru_cache(256)(HeaderRegistry.__call__)


_POLICY = SMTP.clone(cte_type="7bit", header_factory=_Headers())  # 7bit needs no extension of the server
_MAX_PLAIN = 900  # a line may have 998 bytes


def wire_address(email: str) -> str:
    """With its domain in ASCII, so that only an international local part needs SMTPUTF8."""
    local, _, domain = email.rpartition("@")
    try:
        return email if domain.isascii() else f"{local}@{URL.build(host=domain).raw_host}"
    except ValueError:
        raise Unsendable("an address has an invalid domain") from None


def write(mail: Mail, message_id: str) -> bytes:
    headers = {
        "From": _mailbox(mail.sender),
        "To": _mailbox(mail.to),
        "Reply-To": mail.reply_to and _mailbox(mail.reply_to),
        "Subject": _encoded(mail.subject) or mail.subject,
        "Date": formatdate(usegmt=True).replace("GMT", "+0000"),
        "Message-ID": message_id,
        "MIME-Version": "1.0",
    } | mail.headers
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
    return head.encode() + _body(mail).as_bytes()


def _encoded(text: str) -> str | None:
    """As encoded words, unless it is safe as it is."""
    if text.isascii() and "=?" not in text and len(text) <= _MAX_PLAIN:
        return None
    return Header(text, "utf-8", header_name="Reply-To").encode(linesep="\r\n")


def _mailbox(address: NamedAddress) -> str:
    email = wire_address(address.email)
    if not address.name:
        return email
    name = _encoded(address.name) or f'"{quote(address.name)}"'
    return f"{name} <{email}>"


def _body(mail: Mail) -> MIMEPart:
    body = MIMEPart(_POLICY)
    (kind, text), *alternatives = mail.bodies.items()
    body.set_content(text, subtype=kind)
    for kind, text in alternatives:
        body.add_alternative(text, subtype=kind)
    html = body.get_body(("html",))
    # Inline images first: they go beside the HTML, which may be the whole body until a file is attached.
    for each in sorted(mail.attachments, key=lambda each: not each.content_id):
        main, _, sub = each.type.partition("/")
        if main in ("multipart", "message"):  # these may not be in base64
            main, sub = "application", "octet-stream"
        add = html.add_related if each.content_id and html else body.add_attachment
        cid = each.content_id and f"<{each.content_id}>"
        add(each.content, main, sub, filename=each.filename, disposition=each.disposition, cid=cid)
    return body

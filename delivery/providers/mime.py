"""An email as the bytes that SMTP carries.

The top headers are written here. The standard library would fold and encode a long List-Unsubscribe,
and decode an encoded word in a subject or a name, with any line break that it hides. So are the
text parts, on which it would spend nearly half of a worker's time.
"""

from binascii import b2a_qp
from email.header import Header
from email.message import MIMEPart
from email.policy import SMTP
from email.utils import formatdate, quote

from yarl import URL

from ...config.settings import NamedAddress
from .base import Unsendable
from .mail import Attachment, Mail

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
    return head.encode() + _body(mail)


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


def _body(mail: Mail) -> bytes:
    texts = {kind: _text(kind, text) for kind, text in mail.bodies.items()}
    files = [_file(each) for each in mail.attachments if not (each.content_id and "html" in texts)]
    if "html" in texts:
        images = [_file(each) for each in mail.attachments if each.content_id]
        texts["html"] = _multipart("related", texts["html"], *images)
    return _multipart("mixed", _multipart("alternative", *texts.values()), *files)


def _multipart(kind: str, *parts: bytes) -> bytes:
    if len(parts) == 1:
        return parts[0]
    boundary = f"=_{kind}".encode()  # neither quoted-printable nor base64 can hold "=_"
    head = b'Content-Type: multipart/%s; boundary="%s"\r\n' % (kind.encode(), boundary)
    return (
        head + b"".join(b"\r\n--%s\r\n%s" % (boundary, one) for one in parts) + b"\r\n--%s--\r\n" % boundary
    )


def _text(kind: str, text: str) -> bytes:
    head = (
        f'Content-Type: text/{kind}; charset="utf-8"\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n'
    )
    return head.encode() + b2a_qp(b"\r\n".join(text.encode().splitlines()) + b"\r\n")


def _file(each: Attachment) -> bytes:
    main, _, sub = each.type.partition("/")
    if main in ("multipart", "message"):  # these may not be in base64
        main, sub = "application", "octet-stream"
    part, cid = MIMEPart(SMTP), each.content_id and f"<{each.content_id}>"
    part.set_content(each.content, main, sub, filename=each.filename, disposition=each.disposition, cid=cid)
    return part.as_bytes()

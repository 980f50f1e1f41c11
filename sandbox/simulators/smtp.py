"""A mail submission server, which insists on STARTTLS and a login."""

import asyncio
import logging
import ssl
from collections.abc import Mapping
from email import message_from_bytes, policy
from email.parser import HeaderParser

import msgspec
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

from .behaviour import Behaviour
from .provider import Content, Listener

# So that a behaviour written for the HTTP providers means the same here.
CODES = {400: 554, 401: 530, 403: 530, 413: 552, 429: 450}
REPLIES = {
    421: ("4.3.2", "Service shutting down"),
    450: ("4.7.28", "Rate limit exceeded"),
    530: ("5.7.0", "Authentication required"),
    550: ("5.1.1", "No such user"),
    552: ("5.3.4", "Message too big"),
    554: ("5.6.0", "Message refused"),
}
AFTER_DATA = (552, 554)  # every other fault answers RCPT


class Smtp(Listener):
    name = "smtp"

    def __init__(self, env: Mapping[str, str]) -> None:
        username, password = env.get("SMTP_USERNAME"), env.get("SMTP_PASSWORD")
        self.login = LoginPassword(username.encode(), password.encode()) if username and password else None

    async def listen(self, host: str, port: int, tls: ssl.SSLContext) -> asyncio.Server:
        logging.getLogger("mail.log").setLevel(logging.ERROR)  # aiosmtpd warns at every login

        def connection() -> SMTP:
            return SMTP(
                _Transactions(self),
                hostname="localhost",
                enable_SMTPUTF8=True,
                tls_context=tls,
                require_starttls=True,
                auth_required=True,
                authenticator=self._authenticate,
            )

        return await asyncio.get_running_loop().create_server(connection, host, port)

    def _authenticate(
        self, _server: SMTP, _session: Session, _mail: Envelope, _how: str, given: object
    ) -> AuthResult:
        if given != self.login:
            self.log.add(self.name, 535, False, None, None, b"")
        return AuthResult(success=given == self.login, handled=False)

    def read(self, body: bytes) -> Content:
        if not body:
            return Content()
        mail = message_from_bytes(body, policy=policy.default)
        # MIME ends every line, and the last too, with CRLF.
        text, html = (
            part.get_content().replace("\r\n", "\n").removesuffix("\n") if part else None
            for part in (mail.get_body(("plain",)), mail.get_body(("html",)))
        )
        return Content(str(mail.get("subject", "")) or None, text, html, body.decode(errors="replace"))


class _Transactions:
    """One connection's hooks, under the names that aiosmtpd looks for."""

    def __init__(self, smtp: Smtp) -> None:
        self.smtp = smtp
        self.behaviour = Behaviour()

    async def handle_RCPT(  # noqa: N802
        self, server: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        self.behaviour = self.smtp.scripts[self.smtp.name].next([address])
        if _code(self.behaviour) not in (250, *AFTER_DATA):
            return await self._answer(server, address, b"")
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 OK"

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:  # noqa: N802
        return await self._answer(server, envelope.rcpt_tos[0], envelope.original_content or b"")

    async def _answer(self, server: SMTP, to: str, body: bytes) -> str:
        behaviour, code = self.behaviour, _code(self.behaviour)
        head = HeaderParser().parsestr(body.partition(b"\r\n\r\n")[0].decode(errors="replace"))
        headers = msgspec.json.encode({name.lower(): value for name, value in head.items()})
        self.smtp.log.add(self.smtp.name, 0 if behaviour.drop else code, code == 250, to, headers, body)
        await asyncio.sleep(behaviour.latency)
        if behaviour.drop and server.transport:
            server.transport.close()
            await asyncio.Future()  # until aiosmtpd sees the loss and cancels this
        enhanced, words = REPLIES.get(
            code, (f"{code // 100}.0.0", "OK" if code == 250 else "Simulated failure")
        )
        return f"{code} {behaviour.reason or enhanced} {behaviour.message or words}"


def _code(behaviour: Behaviour) -> int:
    if behaviour.status:
        return behaviour.code or CODES.get(behaviour.status, 451)
    return behaviour.code or (550 if behaviour.reason else 250)

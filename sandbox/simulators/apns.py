"""Apple's push service: HTTP/2 over TLS, with a signed provider token."""

import asyncio
import re
import ssl
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import cast

import jwt
import msgspec
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings

from .behaviour import NORMAL, Behaviour
from .provider import Content, Listener, json_or_text
from .signing import signing_key

MAX_PAYLOAD = 4096
MAX_STREAMS = 1000
TOKEN_LIFETIME = 3600

# Of the reasons for a status, the first is what a behaviour gets unless it names one.
REASONS = {
    400: ("PayloadEmpty",),
    403: ("InvalidProviderToken", "ExpiredProviderToken", "MissingProviderToken", "UnrelatedKeyIdInToken"),
    404: ("BadPath",),
    405: ("MethodNotAllowed",),
    410: ("Unregistered", "ExpiredToken"),
    413: ("PayloadTooLarge",),
    429: ("TooManyRequests", "TooManyProviderTokenUpdates"),
    500: ("InternalServerError",),
    503: ("ServiceUnavailable", "Shutdown"),
}
STATUSES = {reason: status for status, reasons in REASONS.items() for reason in reasons}

# A header's form, and the reason for breaking it.
FORMATS = {
    "apns-id": (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "BadMessageId"),
    "apns-priority": ("10|5|1", "BadPriority"),
    "apns-expiration": ("[0-9]+", "BadExpirationDate"),
    "apns-collapse-id": (".{1,64}", "BadCollapseId"),
    "apns-push-type": ("alert|background|voip|complication|fileprovider|mdm|liveactivity", "InvalidPushType"),
}


class Apns(Listener):
    name = "apns"

    def __init__(self, env: Mapping[str, str]) -> None:
        file = env.get("APNS_KEY_FILE")
        self.key = signing_key(file).public_key() if file else None
        self.key_id, self.team_id = env.get("APNS_KEY_ID"), env.get("APNS_TEAM_ID")
        self.topic = env.get("APNS_TOPIC")
        self.issued_at = lru_cache(maxsize=100)(self._verify)

    async def listen(self, host: str, port: int, tls: ssl.SSLContext) -> asyncio.Server:
        tls.set_alpn_protocols(["h2"])
        return await asyncio.get_running_loop().create_server(lambda: _Connection(self), host, port, ssl=tls)

    def _verify(self, authorization: str) -> int | None:
        scheme, _, token = authorization.partition(" ")
        with suppress(jwt.PyJWTError, KeyError):
            if (
                self.key
                and scheme.lower() == "bearer"
                and jwt.get_unverified_header(token)["kid"] == self.key_id
            ):
                return int(jwt.decode(token, self.key, ["ES256"], issuer=self.team_id)["iat"])
        return None

    def token_problem(self, headers: Mapping[str, str]) -> str | None:
        if "authorization" not in headers:
            return "MissingProviderToken"
        if (issued_at := self.issued_at(headers["authorization"])) is None:
            return "InvalidProviderToken"
        return "ExpiredProviderToken" if time.time() - issued_at > TOKEN_LIFETIME else None

    def request_problem(self, headers: Mapping[str, str], device: str, body: bytes) -> str | None:
        checks = {
            "MethodNotAllowed": headers[":method"] == "POST",
            "BadPath": headers.get(":path", "").startswith("/3/device/"),
            "BadDeviceToken": re.fullmatch("[0-9a-fA-F]{64,}", device),
            "MissingTopic": "apns-topic" in headers,
            "TopicDisallowed": headers.get("apns-topic") == self.topic,
            **{
                reason: name not in headers or re.fullmatch(form, headers[name])
                for name, (form, reason) in FORMATS.items()
            },
            "PayloadEmpty": body,
            "PayloadTooLarge": len(body) <= MAX_PAYLOAD,
        }
        return next((reason for reason, passed in checks.items() if not passed), None)

    def read(self, body: bytes) -> Content:
        match payload := json_or_text(body):
            case {"aps": {"alert": dict(alert)}}:
                return Content(alert.get("title"), alert.get("body"), body=payload)
            case {"aps": {"alert": str(text)}}:
                return Content(text=text, body=payload)
        return Content(body=payload)


class _Connection(asyncio.Protocol):
    def __init__(self, apns: Apns) -> None:
        self.apns = apns
        self.h2 = H2Connection(H2Configuration(client_side=False, header_encoding="latin-1"))
        # As Apple does, it allows one stream until it has seen a valid token.
        self.h2.local_settings = Settings(False, {SettingCodes.MAX_CONCURRENT_STREAMS: 1})
        self.trusted = False
        self.requests: dict[int, tuple[dict[str, str], bytearray]] = {}
        self.unsent: dict[int, bytes] = {}  # error bodies that wait for the client's window

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.h2.initiate_connection()
        self.flush()

    def data_received(self, data: bytes) -> None:
        try:
            for event in self.h2.receive_data(data):
                if isinstance(event, events.RequestReceived):
                    self.requests[event.stream_id] = {str(k): str(v) for k, v in event.headers}, bytearray()
                elif isinstance(event, events.DataReceived):
                    self.requests[event.stream_id][1].extend(event.data)
                    self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, events.StreamEnded):
                    headers, body = self.requests.pop(event.stream_id)
                    self.take(event.stream_id, headers, bytes(body))
        except H2Error:
            self.transport.close()
        self.flush()

    def take(self, stream: int, headers: dict[str, str], body: bytes) -> None:
        apns, device = self.apns, headers.get(":path", "").removeprefix("/3/device/")
        problem = apns.token_problem(headers)
        if not (problem or self.trusted):
            self.trusted = True
            self.h2.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS})
        problem = problem or apns.request_problem(headers, device, body)
        behaviour = NORMAL if problem else apns.scripts[apns.name].next([device])
        reason = problem or behaviour.reason
        status = behaviour.status or (STATUSES.get(reason, 400) if reason else 200)
        accepted = status == 200 and behaviour.http2 not in ("refuse", "goaway")
        answered = not behaviour.drop and behaviour.http2 in (None, "no_body")
        apns.log.add(
            apns.name, status if answered else 0, accepted, device, msgspec.json.encode(headers), body
        )

        error: dict[str, object] = {"reason": reason or REASONS.get(status, ("SimulatedFailure",))[0]}
        if status == 410:
            error["timestamp"] = (
                int(time.time() * 1000) if behaviour.timestamp is None else behaviour.timestamp
            )
        content = b"" if status == 200 or behaviour.http2 == "no_body" else msgspec.json.encode(error)
        reply = {":status": str(status), "apns-id": headers.get("apns-id") or str(uuid.uuid4())}
        asyncio.get_running_loop().call_later(
            behaviour.latency, self.answer, stream, behaviour, reply, content
        )

    def answer(self, stream: int, behaviour: Behaviour, headers: dict[str, str], content: bytes) -> None:
        with suppress(H2Error):  # the client has given up on the stream
            if behaviour.drop:
                self.transport.close()
            elif behaviour.http2 == "goaway":
                self.h2.close_connection(0, b'{"reason":"Shutdown"}', last_stream_id=max(0, stream - 2))
            elif behaviour.http2 in ("reset", "refuse"):
                code = ErrorCodes.REFUSED_STREAM if behaviour.http2 == "refuse" else ErrorCodes.INTERNAL_ERROR
                self.h2.reset_stream(stream, code)
            else:
                self.h2.send_headers(stream, list(headers.items()), end_stream=not content)
                if content:
                    self.unsent[stream] = content
        self.flush()

    def flush(self) -> None:
        for stream, content in list(self.unsent.items()):
            if len(content) > self.h2.outbound_flow_control_window:
                break
            del self.unsent[stream]
            with suppress(H2Error):
                self.h2.send_data(stream, content, end_stream=True)
        if not self.transport.is_closing():
            self.transport.write(self.h2.data_to_send())

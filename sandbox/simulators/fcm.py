"""Firebase Cloud Messaging's v1 send endpoint, and the OAuth endpoint that gives its tokens."""

import json
import random
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

import jwt
import msgspec
from aiohttp import web
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from msgspec import Meta, Struct

from .behaviour import Behaviour, Script
from .provider import NOT_JSON, Content, Provider, Verdict, json_or_text, json_response, retry_after_header

TOKEN_PATH = "/oauth/token"
AUDIENCE = "https://oauth2.googleapis.com/token"  # whatever the account's token_uri says
SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
MAX_PAYLOAD = 4096
MAX_TTL = 28 * 86_400
RESERVED = re.compile(r"from$|message_type$|google\.|gcm\.notification\.")
FREE_FORM = ("data", "headers", "payload", "webpush")  # their keys are the sender's own
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}
ERROR_CODES = {
    "INVALID_ARGUMENT": 400,
    "THIRD_PARTY_AUTH_ERROR": 401,
    "SENDER_ID_MISMATCH": 403,
    "UNREGISTERED": 404,
    "QUOTA_EXCEEDED": 429,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
}


class Notification(Struct, forbid_unknown_fields=True):
    title: str | None = None
    body: str | None = None
    image: str | None = None


class Android(Struct, forbid_unknown_fields=True):
    ttl: Annotated[str, Meta(pattern=r"^\d+(\.\d+)?s$")] = "0s"
    priority: Literal["NORMAL", "HIGH", "normal", "high"] = "NORMAL"
    collapse_key: str = ""
    restricted_package_name: str = ""
    direct_boot_ok: bool = False
    data: dict[str, str] = {}
    notification: dict[str, Any] = {}
    fcm_options: dict[str, Any] = {}


class Apple(Struct, forbid_unknown_fields=True):
    headers: dict[str, str] = {}
    payload: dict[str, Any] = {}
    fcm_options: dict[str, Any] = {}


class Push(Struct, forbid_unknown_fields=True):
    token: str = ""
    fid: str = ""
    notification: Notification = msgspec.field(default_factory=Notification)
    data: dict[str, str] = {}
    android: Android = msgspec.field(default_factory=Android)
    apns: Apple = msgspec.field(default_factory=Apple)
    webpush: dict[str, Any] = {}
    fcm_options: dict[str, Any] = {}


class Send(Struct, forbid_unknown_fields=True):
    message: Push
    validate_only: bool = False


class Fcm(Provider):
    name = "fcm"
    path = "/v1/projects/{project}/messages:send"
    logs_headers = True

    def __init__(self, env: Mapping[str, str]) -> None:
        file = env.get("FCM_CREDENTIALS_FILE")
        self.account = json.loads(Path(file).read_bytes()) if file else {}
        self.key: Any = file and load_pem_private_key(self.account["private_key"].encode(), None).public_key()
        self.expiries: dict[str, float] = {}  # by Authorization header

    def other_routes(self, scripts: Mapping[str, Script]) -> list[web.RouteDef]:
        return [web.post(TOKEN_PATH, partial(self.grant, scripts))]

    async def grant(self, scripts: Mapping[str, Script], request: web.Request) -> web.Response:
        form = dict(parse_qsl((await request.read()).decode(errors="replace")))
        if form.get("grant_type") != GRANT or not self._is_signed(form.get("assertion", "")):
            return json_response(400, {"error": "invalid_grant", "error_description": "Invalid JWT."})
        token, lifetime = f"ya29.{secrets.token_hex(16)}", scripts[self.name].behaviour.token_lifetime
        self.expiries[f"Bearer {token}"] = time.time() + lifetime
        return json_response(200, {"access_token": token, "expires_in": lifetime, "token_type": "Bearer"})

    def _is_signed(self, assertion: str) -> bool:
        if not self.key:
            return False
        issuer, options = self.account["client_email"], jwt.types.Options(require=["iat", "exp"])
        try:
            claims = jwt.decode(assertion, self.key, ["RS256"], options, audience=AUDIENCE, issuer=issuer)
        except jwt.PyJWTError:
            return False
        return SCOPE in str(claims.get("scope")).split()

    def judge(self, request: web.Request, body: bytes) -> Verdict:
        try:
            push = _decode(body)
        except NOT_JSON as error:
            recipients, problems = [], [("message", str(error))]
        else:
            recipients, problems = [push.token or push.fid], list(_problems(push))
        if self.expiries.get(request.headers.get("Authorization", ""), 0) <= time.time():
            expired = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "ACCESS_TOKEN_EXPIRED"}
            return Verdict(recipients, _error(401, "Invalid authentication credentials.", [expired]))
        project = request.match_info["project"]
        if project != self.account["project_id"]:
            return Verdict(recipients, _error(403, "Permission denied on the project.", []))
        if problems:
            violations = [{"field": field, "description": text} for field, text in problems]
            blame = {"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": violations}
            return Verdict(recipients, _error(400, problems[0][1], [_code("INVALID_ARGUMENT"), blame]))
        name = f"projects/{project}/messages/{random.getrandbits(63)}"
        return Verdict(recipients, json_response(200, {"name": name}))

    def fault(self, behaviour: Behaviour) -> web.Response:
        status = behaviour.status or ERROR_CODES.get(behaviour.reason or "", 400)
        details = [_code(behaviour.reason)] if behaviour.reason else []
        return _error(status, behaviour.message or "Simulated failure", details, behaviour.retry_after)

    def read(self, body: bytes) -> Content:
        try:
            shown = _decode(body).notification
        except NOT_JSON:
            shown = Notification()
        return Content(shown.title, shown.body, body=json_or_text(body))


def _decode(body: bytes) -> Push:
    return msgspec.convert(_snake_case(msgspec.json.decode(body)), Send).message


def _snake_case(value: Any) -> Any:
    """Google's JSON takes a field in either spelling."""
    if not isinstance(value, dict):
        return value
    return {
        re.sub("(?=[A-Z])", "_", key).lower(): inner if key in FREE_FORM else _snake_case(inner)
        for key, inner in value.items()
    }


def _problems(push: Push) -> Iterator[tuple[str, str]]:
    if not (push.token or push.fid):
        yield "message.token", "The registration token is not a valid FCM registration token"
    if any(map(RESERVED.match, push.data)):
        yield "message.data", "Invalid data payload key"
    texts = [*push.data, *push.data.values(), push.notification.title or "", push.notification.body or ""]
    if len("".join(texts).encode()) > MAX_PAYLOAD:
        yield "message", "Message is too big"
    if float(push.android.ttl[:-1]) > MAX_TTL:
        yield "message.android.ttl", "The time to live may not exceed four weeks"
    if len(push.apns.headers.get("apns-collapse-id", "").encode()) > 64:
        yield "message.apns.headers", "apns-collapse-id may not exceed 64 bytes"


def _code(code: str) -> dict[str, Any]:
    return {"@type": "type.googleapis.com/google.firebase.fcm.v1.FcmError", "errorCode": code}


def _error(status: int, text: str, details: list[Any], retry_after: float | None = None) -> web.Response:
    error = {"code": status, "message": text, "status": STATUSES.get(status, "UNKNOWN"), "details": details}
    return json_response(status, {"error": error}, retry_after_header(retry_after))

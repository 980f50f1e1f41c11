"""A receiver of webhooks. Hooks named `signed...` check a Standard Webhooks signature."""

import base64
import hmac
import time
from collections.abc import Mapping

import msgspec
from aiohttp import web

from .behaviour import Behaviour
from .provider import NOT_JSON, Content, Provider, Verdict, json_or_text, json_response, retry_after_header

TOLERANCE = 300  # seconds either way, as in the standard's own libraries


class Webhook(Provider):
    name = "webhook"
    path = "/hooks/{name}"
    logs_headers = True

    def __init__(self, env: Mapping[str, str]) -> None:
        try:
            self.key = base64.b64decode(env.get("WEBHOOK_SECRET", "").removeprefix("whsec_"), validate=True)
        except ValueError:
            raise ValueError("WEBHOOK_SECRET must be whsec_ followed by base64") from None

    def judge(self, request: web.Request, body: bytes) -> Verdict:
        hook = request.match_info["name"]
        if hook.startswith("signed") and not self._is_signed(request.headers, body):
            return Verdict([hook], json_response(401, {"error": "The signature is missing, stale or wrong"}))
        try:
            msgspec.json.decode(body)
        except NOT_JSON:
            return Verdict([hook], json_response(400, {"error": "The body is not JSON"}))
        return Verdict([hook], json_response(200, {"ok": True}))

    def fault(self, behaviour: Behaviour) -> web.Response:
        error = {"error": behaviour.message or "Simulated failure"}
        return json_response(behaviour.status or 400, error, retry_after_header(behaviour.retry_after))

    def read(self, body: bytes) -> Content:
        value = json_or_text(body)
        fields = value if isinstance(value, dict) else {}
        texts = {key: fields[key] for key in ("subject", "text", "html") if isinstance(fields.get(key), str)}
        return Content(**texts, body=value)

    def _is_signed(self, headers: Mapping[str, str], body: bytes) -> bool:
        try:
            message_id, timestamp = headers["webhook-id"], headers["webhook-timestamp"]
            offered = headers["webhook-signature"].encode().split()  # several, while a secret is rotated
            fresh = abs(time.time() - int(timestamp)) <= TOLERANCE
            digest = hmac.digest(self.key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        except (KeyError, ValueError, OverflowError):
            return False
        return bool(self.key) and fresh and b"v1," + base64.b64encode(digest) in offered

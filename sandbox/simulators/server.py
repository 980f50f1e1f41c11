"""One HTTP application for all the providers, with its controls under /_sim/."""

import asyncio
import importlib
import pkgutil
import ssl
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web

from .behaviour import NORMAL, Behaviour, Script
from .log import Entry, Log
from .provider import NOT_JSON, Listener, Provider, Simulated, Verdict, json_response
from .receipts import Receipts, Switches

MAX_BODY = 30_000_000  # SendGrid's limit, the largest


def find_providers() -> list[type[Simulated]]:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            importlib.import_module(f".{module.name}", __package__)
    return [*Provider.__subclasses__(), *Listener.__subclasses__()]


class Simulators:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.providers = {kind.name: kind(env) for kind in find_providers()}
        self.scripts = {name: Script() for name in self.providers}
        self.log = Log(self.providers)
        self.receipts = Receipts(env)
        self._servers: list[asyncio.Server] = []

    async def listen(self, host: str, ports: Mapping[str, int], certificate: Path) -> None:
        """Start the providers that have a port of their own."""
        for name, listener in self.providers.items():
            if isinstance(listener, Listener) and name in ports:
                listener.scripts, listener.log = self.scripts, self.log
                tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                tls.load_cert_chain(certificate)
                self._servers.append(await listener.listen(host, ports[name], tls))

    async def _close(self, app: web.Application) -> None:
        for server in self._servers:
            server.close()
        await self.receipts.close()

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY)
        app.on_cleanup.append(self._close)
        for each in self.providers.values():
            if isinstance(each, Provider):
                app.add_routes(
                    [web.post(each.path, partial(self.send, each)), *each.other_routes(self.scripts)]
                )
        app.add_routes(
            [
                web.get("/_sim/health", self.health),
                web.get("/_sim/requests", self.requests),
                web.delete("/_sim/requests", self.clear),
                web.get("/_sim/counts", self.counts),
                web.put("/_sim/behaviour/{provider}", self.set_behaviour),
                web.delete("/_sim/behaviour", self.reset_behaviour),
                web.put("/_sim/receipts", self.set_receipts),
            ]
        )
        return app

    async def send(self, provider: Provider, request: web.Request) -> web.Response:
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            body, verdict = b"", Verdict((), provider.fault(Behaviour(status=413)))
        except ConnectionError:
            return web.Response(status=400)  # the client died before it had asked anything
        else:
            verdict = provider.judge(request, body)

        response = verdict.response
        behaviour = self.scripts[provider.name].next(verdict.recipients) if response.status < 300 else NORMAL
        if behaviour.fails:
            response = provider.fault(behaviour)
        elif response.status < 300:
            provider.report(body, response, self.receipts)  # before any latency, so they can beat the answer

        # Logged before any wait: a message counts as sent even if its sender dies before the answer.
        headers = None
        if provider.logs_headers:
            headers = msgspec.json.encode(
                {name.decode().lower(): value.decode(errors="replace") for name, value in request.raw_headers}
            )
        to = verdict.recipients[0] if verdict.recipients else None
        status = 0 if behaviour.drop else response.status
        self.log.add(provider.name, status, response.status < 300, to, headers, body)

        if behaviour.latency:
            await asyncio.sleep(behaviour.latency)
        if behaviour.drop and request.transport is not None:
            request.transport.close()
        return response

    async def health(self, request: web.Request) -> web.Response:
        return json_response(200, {"providers": sorted(self.providers)})

    async def requests(self, request: web.Request) -> web.Response:
        provider = request.query.get("provider")
        if provider and provider not in self.providers:
            return self._no_such(provider)
        try:
            entries = self.log.since(int(request.query.get("since") or 0))
        except ValueError:
            return json_response(400, {"error": "`since` must be a whole number"})
        return json_response(200, [self._show(e) for e in entries if not provider or e.provider == provider])

    async def clear(self, request: web.Request) -> web.Response:
        self.log.clear()
        return json_response(200, {})

    async def counts(self, request: web.Request) -> web.Response:
        return json_response(200, self.log.counts)

    async def set_behaviour(self, request: web.Request) -> web.Response:
        provider = request.match_info["provider"]
        if provider not in self.providers:
            return self._no_such(provider)
        try:
            behaviour = msgspec.json.decode(await request.read(), type=Behaviour)
        except NOT_JSON as error:
            return json_response(400, {"error": str(error)})
        self.scripts[provider] = Script(behaviour)
        return json_response(200, behaviour)

    async def reset_behaviour(self, request: web.Request) -> web.Response:
        self.scripts.update({name: Script() for name in self.providers})
        self.receipts.switch(Switches())
        return json_response(200, {})

    async def set_receipts(self, request: web.Request) -> web.Response:
        try:
            self.receipts.switch(msgspec.json.decode(await request.read(), type=Switches))
        except (*NOT_JSON, ValueError) as error:
            return json_response(400, {"error": str(error)})
        return json_response(200, self.receipts.switches)

    def _no_such(self, provider: str) -> web.Response:
        known = ", ".join(sorted(self.providers))
        return json_response(404, {"error": f"No provider is named {provider!r}: choose from {known}"})

    def _show(self, entry: Entry) -> dict[str, object]:
        content = self.providers[entry.provider].read(entry.body)
        headers = entry.headers and msgspec.Raw(entry.headers)
        return msgspec.structs.asdict(entry) | {"headers": headers} | msgspec.structs.asdict(content)

"""What providers and recipients call without a key: signed receipts and signed unsubscribe links."""

from aiohttp import web

from ..delivery.providers import provider_classes
from ..delivery.providers.base import Callback, Unsigned
from ..operations.reception import Reception
from ..operations.suppress import unsubscribe
from .endpoint import SIGNED, Endpoints, Request
from .pages import page
from .problems import Problem

endpoint = Endpoints()
RECEPTION = web.AppKey("reception", Reception)


@endpoint("POST /callbacks/{provider}", SIGNED, None, status=204)
async def take_receipts(request: Request) -> None:
    """A provider's receipts and inbound opt-outs, under its own signature.

    The answer comes only once they are stored.
    """
    project, name = request.runtime.project, request.http.match_info["provider"]
    try:
        if name not in project.settings.providers:
            raise Unsigned
        settings = project.provider(name)
        # The provider signed the URL that it called, not the one that a proxy passed on.
        query = request.http.rel_url.raw_query_string
        url = f"{project.callback_url(name) or request.http.url.with_query(None)}{'?' * bool(query)}{query}"
        callback = Callback(url, request.http.headers, await request.read())
        receipts = provider_classes()[settings.kind].read_receipts(settings, callback)
    except Unsigned:
        raise Problem(401, "It does not carry this provider's signature.") from None
    except ValueError:
        raise Problem(400, "It is signed, but cannot be read.") from None
    await request.http.app[RECEPTION].take(name, receipts)


@endpoint("GET /unsubscribe/{token}", SIGNED, str, media_type="text/html")
async def ask_to_unsubscribe(request: Request) -> web.Response:
    """A page that asks. It changes nothing, since mail scanners fetch links."""
    await _claim(request)
    return page("unsubscribe")


@endpoint("POST /unsubscribe/{token}", SIGNED, str, media_type="text/html")
async def one_click_unsubscribe(request: Request) -> web.Response:
    """Unsubscribe from marketing email (RFC 8058)."""
    await unsubscribe(request.runtime, *await _claim(request))
    return page(
        "notice",
        title="You are unsubscribed",
        text="You will still get messages about your account and your orders.",
    )


async def _claim(request: Request) -> tuple[str, str]:
    if claim := (await request.runtime.address_key()).read_token(request.http.match_info["token"]):
        return claim
    raise Problem(401, "This link is not complete, or is not one of ours.")

"""HTML pages: everything is escaped, and each page is whole, so it fetches nothing else."""

from base64 import b64encode
from collections import Counter
from datetime import datetime
from hashlib import sha256
from importlib.resources import files
from urllib.parse import urlencode

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from .problems import Problem

_FOLDER = files(__package__) / "templates"
_SCRIPT = (_FOLDER / "live.js").read_text(encoding="utf-8")
_HEADERS = {
    # Styles may be inline because a previewed email's are, and its frame inherits this policy.
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}'; "
        "style-src 'unsafe-inline'; img-src data:; connect-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{round(seconds / length, 1):g} {unit}"
    return f"{seconds * 1000:.0f} ms"


def _moment(value: datetime | None) -> str:
    return f"{value:%Y-%m-%d %H:%M:%S}" if value else ""


_JINJA = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    finalize=lambda value: "" if value is None else value,
)
_JINJA.filters |= {"count": "{:,}".format, "duration": _duration, "moment": _moment, "total": Counter.total}
_JINJA.globals |= {
    "script": Markup(_SCRIPT),
    "style": Markup((_FOLDER / "style.css").read_text(encoding="utf-8")),
    "search_for": lambda wanted: f"/console/search?{urlencode({'q': wanted})}",
}


def page(template: str, /, status: int = 200, **variables: object) -> web.Response:
    text = _JINJA.get_template(f"{template}.html").render(variables)
    return web.Response(
        status=status,
        body=text.encode(errors="replace"),
        content_type="text/html",
        charset="utf-8",
        headers=_HEADERS,
    )


async def read_form(http: web.Request) -> dict[str, str]:
    """The query of a GET, or the form of a POST."""
    try:
        fields = await http.post() if http.method == "POST" else http.query
        form = {name: value for name, value in fields.items() if isinstance(value, str)}
        if b"\0" not in "".join(form.values()).encode():
            return form
    except (ValueError, LookupError, web.RequestPayloadError):
        pass
    raise Problem(400, "The form cannot be read.")

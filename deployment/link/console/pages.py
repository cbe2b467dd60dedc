"""Rendering a console's pages, and carrying out its forms."""

import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from fedward_core.errors import FedwardError, StudyError
from fedward_core.processes import kept
from fedward_core.text import size

Form = QueryParams
_KEPT_MESSAGES = 20
_MAX_OUTPUT = 200_000
_DOCUMENT_POLICY = (
    "sandbox allow-same-origin; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'self'"
)


@dataclass(frozen=True)
class FormResult:
    """What a form's handler has to say, shown on the page that follows."""

    ok: bool
    text: str
    typed: Mapping[str, str]
    """The fields of a form that was refused, so that nobody types them twice."""


class Pages:
    """The templates of one console, in `package`'s folder `templates`."""

    def __init__(self, package: str, title: str, menu: Mapping[str, str]) -> None:
        """`menu` gives the address of each main page, by its name."""
        loader = ChoiceLoader([PackageLoader(package), PackageLoader(__package__)])
        self._templates = Environment(
            loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
        )
        self._templates.globals.update(title=title, menu=menu)
        self._templates.filters.update(size=size, moment=_moment)
        self._results: dict[str, FormResult] = {}

    def render(self, request: Request, template: str, **values: object) -> Response:
        result = self._results.get(request.query_params.get("result", ""))
        root = request.app.state.root
        here = request.url.path.removeprefix(root)
        typed = result.typed if result else {}
        page = self._templates.get_template(template)
        return HTMLResponse(page.render(root=root, here=here, result=result, typed=typed, **values))

    def form(
        self, path: str, act: Callable[..., str], *, then: str = "", if_refused: str | None = None
    ) -> Route:
        """A route that calls `act(form, **path's parameters)`, and shows what it returns or raises on the next page."""

        async def endpoint(request: Request) -> Response:
            form = Form((await request.body()).decode(errors="replace"))
            try:
                result = FormResult(True, await run_in_threadpool(act, form, **request.path_params), {})
            except (FedwardError, OSError) as error:
                result = FormResult(False, str(error), form)
            self._results[key := secrets.token_hex(8)] = result
            for old in list(self._results)[:-_KEPT_MESSAGES]:
                del self._results[old]
            page = (then if result.ok or if_refused is None else if_refused).format(**request.path_params)
            return RedirectResponse(f"{request.app.state.root}{page}?result={key}", HTTPStatus.SEE_OTHER)

        return Route(path, endpoint, methods=["POST"])


def document(html: str) -> Response:
    """A page that was made elsewhere, such as a report. It can run and load nothing."""
    return HTMLResponse(html, headers={"Content-Security-Policy": _DOCUMENT_POLICY})


def run_fedward(*words: str | Path) -> str:
    """What the `fedward` command printed. It raises that if the command fails.

    A process of its own keeps a slow or heavy job away from the study that this one is running.
    """
    if any("\0" in str(word) for word in words):
        raise StudyError("A field holds a character that no command can take. Type it again.")
    with tempfile.TemporaryDirectory() as scratch:
        with kept(
            [sys.executable, "-P", "-m", "fedward", *words], log=(log := Path(scratch, "log"))
        ) as process:
            failed = process.wait()
        output = log.read_text(errors="replace")[-_MAX_OUTPUT:].strip()
    if failed:
        raise StudyError(output.removeprefix("fedward: "))
    return output


def _moment(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))

"""Serves the dashboard, the sensing page and their static assets."""

import base64
import hashlib
import os

from fastapi import FastAPI
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from stream_processor.frontend import page
from stream_processor.settings import Settings

ICON_SIZE_PX = 512


class _AssetFiles(StaticFiles):
    def lookup_path(self, path: str) -> tuple[str, os.stat_result | None]:
        file = page.ASSETS.get(path)
        return (str(file), file.stat()) if file else ("", None)


def _build_content_security_policy(settings: Settings) -> str:
    """Allow requests to this server only, and images from the map tile server."""
    digest = base64.b64encode(
        hashlib.sha256(page.build_import_map(page.build_static_url).encode()).digest()
    )
    tiles_origin = "/".join((settings.web.tiles_url or "").split("/")[:3])
    return (
        "default-src 'self'; base-uri 'none'; frame-ancestors 'self';"
        # Plotly's standard bundle requires inline styles and eval.
        f"script-src 'self' 'unsafe-eval' 'sha256-{digest.decode()}';"
        "style-src 'self' 'unsafe-inline';"
        f"img-src 'self' data: {tiles_origin};"
    )


def _build_web_manifest(namespace: str) -> dict[str, object]:
    name = "Hubbub" if namespace == page.DEFAULT_NAMESPACE else f"Hubbub {namespace}"
    icon = {"src": page.build_static_url("icon.png"), "sizes": f"{ICON_SIZE_PX}x{ICON_SIZE_PX}"}
    return {
        "name": name,
        "short_name": "Hubbub",
        "start_url": "./sense",
        "scope": "./",
        "display": "standalone",
        "background_color": "#f7f5f0",
        "icons": [icon | {"type": "image/png"}],
    }


def add_page_routes(app: FastAPI, settings: Settings) -> None:
    """Add the routes of the HTML pages, which the OpenAPI document omits."""
    app.mount("/static", _AssetFiles())
    headers = {"Content-Security-Policy": _build_content_security_policy(settings)}
    dashboard_html, sensing_html = (
        page.render_document(name, settings.namespace, "<main></main>", page.build_static_url)
        for name in ("dashboard", "sense")
    )

    @app.get("/", include_in_schema=False)
    async def get_dashboard_page() -> HTMLResponse:
        return HTMLResponse(dashboard_html, headers=headers)

    @app.get("/sense", include_in_schema=False)
    async def get_sensing_page() -> HTMLResponse:
        return HTMLResponse(sensing_html, headers=headers)

    @app.get("/sense.webmanifest", include_in_schema=False)
    async def get_web_manifest() -> JSONResponse:
        manifest = _build_web_manifest(settings.namespace)
        return JSONResponse(manifest, media_type="application/manifest+json")

    # A service worker can control only the pages in its own directory.
    @app.get("/sense-service-worker.js", include_in_schema=False)
    async def get_service_worker() -> FileResponse:
        return FileResponse(page.ASSETS["sense-service-worker.js"])

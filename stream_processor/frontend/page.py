"""Renders every HTML page from the Jinja2 templates, and resolves the URLs of static assets.

The dashboard links to its assets, and a report embeds them as `data:` URLs. Scripts import each
other by bare module names, which an import map resolves, so both use the same files with no build
step.
"""

import base64
import json
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import jinja2

STATIC_DIRECTORY = Path(__file__).with_name("static")
MEDIA_TYPES = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".png": "image/png",
}
DEFAULT_NAMESPACE = "hubbub"  # The page header omits this name.

type UrlResolver = Callable[[str], str]  # Maps a key of ASSETS to a URL.


def _find_package_file(package: str, relative_path: str) -> Path:
    """Return the path of a file in the installed `package`, without importing the package."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(package)
    return Path(spec.origin).parent / relative_path


ASSETS = {
    "leaflet.css": _find_package_file("xstatic.pkg.leaflet", "data/leaflet.css"),
    "leaflet.js": _find_package_file("xstatic.pkg.leaflet", "data/leaflet-src.esm.js"),
    "plotly.js": _find_package_file("plotly", "package_data/plotly.min.js"),
    **{
        path.name: path for path in sorted(STATIC_DIRECTORY.iterdir()) if path.suffix in MEDIA_TYPES
    },
}


def build_static_url(asset_name: str) -> str:
    """Return the relative URL at which the web server serves the asset."""
    return f"./static/{asset_name}"


def build_data_url(asset_name: str) -> str:
    """Return a `data:` URL with the content of the asset."""
    path = ASSETS[asset_name]
    return f"data:{MEDIA_TYPES[path.suffix]};base64,{base64.b64encode(path.read_bytes()).decode()}"


def build_import_map(resolve_url: UrlResolver) -> str:
    """Return the JSON import map from each script's bare module name to its URL."""
    scripts = [name for name in ASSETS if name.endswith(".js")]
    return json.dumps(
        {"imports": {name.removesuffix(".js"): resolve_url(name) for name in scripts}}
    )


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(build_import_map=build_import_map, default_namespace=DEFAULT_NAMESPACE)
_environment.filters["format_count"] = "{:,}".format


def render_template(
    template_name: str,
    namespace: str = DEFAULT_NAMESPACE,
    resolve_url: UrlResolver = build_data_url,
    **variables: object,
) -> str:
    """Render a complete HTML document.

    Args:
        template_name: The name of a file in `templates/`.
        namespace: The namespace that the page header shows.
        resolve_url: Gives the URL of each asset. The default embeds the assets in the document.
        **variables: The template's variables. They are escaped unless it marks them `safe`.

    Raises:
        jinja2.UndefinedError: The template uses a variable that is not in `variables`.
    """
    template = _environment.get_template(template_name)
    return template.render(variables, namespace=namespace, resolve_url=resolve_url)


def render_document(
    page_type: str, namespace: str, body_html: str, resolve_url: UrlResolver
) -> str:
    """Render the template `{page_type}.html` around `body_html`, which must be trusted HTML."""
    return render_template(f"{page_type}.html", namespace, resolve_url, body_html=body_html)

"""What is particular to the URLs of web servers: queries, and folders that are pages of links."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

_SCHEME = re.compile(r"(https?)://", re.IGNORECASE)
_LINK = re.compile(r"""<a\s[^>]*?\bhref=(["'])(.+?)\1""", re.IGNORECASE)
# Those that a URL may hold as they are.
_SIGNS = "%/:=&?~+!$,;'@()*[]"


def is_web(url: str) -> bool:
    return bool(_SCHEME.match(url))


def split_query(url: str) -> tuple[str, str]:
    """The query keeps its `?`. Other storages have none, and there `?` is a wildcard."""
    address, mark, query = url.partition("?") if is_web(url) else (url, "", "")
    return address, mark + query


def is_glob(url: str) -> bool:
    """Some files' names have brackets, so this may still be a file."""
    return not split_query(url)[1] and bool(re.search(r"[*\[]", urlsplit(url).path))


def for_fsspec(url: str) -> tuple[str, dict[str, Any]]:
    """A signature holds only for the very bytes that were signed, and the client would tidy their escapes."""
    import fsspec

    parts = urlsplit(url)
    client = {"requote_redirect_url": False} | fsspec.config.conf.get(parts.scheme, {}).get("client_kwargs", {})
    if not parts.query:
        return url, {parts.scheme: {"client_kwargs": client}}
    escaped = parts._replace(path=quote(parts.path, _SIGNS), query=quote(parts.query, _SIGNS), fragment="")
    return escaped.geturl(), {parts.scheme: {"client_kwargs": client, "encoded": True}}


def is_folder(details: dict[str, Any]) -> bool:
    """fsspec calls all that it finds a file. A server redirects a folder's URL to one that ends in a slash."""
    is_page = details.get("mimetype") == "text/html" or not details["size"]
    return is_page and urlsplit(details["url"]).path[-1:] in ("/", "")


def entries(folder: str, page: bytes) -> list[str]:
    """The URLs of a folder's files, and with a final slash those of its subfolders, in the order of their names."""
    inside = unquote(folder)
    links = (urljoin(folder, html.unescape(link)) for _, link in _LINK.findall(page.decode(errors="replace")))
    # The page also links to its parent, and to itself in other orders.
    names = {unquote(link).removeprefix(inside) for link in links if not re.search("[?#]", link)}
    return [folder + quote(name) for name in sorted(names) if re.fullmatch("[^/]+/?", name)]


def matching(pattern: str, list_folder: Callable[[str], Iterable[str]]) -> list[str]:
    """The files that a glob names. fsspec's own search passes over a subfolder that it fails to list."""
    from fsspec.utils import glob_translate

    path = urlsplit(pattern).path
    wanted = path[re.split(r"[*\[]", path)[0].rfind("/") + 1 :]
    top, fits = pattern.removesuffix(wanted), re.compile(glob_translate(unquote(wanted))).match

    def walk(folder: str, depth: int) -> Iterator[str]:
        for url in list_folder(folder):
            if not url.endswith("/"):
                yield url
            elif "**" in wanted or depth < wanted.count("/"):
                yield from walk(url, depth + 1)

    return [url for url in walk(top, 0) if fits(unquote(url.removeprefix(top)))]

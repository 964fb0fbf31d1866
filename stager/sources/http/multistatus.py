"""Reading the answer to a PROPFIND."""

import os
from collections.abc import Iterator
from io import BytesIO
from urllib.parse import unquote_to_bytes, urlsplit
from xml.etree import ElementTree

from stager.sources.http.curl import Response

COLLECTION = "collection"


def properties(response: Response, raw_names: bool) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Each resource's path, as a list of names, and the properties that it has, by their local names.

    XRootD sends `raw_names`: a name's own bytes, unescaped and in no particular encoding. Raises ValueError.
    """
    parser = ElementTree.XMLParser(encoding="latin-1" if raw_names else None)
    try:
        for _, element in ElementTree.iterparse(BytesIO(response.body), ["end"], parser):
            if element.tag == "{DAV:}response":
                yield _names(element.findtext("{DAV:}href", ""), raw_names), _found(element)
                element.clear()
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None


def _names(href: str, raw: bool) -> list[str]:
    if raw:
        return [name for name in os.fsdecode(href.encode("latin-1")).split("/") if name]
    href = href.strip()
    path = href if href.startswith("/") else urlsplit(href).path
    return [os.fsdecode(unquote_to_bytes(name)) for name in path.split("/") if name]


def _found(response: ElementTree.Element) -> dict[str, str]:
    found = {}
    for group in response.findall("{DAV:}propstat"):
        if " 200" in group.findtext("{DAV:}status", ""):
            for prop in group.findall("{DAV:}prop"):
                for element in prop:
                    found[element.tag.rpartition("}")[2]] = (element.text or "").strip()
                    if element.find("{DAV:}collection") is not None:
                        found[COLLECTION] = "yes"
    return found

"""The body of a PROPFIND's answer."""

import os
import posixpath
import time
from email.utils import formatdate
from urllib.parse import quote
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, tostring

DAV, DCACHE, SRM = "{DAV:}", "{http://www.dcache.org/2013/webdav}", "{http://srm.lbl.gov/StorageResourceManager}"


def etag(file):
    return f'"{file.pnfsid}_{file.mtime_ms % 2**31}"'


def modified(file):
    return formatdate(file.status.st_mtime, usegmt=True)


# What Milton's MsPropFindRequestFieldParser supplies when the body names nothing, or cannot be parsed.
DEFAULT = {
    DAV + "creationdate": lambda path, file: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(file.status.st_mtime)),
    DAV + "getlastmodified": lambda path, file: modified(file),
    DAV + "displayname": lambda path, file: posixpath.basename(path),
    DAV + "resourcetype": lambda path, file: Element(DAV + "collection") if file.is_dir else None,
    DAV + "getcontenttype": lambda path, file: None,
    DAV + "getcontentlength": lambda path, file: None if file.is_dir else file.size,
    DAV + "getetag": lambda path, file: etag(file),
}
FILES_ONLY = {
    DCACHE + "Checksums": lambda path, file: ",".join(map(file.digest, file.checksums())) or None,
    SRM + "FileLocality": lambda path, file: file.locality,
    SRM + "AccessLatency": lambda path, file: "NEARLINE" if file.on_tape else "ONLINE",
    SRM + "RetentionPolicy": lambda path, file: "CUSTODIAL" if file.on_tape else "REPLICA",
}


def asked_for(body):
    try:
        root = fromstring(body)
    except ParseError:
        return list(DEFAULT)
    if root.find(DAV + "allprop") is not None:
        return [*FILES_ONLY, *DEFAULT]
    return [element.tag for element in root.findall(DAV + "prop/*")] or list(DEFAULT)


def multistatus(found, body):
    root, names = Element(DAV + "multistatus"), asked_for(body)
    for path, file in found:
        response = SubElement(root, DAV + "response")
        SubElement(response, DAV + "href").text = quote(os.fsencode(path.rstrip("/") + "/" * file.is_dir))
        known = DEFAULT if file.is_dir else DEFAULT | FILES_ONLY
        present, absent = Element(DAV + "prop"), Element(DAV + "prop")
        for name in names:
            value = known[name](path, file) if name in known else None
            # WorkaroundsResponseHandler files every empty property under 404, a file's resourcetype too.
            element = SubElement(absent if value is None else present, name)
            if isinstance(value, Element):
                element.append(value)
            elif value is not None:
                element.text = str(value)
        for prop, status in (present, "200 OK"), (absent, "404 Not Found"):
            if len(prop):
                propstat = SubElement(response, DAV + "propstat")
                propstat.append(prop)
                SubElement(propstat, DAV + "status").text = f"HTTP/1.1 {status}"
    return tostring(root, encoding="utf-8", xml_declaration=True)

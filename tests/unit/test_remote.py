"""The pure parts of remote sources."""

import base64
import hashlib
import os
import sys
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyxrootd.client import File

from stager.model import manifest, urls
from stager.policy.sources import SiteCredential
from stager.sources.remote import checksums
from stager.sources.remote.balance import Room, choose
from stager.sources.xrootd.calls import turn_off

MD5 = hashlib.md5(b"a")


@pytest.mark.parametrize(
    ("written", "url"),
    [
        ("DAVS://Host:443//a/./b/", "https://host/a/b"),
        ("dav://host:8080", "http://host:8080"),
        ("xroot://host:1094//a b#c", "root://host/a b#c"),
        ("https://[::1]:2880/%C3%A9%2520", "https://[::1]:2880/é%20"),
        ("rucio://User.Ada:Name", "rucio://User.Ada/Name"),
        ("rucio://cms:/store/x", "rucio://cms/store/x"),
        ("s3://bucket/", "s3://bucket"),
    ],
)
def test_one_spelling_for_each_place(written, url):
    assert urls.canonical(written) == url


@pytest.mark.parametrize(
    ("written", "why"),
    [
        ("https://host/a/%2E%2E/b", "cannot be the name"),
        ("https://host/a/..;x/b", "cannot be the name"),
        ("https://host/a%2Fb", "cannot be the name"),
        ("https://host:70000/a", "host is not valid"),
        ("https://ho st/a", "host is not valid"),
        ("https:///a", "host is not valid"),
        ("rucio:///name", "rucio://SCOPE/NAME"),
    ],
)
def test_urls_that_are_refused(written, why):
    with pytest.raises(ValueError, match=why):
        urls.canonical(written)


@given(st.binary(min_size=1, max_size=40).filter(lambda name: not set(name) & set(b"/\0.")))
def test_any_name_survives_a_url(name):
    url = urls.canonical("https://host/" + quote(name))

    assert os.fsencode(url) == b"https://host/" + name
    assert urls.canonical(urls.escaped(url)) == url


@given(st.lists(st.tuples(st.sampled_from(["url", "replica"]), st.text(" %205:\\\né"))))
def test_notes_survive_a_manifest(notes):
    item = manifest.Item(b"/a", manifest.FILE, 0, 0, 0, b"", b"", manifest.format_notes(notes))

    assert manifest.parse_notes(manifest.parse_item(manifest.format_item(item)).notes) == notes


@pytest.mark.parametrize(
    ("text", "checksum"),
    [
        ("ADLER32=9600001", "adler32:09600001"),
        ("adler32 09600001\0", "adler32:09600001"),
        ("ADLER32:0x09600001", "adler32:09600001"),
        ("adler32=CWAAAQ==", "adler32:09600001"),
        (f"md5={base64.b64encode(MD5.digest()).decode()}, adler32=1", "adler32:00000001"),
        (f"crc32c=1, MD5={base64.b64encode(MD5.digest()).decode()}", f"md5:{MD5.hexdigest()}"),
        (f"SHA1:{'1' * 40} MD5:{MD5.hexdigest().upper()}", f"md5:{MD5.hexdigest()}"),
        (f"md5={MD5.hexdigest().lstrip('0')}", f"md5:{MD5.hexdigest()}"),
        (f"SHA-256=:{base64.b64encode(bytes(32)).decode()}:", f"sha256:{'0' * 64}"),
        ("adler32:none", "None"),
        ("md5=", "None"),
    ],
)
def test_checksums_in_any_spelling(text, checksum):
    assert str(checksums.parse(text)) == checksum


@pytest.mark.parametrize(
    ("rooms", "chosen"),
    [
        ([("near", 100, 50), ("far", 100, 100)], "near"),
        ([("near", 100, 12), ("far", 100, 20)], "far"),
        ([("near", 100, 8), ("far", 100, 10)], "far"),
        ([("near", 100, 8), ("silent",)], "silent"),
        ([("near", 100, 4)], None),
    ],
)
def test_the_closest_place_that_is_not_too_full(rooms, chosen):
    assert choose([Room(*room) for room in rooms], 5, 0.9) == chosen


def test_who_gets_the_sites_credential():
    credential = SiteCredential(token="/token", users=["ada"], groups=["vision"], accounts=["ATLAS"])

    askers = [
        ("ada", [], None),
        ("bo", ["vision"], None),
        ("bo", [], "atlas"),
        ("vision", ["ada"], "cms"),
        ("bo", [], None),
    ]
    assert [credential.admits(*asker) for asker in askers] == [True, True, True, False, False]


def test_setting_an_xrootd_property_does_not_wear_true_out():
    before = sys.getrefcount(True)
    for _ in range(100):
        turn_off(File(), "FollowRedirects")

    assert sys.getrefcount(True) > before - 50

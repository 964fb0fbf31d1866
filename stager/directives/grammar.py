"""What each directive means."""

import difflib
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from stager.directives.envelope import Envelope
from stager.directives.words import Mistake, Names, Word, split
from stager.errors import Cause, StagerError
from stager.model import limits, urls
from stager.model.paths import ancestors
from stager.model.request import Input, Location, Output, Request, When
from stager.units import parse_size


class Locate(Protocol):
    def __call__(self, path: str, *, write: bool = False) -> Location: ...


def parse(envelope: Envelope, names: Names, locate: Locate) -> Request:
    """Raises StagerError with the line and the mend for the first mistake."""
    reader = _Reader(envelope.work_dir, locate)
    verbs: dict[str, Callable[[list[Word]], None]] = {
        "in": reader.read_in,
        "out": reader.read_out,
        "scratch": reader.read_scratch,
    }
    for where, line in _joined(envelope.lines):
        try:
            for verb, *words in split(line, names):
                verbs[_one_of(verb.whole().text, verbs, "directive")](words)
                if len(reader.inputs) + len(reader.outputs) > limits.DIRECTIVES:
                    raise Mistake(f"more than {limits.DIRECTIVES} directives; stage a directory, not each file")
        except ValueError as mistake:
            raise StagerError(Cause.BAD_INPUT, f"{where}: {mistake}") from None
        except StagerError as error:
            raise StagerError(error.cause, f"{where}: {error.message}") from None
    request = Request(tuple(reader.inputs), tuple(reader.outputs), reader.scratch_bytes)
    if request.empty and envelope.lines:
        raise StagerError(
            Cause.BAD_INPUT,
            f"{envelope.lines[0][0]}: #STAGER needs in, out or scratch after it; or remove it",
        )
    return request


def absolute(path: str, work_dir: str) -> str:
    """A canonical URL, or an absolute path with no `.` or spare slash. `..` stays: what it means depends on links."""
    if urls.is_url(path):
        return urls.canonical(path)
    if not path or "\0" in path:
        raise Mistake("a path is empty; write one")
    if not os.path.isabs(path := os.path.join(work_dir, path)):
        raise Mistake(f"the job has no absolute working directory to find {path} in; write the path in full")
    return "/" + _tidy(path)


def _tidy(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if any(len(os.fsencode(part)) > limits.NAME_BYTES for part in parts):
        raise Mistake(f"a file name is longer than {limits.NAME_BYTES} bytes; shorten it")
    return "/".join(parts)


def _joined(lines: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Join each line that ends in a backslash to the next."""
    start, pending = None, []
    for where, line in lines:
        start = start or where
        line = line.strip()
        if (len(line) - len(line.rstrip("\\"))) % 2:
            pending.append(line[:-1])
        else:
            yield start, "".join([*pending, line])
            start, pending = None, []
    if start:
        raise StagerError(
            Cause.BAD_INPUT, f"{start}: the line ends in a backslash; continue it on another #STAGER line"
        )


def _one_of(text: str, known: Collection[str], what: str) -> str:
    if text.lower() in known:
        return text.lower()
    close = difflib.get_close_matches(text.lower()[:40], known, n=1)
    mend = f"did you mean '{close[0]}'?" if close else f"use one of: {', '.join(known)}"
    raise Mistake(f"unknown {what} '{text[:60]}'; {mend}")


def _options(words: list[Word], keys: Collection[str], flags: Collection[str] = ()) -> dict[str, Word]:
    options: dict[str, Word] = {}
    for word in words:
        if word.key is not None:
            name = _one_of(word.key, keys, "option")
            if not word.text:
                raise Mistake(f"{name}= has no value; write it with no space after the =")
        elif (name := word.text.lower()) in keys:
            raise Mistake(f"write {name}=VALUE, with no spaces around the =")
        elif name not in flags:
            known = ", ".join([*(f"{key}=" for key in keys), *flags])
            raise Mistake(f"unexpected word '{word.text[:60]}'; the options are {known} (quote a path with spaces)")
        if name in options:
            raise Mistake(f"{name} is given twice; keep one")
        options[name] = word
    return options


def _subject(words: list[Word], keys: Collection[str], usage: str) -> Word:
    if not words or (words[0].key or "").lower() in keys:
        raise Mistake(f"the path must come first; write: {usage}")
    return words[0].whole()


def _inside(path: str, what: str) -> str:
    if not path or os.path.isabs(path) or ".." in path.split("/"):
        raise Mistake(f"{what} '{path}' must stay inside STAGER_DIR; write a relative path without '..'")
    return _tidy(path)


@dataclass
class _Reader:
    work_dir: str
    locate: Locate
    inputs: list[Input] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    scratch_bytes: int | None = None
    _names: set[str] = field(default_factory=set)
    _directories: set[str] = field(default_factory=set)

    def read_in(self, words: list[Word]) -> None:
        source = _subject(words, ("as", "list"), "in PATH_OR_URL [as=NAME], with one file or directory")
        options = _options(words[1:], ("as",))
        path = absolute(source.text, self.work_dir)
        # Brackets around an IPv6 address are no wildcard.
        if source.wild and (not urls.is_url(path) or re.search(r"[*[]", urls.split(source.text)[1])):
            raise Mistake(f"{source.text} has a wildcard; stage its directory, or quote a name that has * ? [")
        name = (
            _inside(options["as"].text, "as=")
            if options
            else os.path.basename(os.path.normpath(path.removeprefix("rucio://")))
        )
        if not name:
            raise Mistake(f"{source.text} needs a name inside STAGER_DIR; add as=NAME")
        if name in self._directories or not self._names.isdisjoint(ancestors(name)):
            raise Mistake(f"the name '{name}' collides with an earlier input's; give one another with as=NAME")
        self._names.add(name)
        self._directories.update(ancestors(name))
        self.inputs.append(Input(self.locate(path), name))

    def read_out(self, words: list[Word]) -> None:
        keys = ("to", "into", "when")
        path = _subject(words, keys, "out PATH to=DEST, or out PATH into=DIR")
        options = _options(words[1:], keys, ("optional",))
        into = "into" in options
        if into == ("to" in options):
            raise Mistake("give either to=NEW_NAME or into=DIRECTORY")
        if path.wild and not into:
            raise Mistake(f"{path.text} may match several files; use into=DIRECTORY")
        destination = absolute(options["into" if into else "to"].text, self.work_dir)
        when = When(_one_of(options["when"].text, list(When), "when=")) if "when" in options else When.SUCCESS
        self.outputs.append(
            Output(
                _inside(path.pattern if path.wild else path.text, "the output"),
                self.locate(destination, write=True),
                into=into,
                glob=path.wild,
                when=when,
                optional="optional" in options,
            )
        )

    def read_scratch(self, words: list[Word]) -> None:
        if len(words) == 2 and words[1].key is None and re.fullmatch(r"(?i)[kmgtp]?i?b?", words[1].text):
            words = [Word(words[0].key, words[0].text + words[1].text)]
        if not words or words[0].key is None:
            raise Mistake("write: scratch size=200G")
        options = _options(words, ("size",))
        if self.scratch_bytes is not None:
            raise Mistake("scratch is given twice; keep one")
        self.scratch_bytes = parse_size(options["size"].text)

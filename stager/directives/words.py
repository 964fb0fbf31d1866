"""Splitting a line into words as a shell would, expanding variables and `%` patterns on the way."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from stager.model import limits, urls

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_PATTERN = re.compile(r"%(?:%|([0-9]{0,2})([jAaux])|([JNnst]))")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_HOME = re.compile(r"~([\w.-]*)(?=[/;\s]|$)")
_KEY = re.compile(r"([A-Za-z_-]+)=")
_WIDEST_PADDING = 10


class Mistake(ValueError):
    """Something wrong in a directive, with its mend. The caller knows the line."""


class Names(Protocol):
    @property
    def in_array(self) -> bool: ...
    def variable(self, name: str) -> str: ...
    def pattern(self, letter: str) -> str: ...
    def home(self, user: str) -> str: ...


@dataclass
class Word:
    key: str | None = None
    """What stood before an unquoted `=`."""
    text: str = ""
    pattern: str = ""
    """The text as a glob in which only unquoted wildcards count."""
    wild: bool = False

    def add(self, literal: str) -> None:
        self.text += literal
        self.pattern += glob.escape(literal)
        if len(self.text) > limits.PATH_BYTES:
            raise Mistake(f"a word is longer than {limits.PATH_BYTES} characters; shorten it")

    def whole(self) -> "Word":
        """The word with its `key=` put back, for paths such as `year=2020`."""
        prefix = f"{self.key}=" if self.key else ""
        return Word(None, prefix + self.text, prefix + self.pattern, self.wild)


def split(line: str, names: Names) -> Iterator[list[Word]]:
    """The words of each directive on the line. What an expansion yields is never expanded again."""
    words: list[Word] = []
    at = 0
    while at < len(line) and line[at] != "#":
        if line[at] == ";":
            if words:
                yield words
            words = []
            at += 1
        elif line[at].isspace():
            at += 1
        else:
            word, at = _word(line, at, names)
            words.append(word)
    if words:
        yield words


def _word(line: str, at: int, names: Names) -> tuple[Word, int]:
    word = Word()
    if key := _KEY.match(line, at):
        word.key, at = key[1], key.end()
    if home := _HOME.match(line, at):
        word.add(names.home(home[1]))
        at = home.end()
    quote = ""
    while at < len(line):
        char, following = line[at], line[at + 1 : at + 2]
        if not quote and (char.isspace() or char == ";"):
            break
        step = 1
        if char == quote or (not quote and char in "'\""):
            quote = "" if quote else char
        elif char == "\\" and following and (not quote or (quote == '"' and following in '$`"\\')):
            word.add(following)
            step = 2
        elif char in "$`" and quote != "'":
            step = _variable(line, at, names, word)
        elif char == "%" and urls.is_url(word.text) and _is_escape(line[at : at + 4], word.text, names):
            word.add(line[at : at + 3])
            step = 3
        elif pattern := _PATTERN.match(line, at):
            value = _pattern(pattern, names)
            word.add(value.replace("%", "%25").replace("?", "%3F") if urls.is_url(word.text) else value)
            step = len(pattern[0])
        elif char in "*?[" and not quote:
            word.add("")
            word.text, word.pattern, word.wild = word.text + char, word.pattern + char, True
        elif char in "\u2018\u2019\u201c\u201d" and not quote and not word.text:
            raise Mistake(f"{char} is a typographic quote; use a plain ' or \"")
        else:
            word.add(char)
        at += step
    if quote:
        raise Mistake(f"a {quote} is never closed; add the closing {quote}")
    return word, at


def _is_escape(text: str, before: str, names: Names) -> bool:
    """In a URL, whether `%` and two hex digits are an escape, where they could start a pattern too."""
    if not _ESCAPE.match(text):
        return False
    if text[1] in "aA":
        # Such a byte only ever continues a UTF-8 character.
        return bool(_ESCAPE.fullmatch(before[-3:]))
    padded = re.match(r"%0[0-9][jAa]", text) or (names.in_array and re.match(r"%[1-9]a", text))
    return not padded


def _variable(line: str, at: int, names: Names, word: Word) -> int:
    if match := _VARIABLE.match(line, at):
        word.add(names.variable(match[1] or match[2]))
        return len(match[0])
    following = line[at + 1 : at + 2]
    if line[at] == "`" or (following and following in "0123456789{(@*#?!$-"):
        shown = line[at:].split()[0][:40]
        raise Mistake(
            f"{shown} is known only once the script runs, and directives are read before that; "
            "export the value as NAME before sbatch and write $NAME"
        )
    word.add("$")
    return 1


def _pattern(match: re.Match[str], names: Names) -> str:
    padding, letter, unsupported = match.groups()
    if unsupported:
        raise Mistake(f"%{unsupported} has no value outside a job step; use %j %A %a %u %x, or %% for a %")
    if not letter:
        return "%"
    value = names.pattern(letter)
    return value.zfill(min(int(padding), _WIDEST_PADDING)) if padding and letter in "jAa" else value

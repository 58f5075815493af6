"""Reads YAML into a tree in which every value is still text, and has its line and path for error messages.

The caller decides each value's type. So `NO` is never false, and `012345` is never a number.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import NoReturn

import yaml
from msgspec import Struct

MAX_BYTES = 1024 * 1024  # room for a table of 50,000 BINs
MAX_DEPTH = 10  # a policy needs five levels
MAX_VALUES = 200_000  # an alias counts as all that it stands for
VALUE_CHARS = 100  # a longer value counts as several, since each alias of it is read again

_SURROGATE = re.compile("[\ud800-\udfff]")


class PolicyError(ValueError):
    """Its message starts with the line and the path."""


class Node(Struct, frozen=True):
    value: "str | list[Node] | dict[str, Node]"
    line: int
    path: str
    size: int = 1

    def refuse(self, problem: str) -> NoReturn:
        raise PolicyError(f"line {self.line}{', ' if self.path else ''}{self.path}: {problem}")

    def text(self) -> str:
        if not isinstance(self.value, str):
            self.refuse("this must be a single value, not a list or a mapping.")
        if not self.value.strip():
            self.refuse("this has no value.")
        return " ".join(self.value.split())

    def word(self, known: Sequence[str] | None = None, what: str = "") -> str:
        word = self.text().lower()
        if known is not None and word not in known:
            self.refuse(not_one_of(word, known, what))
        return word

    def number(self, most: int, unit: str) -> int:
        text = self.text()
        is_plain = text.isascii() and text.isdigit() and (text == "0" or text[0] != "0")
        if not is_plain or len(text) > len(str(most)) or int(text) > most:
            self.refuse(f"{text[:40]!r} is not {unit}. Give plain digits from 0 to {most}, with no point or comma.")
        return int(text)

    def items(self) -> list["Node"]:
        """A single value stands for a list of one."""
        if self.value == []:
            self.refuse("this list is empty.")
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self, known: Sequence[str] | None = None, what: str = "a field here") -> dict[str, "Node"]:
        if not isinstance(self.value, dict):
            self.refuse("this must be a mapping, with `name: value` on each line.")
        for key, node in self.value.items():
            if known is not None and key not in known:
                node.refuse(not_one_of(key, known, what))
        return self.value


def not_one_of(word: str, known: Sequence[str], what: str) -> str:
    near = difflib.get_close_matches(word[:40], known, n=1, cutoff=0.75)
    advice = f"Use one of: {', '.join(known) or 'there are none'}." if len(known) <= 12 else ""
    return f"{word[:40]!r} is not {what}. {advice or (f'Did you mean {near[0]}?' if near else '')}".strip()


def read_tree(data: bytes) -> Node:
    if len(data) > MAX_BYTES:
        raise PolicyError(f"the file is larger than {MAX_BYTES} bytes.")
    try:
        events = yaml.parse(data, yaml.BaseLoader)
        documents = [
            _node(next(events), events, {}, "", 0) for event in events if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        advice = " Indent with spaces." if "'\\t'" in str(error.problem) else ""
        if (at := data.find("\xa0".encode())) >= 0:
            line = data.count(b"\n", 0, at) + 1
            advice += f" Line {line} has a no-break space, which YAML does not take for a space."
        raise PolicyError(f"{place}this is not YAML: {error.problem}.{advice}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise PolicyError(f"line {line}: this is not UTF-8 text ({error.reason}). Save the file as UTF-8.") from None
    except PolicyError:
        raise
    except (ValueError, OverflowError):  # which PyYAML lets through, with no place
        raise PolicyError("the file has a \\U escape or a %YAML version that is out of range. Take it out.") from None
    documents = [each for each in documents if each.value != ""]
    if not documents:
        raise PolicyError("the file is empty.")
    if len(documents) > 1:
        documents[1].refuse("a second document starts here, and a file holds one policy.")
    return documents[0]


def _node(event: yaml.Event, events: Iterator[yaml.Event], anchors: dict[str, Node], path: str, depth: int) -> Node:
    here = Node("", event.start_mark.line + 1 if event.start_mark else 0, path)
    if isinstance(event, yaml.AliasEvent):
        return anchors.get(event.anchor or "") or here.refuse(f"no &{event.anchor} is complete before this alias.")
    if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
        here.refuse("tags have no meaning in a policy. Take this one out.")
    if depth > MAX_DEPTH:
        here.refuse(f"this is nested more than {MAX_DEPTH} deep.")
    if isinstance(event, yaml.ScalarEvent):
        if _SURROGATE.search(event.value):
            here.refuse("a \\u escape here is half of a character. Write the character itself.")
        node = Node(event.value, here.line, path, 1 + len(event.value) // VALUE_CHARS)
    else:
        node = _collection(isinstance(event, yaml.MappingStartEvent), here, events, anchors, depth + 1)
    if anchor := getattr(event, "anchor", None):
        anchors[anchor] = node
    return node


def _collection(keyed: bool, here: Node, events: Iterator[yaml.Event], anchors: dict[str, Node], depth: int) -> Node:
    children: dict[str, Node] = {}
    size = 1
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        if keyed:
            name = _node(event, events, anchors, here.path, depth)
            key, event = name.word(), next(events)
            if key in children:
                name.refuse(f"{key[:40]} is given twice. The first is at line {children[key].line}.")
            child = _node(event, events, anchors, f"{here.path}.{key[:40]}".lstrip("."), depth)
            child = Node(child.value, name.line, child.path, child.size + name.size - 1)
        else:
            key = str(len(children) + 1)
            child = _node(event, events, anchors, f"{here.path}[{key}]", depth)
        children[key] = child
        if (size := size + child.size) > MAX_VALUES:
            here.refuse(f"this holds more than {MAX_VALUES} values, counting all that its aliases stand for.")
    return Node(children if keyed else list(children.values()), here.line, here.path, size)

"""Reads ISO 20022's XML a piece at a time, with no entities, no document type and no network."""

import io
from collections.abc import Iterator
from datetime import date, datetime

from lxml import etree

from gateway.books.bank.formats.model import UnreadableBankFile, clean_text

MIN_YEAR, MAX_YEAR = 1970, 2999

Element = etree._Element


class XmlFields:
    """An element's leaves by path, as in `Acct/Id/IBAN`, in any namespace. Those named `apart` go in `parts`."""

    def __init__(self, element: Element, *apart: str) -> None:
        self.where = f"Line {element.sourceline}"
        self.parts: dict[str, list[Element]] = {name: [] for name in apart}
        self._leaves: dict[str, list[Element]] = {}
        self._gather(element, "")

    def _gather(self, element: Element, prefix: str) -> None:  # the parser limits the depth to 256
        for child in element:
            path = prefix + name_of(child)
            if path in self.parts:
                self.parts[path].append(child)
            elif len(child):
                self._gather(child, f"{path}/")
            else:
                self._leaves.setdefault(path, []).append(child)

    def texts(self, *paths: str) -> list[str]:
        return [text for path in paths for leaf in self._leaves.get(path, ()) if (text := (leaf.text or "").strip())]

    def text(self, *paths: str) -> str:
        """Of the first of these paths that has any."""
        return next(iter(self.texts(*paths)), "")

    def require(self, *paths: str) -> str:
        if len(found := self.texts(*paths)) != 1:
            raise UnreadableBankFile(f"{self.where}: it must have one {' or '.join(paths)}, and has {len(found)}.")
        return found[0]

    def currency(self, path: str) -> str:
        return next((leaf.get("Ccy", "").strip().lower() for leaf in self._leaves.get(path, ())), "")

    def moment(self, path: str) -> date | datetime | None:
        """Reads ISO 20022's choice between a date (Dt) and a time (DtTm)."""
        day, time = self.text(f"{path}/Dt"), self.text(f"{path}/DtTm")
        if not (day or time):
            return None
        try:
            moment = date.fromisoformat(day[:10]) if day else datetime.fromisoformat(time)
        except ValueError:
            moment = date.min
        if not MIN_YEAR <= moment.year <= MAX_YEAR:
            shown = clean_text(day or time)[:40]
            raise UnreadableBankFile(
                f"{self.where}: {shown!r} is not a date as 2031-12-31, or a time as 2031-12-31T18:00:00Z."
            )
        return moment


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def elements(content: bytes, *names: str) -> Iterator[Element]:
    """Each element of one of these names, once it is whole. The caller may empty it."""
    parser = etree.iterparse(
        io.BytesIO(content.lstrip()),
        tag=[f"{{*}}{name}" for name in names],
        resolve_entities=False,
        no_network=True,
        load_dtd=False,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        for number, (_, element) in enumerate(parser):
            if number == 0 and element.getroottree().docinfo.doctype:
                raise UnreadableBankFile("It declares a document type, which no bank's file does. Remove the DOCTYPE.")
            yield element
    except etree.XMLSyntaxError as error:
        raise UnreadableBankFile(
            f"It is not well-formed XML: {clean_text(error.msg)}. Get it again from the bank."
        ) from None


def message_type(content: bytes) -> str:
    """The name of the element that holds the first group header, which says what kind of message this is."""
    for header in elements(content, "GrpHdr"):
        return "" if (parent := header.getparent()) is None else name_of(parent)
    return ""

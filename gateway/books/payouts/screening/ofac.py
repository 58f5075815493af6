"""Reads OFAC's list of Specially Designated Nationals: SDN.CSV with ALT.CSV, or SDN.XML."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lxml import etree
from msgspec.structs import replace

from gateway.books.payouts.screening.parties import SanctionedParty

MAX_FILE_BYTES = 200 * 1024 * 1024  # several times the real SDN.XML
SDN_COLUMNS = 12  # ent_num, SDN_Name, SDN_Type, Program, seven about titles and vessels, Remarks
ALT_COLUMNS = 5  # ent_num, alt_num, alt_type, alt_name, alt_remarks

_NULL = "-0-"
_END_OF_FILE = "\x1a"
_KINDS = ("individual", "entity", "vessel", "aircraft")
_FIRST_ROW = re.compile(r'^ *"?[0-9]+"? *([,;\t|])', re.MULTILINE)
_NUMBER = re.compile(r"[0-9]{1,9}")
_WEAK_ALIAS = re.compile(r"\b[afn]\.k\.a\. '([^;]+)'")  # the CSV has these in the remarks alone


class UnreadableList(ValueError):
    """The message names the file and the line, and says how to fix it."""


def is_xml(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(64).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<")


def read_list(main: Path, aliases: Path | None = None) -> list[SanctionedParty]:
    """Sorted by uid, so that the CSV and the XML of one list give the same result."""
    for path in filter(None, (main, aliases)):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UnreadableList(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB, so it is not OFAC's list.")
    parties: dict[int, SanctionedParty] = {}
    for line, party in _xml_parties(main) if is_xml(main) else _csv_parties(main):
        if not party.name or party.kind not in _KINDS:
            raise UnreadableList(f"{main}, line {line}: a party needs a name and a type ({', '.join(_KINDS)}).")
        if parties.setdefault(party.uid, party) != party:
            raise UnreadableList(f"{main}, line {line}: another party already has the number {party.uid}.")
    if not parties:
        raise UnreadableList(f"{main} lists nobody. Give OFAC's SDN.CSV or SDN.XML.")
    more: defaultdict[int, list[str]] = defaultdict(list)
    for line, (number, _, _, name, _) in _rows(aliases, ALT_COLUMNS, "ALT.CSV") if aliases else ():
        if int(number) not in parties:
            raise UnreadableList(f"{aliases}, line {line}: {main} has no party {number}. Download both files again.")
        more[int(number)].append(name)
    return [
        replace(
            each, aliases=_sorted_unique(*each.aliases, *more[uid]), weak_aliases=_sorted_unique(*each.weak_aliases)
        )
        for uid, each in sorted(parties.items())
    ]


def _sorted_unique(*names: str) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, names))))


def _clean(text: str | None) -> str:
    cleaned = " ".join((text or "").split())
    return "" if cleaned == _NULL else cleaned


def _csv_parties(path: Path) -> Iterator[tuple[int, SanctionedParty]]:
    for line, (number, name, kind, programs, *_, remarks) in _rows(path, SDN_COLUMNS, "SDN.CSV"):
        listed_under, weak = _sorted_unique(*programs.strip("[]").split("] [")), tuple(_WEAK_ALIAS.findall(remarks))
        yield line, SanctionedParty(int(number), name, kind.lower() or "entity", listed_under, weak_aliases=weak)


def _rows(path: Path, columns: int, expected: str) -> Iterator[tuple[int, list[str]]]:
    """OFAC's files have no header row. One that somebody has added is skipped."""
    try:
        text = path.read_text("utf-8-sig").replace(_END_OF_FILE, "")
    except UnicodeDecodeError as error:
        raise UnreadableList(f"{path} is not UTF-8 text at byte {error.start}. Save it as CSV UTF-8.") from None
    if (first := _FIRST_ROW.search(text)) is None or "\0" in text:
        raise UnreadableList(f"{path} has no row that starts with a party's number. Give OFAC's {expected}.")
    skipped = text.count("\n", 0, first.start())
    if above := [each for each in text[: first.start()].split("\n") if _NULL in each]:
        raise UnreadableList(f"{path}: the row {above[0][:40]!r} does not start with a party's number.")
    reader = csv.reader(io.StringIO(text[first.start() :]), delimiter=first[1], skipinitialspace=True)
    try:
        for row in reader:
            cells, line = [_clean(each) for each in row], skipped + reader.line_num
            if not any(cells):
                continue
            if len(cells) < columns or any(cells[columns:]) or not _NUMBER.fullmatch(cells[0]):
                raise UnreadableList(
                    f"{path}, line {line}: a row of {expected} has {columns} columns and starts with a party's number, "
                    f"but this has {len(cells)} and starts with {cells[0][:40]!r}. Give the file as OFAC publishes it."
                )
            yield line, cells[:columns]
    except csv.Error as error:
        raise UnreadableList(f"{path}, line {skipped + reader.line_num}: {error}.") from None


def _xml_parties(path: Path) -> Iterator[tuple[int, SanctionedParty]]:
    """OFAC has changed its XML namespace before, so any is accepted."""
    declared, found = "", 0
    with path.open("rb") as stream:
        try:
            for _, entry in etree.iterparse(stream, tag=("{*}sdnEntry", "{*}Record_Count"), resolve_entities=False):
                if str(entry.tag).endswith("Record_Count"):
                    declared = _clean(entry.text)
                    continue
                line, found = entry.sourceline or 0, found + 1
                if not _NUMBER.fullmatch(uid := _clean(entry.findtext("{*}uid"))):
                    raise UnreadableList(f"{path}, line {line}: this sdnEntry has no number in its uid.")
                yield line, _xml_party(int(uid), entry)
                entry.clear()
        except etree.XMLSyntaxError as error:
            raise UnreadableList(f"{path} is not whole XML: {error.msg}. Download it again.") from None
    if declared and declared != str(found):
        raise UnreadableList(f"{path} says that it has {declared} parties, but has {found}. Download it again.")


def _xml_party(uid: int, entry: etree._Element) -> SanctionedParty:
    strong: list[str] = []
    weak: list[str] = []
    for alias in entry.iterfind("{*}akaList/{*}aka"):
        (weak if _clean(alias.findtext("{*}category")).lower() == "weak" else strong).append(_xml_name(alias))
    programs = _sorted_unique(*(_clean(each.text) for each in entry.iterfind("{*}programList/{*}program")))
    kind = _clean(entry.findtext("{*}sdnType")).lower()
    return SanctionedParty(uid, _xml_name(entry), kind, programs, tuple(strong), tuple(weak))


def _xml_name(element: etree._Element) -> str:
    return ", ".join(filter(None, (_clean(element.findtext(tag)) for tag in ("{*}lastName", "{*}firstName"))))

"""Reading OFAC's files, and matching names against them. Every name here is made up."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.books.payouts.screening.names import NameScreener
from gateway.books.payouts.screening.ofac import UnreadableList, read_list
from gateway.books.payouts.screening.parties import SanctionedParty
from tests.support.names import Names

NULLS = ",-0- " * 7
SDN = (
    f'36,"VELMORA SHIPPING CO., LTD.",-0- ,"ONE] [TWO"{NULLS},"a.k.a. \'VSC\'; Linked To: X."\r\n'
    f'173,"AL-QURDANI, Muhammad Yusuf Tarek","individual","ONE"{NULLS},-0- \r\n'
    f'200,"MORNING STAR","vessel","TWO"{NULLS},-0- \r\n\x1a'
)
ALT = '36,12,"aka","ZANTORIA",-0- \r\n173,13,"fka","O\'BRANNIK, José",-0- \r\n\x1a'
XML = """<?xml version="1.0" standalone="yes"?>
<sdnList xmlns="http://tempuri.org/sdnList.xsd">
  <publshInformation><Publish_Date>01/02/2027</Publish_Date><Record_Count>3</Record_Count></publshInformation>
  <sdnEntry><uid>200</uid><lastName>MORNING STAR</lastName><sdnType>Vessel</sdnType>
    <programList><program>TWO</program></programList></sdnEntry>
  <sdnEntry><uid>36</uid><lastName>VELMORA SHIPPING CO., LTD.</lastName><sdnType>Entity</sdnType>
    <programList><program>TWO</program><program>ONE</program></programList>
    <akaList><aka><uid>12</uid><category>strong</category><lastName>ZANTORIA</lastName></aka>
      <aka><uid>14</uid><category>weak</category><lastName>VSC</lastName></aka></akaList></sdnEntry>
  <sdnEntry><uid>173</uid><firstName>Muhammad Yusuf Tarek</firstName><lastName>AL-QURDANI</lastName>
    <sdnType>Individual</sdnType><programList><program>ONE</program></programList>
    <akaList><aka><uid>13</uid><lastName>O'BRANNIK</lastName><firstName>José</firstName></aka></akaList></sdnEntry>
</sdnList>"""
PARTIES = [
    SanctionedParty(36, "VELMORA SHIPPING CO., LTD.", "entity", ("ONE", "TWO"), ("ZANTORIA",), ("VSC",)),
    SanctionedParty(173, "AL-QURDANI, Muhammad Yusuf Tarek", "individual", ("ONE",), ("O'BRANNIK, José",)),
    SanctionedParty(200, "MORNING STAR", "vessel", ("TWO",)),
]
SCREEN = NameScreener([*PARTIES, SanctionedParty(7, "PETROVSKIY, Aleksandr Ilyich", "individual")])


def read(folder, *contents):
    paths = [folder / f"file{number}" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_list(*paths)


def test_the_csv_files_however_they_were_saved_and_the_xml_give_the_same_list(tmp_path):
    resaved = "\ufeffSDN list\n\nent_num;SDN_Name\n" + SDN.replace(",-0- ", ";").replace(',"', ';"').replace("\r", "")
    assert read(tmp_path, SDN, ALT) == read(tmp_path, resaved + "\n;;;\n", ALT) == read(tmp_path, XML) == PARTIES


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ([SDN[:-60]], "line 3: a row of SDN.CSV has 12 columns"),
        ([ALT], "line 1: a row of SDN.CSV has 12 columns"),
        ([SDN, SDN], "line 1: a row of ALT.CSV has 5 columns"),
        ([SDN, ALT.replace("173", "174")], "line 2: .* has no party 174"),
        ([SDN, ALT.encode("cp1252")], "not UTF-8"),
        ([SDN.replace("200", "36")], "line 3: another party already has the number 36"),
        (["3x" + SDN], "does not start with a party's number"),
        ([""], "no row that starts with"),
        ([XML[:-20]], "not whole XML"),
        ([XML.replace(">3<", ">4<")], "says that it has 4 parties, but has 3"),
        (["<Sanctions/>"], "lists nobody"),
    ],
    ids=range(11),
)
def test_a_list_that_is_cut_short_or_is_another_file_is_refused_with_the_cause(tmp_path, contents, cause):
    with pytest.raises(UnreadableList, match=cause):
        read(tmp_path, *contents)


@pytest.mark.parametrize(
    ("party", "names"),
    [
        (36, ["Vélmörá Shipping", "Shipping Velmora S.A.", "Velmorra Shiping Inc", "Vel-Mora Shipping", "VSC Ltd"]),
        (36, ["Velmora Shipping (Asia) Pte", "Zantoria Exports", "Santorya", "\uff36\uff45lmora Ship\u200bping"]),
        (173, ["Mohammed Kurdani", "Mohamad Yousef El Qurdani", "Muhammad Yusuf Tarek Alqurdani", "Jose OBrannik"]),
        (7, ["Александр Петровский", "Petrovsky Alexandr", "Alexander I. Petrovskij"]),
        (200, ["Morning Star Ltd"]),
        (None, ["Atlas Shipping", "Shipping Co", "Muhammad Yusuf", "Yusuf Tarek", "Morning Star Bakery", "VSC Dental"]),
        (None, ["Olga Petrovskiy", "Velmora Cakes", "Ltd", "", "!!!"]),
    ],
    ids=["spelling", "words", "arabic", "russian", "vessel", "common words", "one word in common"],
)
def test_a_name_matches_through_its_disguises_and_not_through_common_words(party, names):
    found = {name: [each.party for each in SCREEN.matches(name)] for name in names}
    assert found == {name: [party] if party else [] for name in names}


def test_among_many_made_up_names_disguises_are_found_and_strangers_seldom_match():
    names = Names()
    screen, missed = NameScreener(parties := names.parties(1_000)), Counter()
    for party in parties[::5]:
        for kind, name in names.disguises(party).items():
            missed[kind] += party.uid not in [each.party for each in screen.matches(name)]
    assert missed.pop("one slip") + missed.pop("romanisation") <= 4 and missed.total() == 0, missed
    assert sum(bool(screen.matches(each)) for each in names.payees(1_000)) <= 10


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.text(max_size=60))
def test_any_text_can_be_screened_and_no_addition_hides_a_listed_name(text):
    assert 36 in [each.party for each in SCREEN.matches(f"{text} Velmora Shipping")]

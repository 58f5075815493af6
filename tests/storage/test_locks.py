import re
from pathlib import Path

import gateway
from gateway.storage.locks import Lock

SOURCE = Path(gateway.__file__).parent


def test_no_two_locks_of_a_store_can_have_one_key():
    for one in Lock:
        for other in Lock:
            same_store = one.store == other.store or "any" in (one.store, other.store)
            if one is not other and same_store and one.number == other.number:
                assert None not in (one.part, other.part), (one, other)
                assert one.part != other.part, (one, other)


def test_every_key_that_is_written_out_in_sql_is_in_the_table():
    files = [*SOURCE.rglob("*.sql"), *SOURCE.rglob("*.py")]
    written = {key for file in files for key in re.findall(r"advisory\w*\((\d[\d, ]*)\)", file.read_text())}
    assert written
    assert written <= {lock.key for lock in Lock}

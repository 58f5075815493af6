"""Nothing that was released is changed or removed, unless the changelog gives the upgrade step."""

from loadtests.harness.stack import ROOT
from tests.released.interface import broken_promises, covered, current, recorded


def test_all_that_was_released_is_still_there_or_has_its_upgrade_step():
    assert broken_promises(recorded(), current(), (ROOT / "CHANGELOG.md").read_text()) == set()


def test_only_the_changelogs_removals_excuse_a_name_and_nothing_excuses_a_migration():
    released = {"command books rewind", "setting api.listen", "migration books 0001_log.sql 9a"}
    changelog = """
### Removed

- `books rewind`: leave it out. So is `books 0001_log.sql 9a`.

### Changed

- `api.listen` has a new default.
"""
    assert broken_promises(released, set(), changelog) == released - {"command books rewind"}


def test_a_name_is_covered_only_if_the_manual_shows_it_as_code():
    shown = {"command books close", "setting api.listen", "migration books 0001_log.sql 9a"}
    others = {"command books close --quiet", "hotpath pack_id"}
    assert covered(shown | others, "Run `tillgate books close`, with `listen` in `[api]`. Not pack_id.") == shown

"""Reading and checking policy files."""

import contextlib
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.errors import Refusal
from gateway.merchants.merchant import Merchant, ProviderTerms, Terms
from gateway.payments.routing.coverage import require_coverage
from gateway.payments.routing.policy import built_in
from gateway.payments.routing.yaml_tree import MAX_BYTES, PolicyError
from loadtests.harness.stack import ROOT
from tests.payments.routing.providers import PROVIDERS, version

CLEAN = """\
issuers:
  acme: [424242, 012345]
rules:
  - when: {issuer: acme, currency: [usd, nok], amount: {min: 1000}}
    providers: {card_b: 30, card_a: 70}
    fallback: [no]
  - providers: {card_a: 1, upi_a: 1}
"""
REST = "{providers: {card_a: 1, upi_a: 1}}"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        f"---\n# A comment\n{CLEAN}\n\n---\n",
        CLEAN.replace("424242, 012345", "'012345', 4242 42"),
        CLEAN.replace("card_b: 30, card_a: 70", "card_a: 70, card_b: '30'").replace("[no]", "NO"),
        CLEAN.replace("card_a: 1, upi_a: 1", "card_a: &one 1, upi_a: *one"),
        CLEAN + "health: {close_approval_bps: 100}\ncosts: {}\ndescription:\n",
    ],
)
def test_a_file_as_people_save_it_has_the_id_of_the_clean_one(saved):
    assert version(saved).id == version(CLEAN).id


def test_yaml_guesses_no_types():
    policy = version(CLEAN).policy
    assert (policy.issuers["acme"], policy.rules[0].fallback) == ({"424242", "012345"}, ("no",))


def test_the_id_follows_the_meaning_and_survives_being_shown():
    clean = version(CLEAN)
    assert version(CLEAN.replace("70", "71")).id != clean.id
    for each in (clean, built_in(PROVIDERS)):
        assert version(msgspec.yaml.encode(msgspec.json.decode(each.body))).id == each.id


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min: 1000", "min: 10.00", "line 4, rules[1].when.amount.min: '10.00' is not an amount in minor units"),
        ("min: 1000", "min: 1e3", "minor units"),
        ("min: 1000", "min: 0100", "minor units"),
        ("min: 1000", "min: 1,000", "rules[1].when.amount.000"),
        ("min: 1000", "min: 9, max: 8", "never matches"),
        ("currency: [usd, nok], ", "", "nothing without `currency`"),
        ("nok", "NO", "line 4, rules[1].when.currency[2]: 'no' is not an ISO 4217"),
        ("424242", "42424242", "line 2, issuers.acme[1]: a BIN is the first 1 to 6 digits"),
        ("card_b: 30", "Card_A: 30", "line 5, rules[1].providers: card_a is given twice"),
        ("card_b: 30", "card_c: 30", "'card_c' is not a provider in the settings"),
        ("card_b: 30", "card_b: -1", "not a weight"),
        ("card_b: 30", "upi_a: 30", "upi_a takes upi payments"),
        ("card_a: 1, upi_a: 1", "card_a: 0", "above 0"),
        ("fallback: [no]", "fallback: [card_a]", "already in this rule"),
        ("fallback: [no]", "fallback:", "line 6, rules[1].fallback: this has no value"),
        ("fallback: [no]", "falback: no", "'falback' is not a field here"),
        ("fallback: [no]", "choose: cost", "needs card_a under `costs`"),
        ("fallback: [no]", "name: 4242 4242 4242 4242", "no card number"),
        ("issuer: acme", "issuer: acne", "not listed under `issuers`"),
        ("issuer: acme", "merchant: shop", "not a merchant's id"),
        ("  acme", "\tacme", "line 2, column 1: this is not YAML"),
        ("issuers:", "issuers:\xa0", "Line 1 has a no-break space"),
        ("[no]", "!!set {no}", "tags have no meaning"),
        ("[no]", "&a [*a]", "no &a is complete"),
        ("[no]", "[" * 5_000, "nested more than"),
        ("rules:", "---\nrules:", "second document"),
        (CLEAN, "# nothing", "empty"),
        pytest.param(CLEAN, " " * (MAX_BYTES + 1), "larger than", id="large"),
    ],
    ids=lambda each: each[:20],
)
def test_a_mistake_is_named_with_its_place(old, new, message):
    with pytest.raises(PolicyError, match=re.escape(message)):
        version(CLEAN.replace(old, new))


def test_aliases_cannot_multiply_a_small_file():
    lines = ["a0: &a0 [1, 1]", *(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 40))]
    with pytest.raises(PolicyError, match="counting all that its aliases"):
        version("\n".join(lines))


def test_a_description_may_hold_any_emoji():
    assert version(f"{CLEAN}description: \U0001f469\u200d\U0001f4bb").policy.description == "\U0001f469\u200d\U0001f4bb"


def test_another_encoding_is_named():
    with pytest.raises(PolicyError, match=r"line 8: .* Save the file as UTF-8"):
        version(f"{CLEAN}description: café au lait\n".encode("cp1252"))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text("{}[]:,-&*!?|>'\"\\#%\n aU0\x00", max_size=6))
def test_any_damage_gives_a_policy_that_reads_back_or_a_message(at, cut, typed):
    with contextlib.suppress(PolicyError):
        read = version(CLEAN[:at] + typed + CLEAN[at + cut :])
        assert version(read.body).id == read.id


@pytest.mark.parametrize(
    ("rules", "stranded"),
    [
        ("{providers: card_a}", "a upi payment of 0.01 INR"),
        ("{providers: {no: 1, upi_a: 1}}", "a card payment of 0.01 AED"),
        ("{providers: {card_a: 0, upi_a: 1}}", "a card payment of 0.01 USD"),
        ("{when: {brand: visa}, providers: card_a}, {providers: upi_a}", "a card payment of 0.01 USD"),
        (
            "{when: {currency: usd, amount: {max: 999}}, providers: no}, "
            "{when: {currency: usd, amount: {min: 1001}}, providers: no}",
            "a card payment of 10.00 USD",
        ),
    ],
)
def test_a_policy_that_leaves_a_payment_unroutable_is_refused_with_an_example(rules, stranded):
    with pytest.raises(Refusal, match=stranded):
        require_coverage(version(f"rules: [{rules}]").policy, PROVIDERS, [])


def test_a_policy_must_serve_each_merchant_within_its_constraints():
    picky = Merchant("acct_1", 0, "Picky", Terms(providers=ProviderTerms(never=("card_a",))))
    require_coverage(version(f"rules: [{REST}, {{providers: card_b}}]").policy, PROVIDERS, [picky])
    with pytest.raises(Refusal, match="constraints of acct_1"):
        require_coverage(version(f"rules: [{REST}]").policy, PROVIDERS, [picky])


def test_the_manuals_example_is_a_valid_policy():
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/operators/routing.md").read_text(), re.DOTALL)[1]
    require_coverage(version(example.replace(", upi_b: 50", "")).policy, PROVIDERS, [])

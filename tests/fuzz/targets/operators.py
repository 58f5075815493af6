"""The files that operators write: routing policies and posting rules."""

import tomllib
from collections import Counter

import msgspec
import yaml

from gateway.books.ledger.rules.rulebook import parse_rulebook
from gateway.core.errors import Refusal
from gateway.payments.routing.yaml_tree import PolicyError, read_tree
from tests.fuzz.target import Target, text_of
from tests.payments.routing.providers import version

POLICY = b"""\
description: "Cards \\u00e9"
issuers:
  acme: &bins [424242, '012345']
costs: {card_a: {bps: 250, fixed: {usd: 30}}, card_b: {bps: 1}}
health: {max_latency_ms: 900}
rules:
  - name: big
    when: {issuer: acme, bin: *bins, brand: visa, currency: [usd], amount: {min: 1000}}
    providers: {card_b: 30, card_a: 70}
    choose: cost
    fallback: [no]
  - providers: upi_a # the rest
"""
RULES = b"""\
changes = ["payment_captured"]

[rules.payment_captured]
debit = { provider_receivable = "amount" }
credit = { merchant_pending = "amount - fee - tax", deferred_fees = "fee", tax_withheld = "tax" }
"""
_AMOUNTS = {"amount": 10**6, "fee": 10**4, "tax": 10**2, "cost": 1}


def values(node):
    """A tree of ours or of PyYAML's, as plain values."""
    if isinstance(node.value, str):
        return node.value
    if isinstance(node.value, dict):
        return {key: values(child) for key, child in node.value.items()}
    if isinstance(node, yaml.MappingNode):
        return {" ".join(key.value.split()).lower(): values(child) for key, child in node.value}
    return [values(child) for child in node.value]


def check_tree(data, tree):
    try:
        documents = [values(each) for each in yaml.compose_all(data, yaml.BaseLoader)]
    except yaml.composer.ComposerError:  # PyYAML refuses an anchor that is set twice, which YAML allows
        return
    assert [values(tree)] == [each for each in documents if each != ""]


def check_policy(_data, read):
    assert version(msgspec.yaml.encode(msgspec.json.decode(read.body))).id == read.id, "showing it changed it"


def check_rules(_data, rulebook):
    for kind, rule in tomllib.loads(rulebook.text)["rules"].items():
        expected = Counter()
        for side, sign in (("debit", 1), ("credit", -1)):
            for account, written in rule[side].items():
                for term in "".join(written.split()).replace("-", "+-").split("+"):
                    expected[account] += sign * (-_AMOUNTS[term[1:]] if term[0] == "-" else _AMOUNTS[term])
        legs = rulebook.rules[kind]
        posted = {leg.account: sum(getattr(leg, name) * size for name, size in _AMOUNTS.items()) for leg in legs}
        assert posted == dict(expected)
        assert sum(posted.values()) == 0


TARGETS = {
    "yaml-tree": Target(
        read=read_tree,
        samples=[POLICY, b'%YAML 1.1\n---\n? a\n: !!str 1\nb: |\n  text\nc: >-\n  more\nd: [{e: "\\x41"}]\n...\n'],
        sources="gateway/payments/routing/yaml_tree.py",
        refusals=(PolicyError,),
        check=check_tree,
    ),
    "policy": Target(
        read=version,
        samples=[POLICY],
        sources="gateway/payments/routing/policy*.py",
        refusals=(PolicyError,),
        check=check_policy,
    ),
    "rulebook": Target(
        read=lambda data: parse_rulebook(text_of(data)),
        samples=[RULES],
        sources="gateway/books/ledger/chart_of_accounts.py",
        refusals=(Refusal,),
        check=check_rules,
    ),
}

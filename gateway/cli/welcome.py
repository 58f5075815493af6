"""What `dev` says of a stack that is ready: stack.json for programs, and the welcome for people."""

import shlex
from pathlib import Path
from typing import Any

from gateway.cli.roles import listeners, needed_roles
from gateway.cli.shell import DEFAULT_CONFIG
from gateway.core.settings import required
from gateway.core.supervisor import Child
from gateway.dev import operators
from gateway.dev.folder import SETTINGS_FILE
from gateway.dev.plan import Plan
from gateway.merchants.onboarding import NewMerchant


def describe_stack(folder: Path, plan: Plan, merchant: NewMerchant, children: list[Child]) -> dict[str, Any]:
    settings = plan.settings
    api, cde = required(settings.api, "api"), required(settings.cde, "cde")
    clusters = {cluster.name for cluster in plan.clusters}
    pids: dict[str, list[int]] = {name: [] for name in (*needed_roles(settings), "redis", "cde_redis", "postgres")}
    for child in children:
        pids["postgres" if child.program.name in clusters else child.program.name].append(child.process.pid)
    addresses = {role: listeners(settings, role) for role in needed_roles(settings)}
    return {
        **{role: f"http://{named['listen']}" for role, named in addresses.items() if "listen" in named},
        "console": required(settings.console, "console").public_url,
        "shop": f"http://{addresses['sandbox']['shop_listen']}",
        "internal": f"http://{api.internal_listen}",
        "ops": {role: f"http://{named['ops_listen']}" for role, named in addresses.items()},
        "merchant": merchant,
        "collections_key": required(settings.collections, "collections").key,
        "operators": [{"name": name, "file": str(operators.credential_file(folder, name))} for name in operators.NAMES],
        "postgres": {
            "control": required(settings.control, "control").url,
            "shards": [shard.url for shard in settings.shards],
            "vault": required(settings.vault, "vault").url,
            "books": required(settings.books, "books").url,
            "collections": required(settings.collections, "collections").store.url,
        },
        "redis": api.redis,
        "cde_redis": cde.redis,
        "pids": pids,
    }


def welcome(folder: Path, stack: dict[str, Any], merchant: NewMerchant, links: dict[str, str]) -> str:
    is_default = folder == DEFAULT_CONFIG.parent.resolve()
    config = "" if is_default else f"\n  Other commands   --config {shlex.quote(str(folder / SETTINGS_FILE))}"
    first, second = (shlex.quote(each["file"]) for each in stack["operators"])
    enrolment = "".join(f"\n    {name:<15}{link}" for name, link in links.items())
    return f"""
Tillgate is ready, in sandbox mode. Ctrl-C stops it.

  Demo shop        {stack["shop"]}
  Console          {stack["console"]}  Each link below enrols one passkey.{enrolment}
  API              {stack["api"]}
  Card entry       {stack["cde"]}
  Providers' view  {stack["sandbox"]}/journal
  Collections      {stack["collections"]}
  Secret key       {merchant.secret_key}
  Publishable key  {merchant.publishable_key}
  To propose       --as {first}
  To approve       --as {second}
  Logs             {folder / "logs"}{config}

Charge a test card:

  curl {stack["api"]}/v1/payment_intents -u {merchant.secret_key}: \
-d amount=1099 -d currency=usd -d payment_method=pm_card_visa -d confirm=true
"""

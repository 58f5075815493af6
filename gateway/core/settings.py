"""The schema of the settings file. A role needs only its own sections, so no host has to hold another's secrets."""

from datetime import date
from typing import Annotated, Literal, TypeVar
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from gateway.core.money import EXPONENTS

Mode = Literal["sandbox", "live"]
Nice = Annotated[int, Meta(ge=0, le=19)]  # how far a role's CPU priority is lowered
CONSUMERS = ("dispatcher", "poster", "scheduler")  # the log's consumers that run on every installation
CONSUMERS_NICE = 15  # with 5 or 10, a consumer still takes enough of a full machine to slow payments
Address = Annotated[str, Meta(pattern=r"^[^\s/]+:\d{1,5}$")]
HttpUrl = Annotated[str, Meta(pattern=r"^https?://\S+[^/\s]$")]
PostgresUrl = Annotated[str, Meta(pattern=r"^postgres(ql)?://")]
RedisUrl = Annotated[str, Meta(pattern=r"^(rediss?|unix)://")]
Secret = Annotated[str, Meta(min_length=32)]
Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]
AccountNumber = Annotated[str, Meta(pattern=r"^[A-Z0-9]{1,34}$")]
ProviderName = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
TlsProxy = bool  # declares that a proxy provides the TLS that live mode otherwise asks for

METRICS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # set by whoever starts several workers of a role

T = TypeVar("T")


class SettingsError(Exception):
    """The settings cannot be used. The message names the setting and never quotes a secret."""


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # most sections hold a password


class Store(Section, frozen=True):
    """One PostgreSQL database. Processes use `url`; only `init` and `migrate` need `owner_url`."""

    url: PostgresUrl
    owner_url: PostgresUrl | None = None
    reader_url: PostgresUrl | None = None  # the books' third role, which can read the projections and nothing else
    console_url: PostgresUrl | None = None  # their fourth, which can write neither an entry nor a projection


class KeyFile(Section, frozen=True, tag="file", tag_field="type"):
    path: str


class Pkcs11(Section, frozen=True, tag="pkcs11", tag_field="type"):
    module: str
    token: str
    pin: str


Keys = KeyFile | Pkcs11


class Tls(Section, frozen=True):
    certificate: str
    key: str


class Link(Section, frozen=True):
    """What the gateway and the CDE need in order to reach and trust each other."""

    secret: Secret
    cde: tuple[Address, ...] = ("127.0.0.1:8711",)
    cde_ca: str | None = None  # set to reach the CDE over TLS
    api: HttpUrl = "http://127.0.0.1:8710"
    discover: bool = False  # each name in `cde` stands for every CDE at its addresses, which come and go


class Folder(Section, frozen=True, tag="folder", tag_field="type"):
    path: str


class Sftp(Section, frozen=True, tag="sftp", tag_field="type"):
    host: str
    username: str
    host_keys: Annotated[tuple[str, ...], Meta(min_length=1)]  # the server's public keys, as OpenSSH writes them
    path: str = "."
    port: Annotated[int, Meta(ge=1, le=65_535)] = 22
    private_key: str | None = None  # a file
    passphrase: str | None = None
    password: str | None = None


FileLocation = Folder | Sftp  # where files are exchanged with a provider or a bank


class SettlementSource(Section, frozen=True):
    """How a provider's settlement files arrive by themselves."""

    place: FileLocation | None = None  # polled for new files
    pattern: str = "*"  # of the names to take from it, in any letter case
    quiet_s: Annotated[float, Meta(ge=0)] = 60  # between polls, and for which a file must not have changed
    fetch_since: date | None = None  # the first day whose report is fetched from the provider's API
    overdue_days: Count = 5  # from money moving until the next file: two working days, with a long weekend


class Provider(Section, frozen=True):
    """One account at a provider. These are the only hosts to which the CDE sends anything."""

    adapter: str
    base_url: HttpUrl
    currencies: tuple[str, ...] | None = None  # those that it settles unconverted; None is all it knows
    inquiry: bool = True  # False where the account is not allowed the adapter's status inquiry
    finality_s: Count | None = None  # overrides the adapter's finality window
    settles_within_days: Count = 7  # a payment that no file has mentioned by then raises an alert
    options: dict[str, str] = {}  # the adapter's own, none of them secret
    settlement: SettlementSource = SettlementSource()


class Bank(Section, frozen=True):
    """Our own accounts. Each is an IBAN, or else the number that the bank's statements give."""

    name: Annotated[str, Meta(min_length=1, max_length=70)]  # the accounts' holder
    client_accounts: dict[str, AccountNumber]  # by currency. Merchants' money, and nothing else
    outbox: FileLocation  # where instructions go
    staging: str = ""  # a folder that the bank never reads, where files wait. Otherwise one is made beside the outbox
    inbox: FileLocation | None = None  # polled for statements and status reports
    operating_account: AccountNumber | None = None  # where fees and tax are swept to
    bic: Annotated[str, Meta(pattern=r"^[A-Z]{6}[A-Z2-9][A-NP-Z0-9]([A-Z0-9]{3})?$")] | None = None
    tolerance: dict[str, Annotated[int, Meta(ge=0)]] = {}  # by currency, in minor units. Otherwise 0
    charge_codes: tuple[str, ...] = ()  # the bank's own transaction codes for charges and interest
    instruction_format: Literal["pain.001.001.09", "pain.001.001.03"] = "pain.001.001.09"

    def __post_init__(self) -> None:
        if unknown := sorted((self.client_accounts.keys() | self.tolerance.keys()) - EXPONENTS.keys()):
            raise ValueError(f"{unknown[0]!r} is not a currency's code in lower case")
        if self.operating_account in self.client_accounts.values():
            raise ValueError("client money needs accounts of its own, apart from the operating account")


class Payments(Section, frozen=True):
    public_url: HttpUrl = "http://127.0.0.1:8700"  # where buyers and providers reach the api
    first_inquiry_s: Seconds = 60
    authorization_lifetime_s: Count = 7 * 86_400
    action_lifetime_s: Count = 3_600
    max_failed_confirms: Count = 10


class Api(Section, frozen=True):
    redis: RedisUrl
    keys: Keys
    listen: Address = "127.0.0.1:8700"
    tls: Tls | None = None
    internal_listen: Address = "127.0.0.1:8710"
    internal_tls: Tls | None = None
    ops_listen: Address = "127.0.0.1:8720"
    workers: Count = 1
    merchant_concurrency: Count = 2_000
    books_url: PostgresUrl | None = None  # the reader_url of [books], for a host that is not given that section
    tls_proxy: TlsProxy = False
    cde_url: HttpUrl | None = None  # where buyers reach the CDE. Checkout Sessions need it


class Cde(Section, frozen=True):
    redis: RedisUrl
    keys: Keys
    listen: Address = "127.0.0.1:8701"
    tls: Tls | None = None
    link_listen: Address = "127.0.0.1:8711"
    link_tls: Tls | None = None
    ops_listen: Address = "127.0.0.1:8721"
    egress_proxy: HttpUrl | None = None
    egress_ca: str | None = None  # trusted in place of the system's certificate authorities
    tls_proxy: TlsProxy = False


class Sandbox(Section, frozen=True):
    secret: Secret  # the simulated providers' API key, which also signs their callbacks
    directory: str
    listen: Address = "127.0.0.1:8702"
    public_url: HttpUrl = "http://127.0.0.1:8702"
    callback_url: HttpUrl | None = None  # where it reaches the api, if not at payments.public_url
    ops_listen: Address = "127.0.0.1:8722"
    shop_listen: Address = "127.0.0.1:8709"
    shop_stack_file: str | None = None  # a stack.json, whose merchant the demo shop is; without it there is no shop


class Resolver(Section, frozen=True):
    ops_listen: Address = "127.0.0.1:8723"


class Scheduler(Section, frozen=True):
    ops_listen: Address = "127.0.0.1:8724"
    nice: Nice = CONSUMERS_NICE


class Dispatcher(Section, frozen=True):
    keys: Keys | None = None  # where the api's webhook-secrets key is; None is wherever [api] says
    books_url: PostgresUrl | None = None  # as in [api], for a host that is not given that section
    ops_listen: Address = "127.0.0.1:8725"
    nice: Nice = CONSUMERS_NICE


class Breaks(Section, frozen=True):
    overdue_hours: Annotated[int, Meta(ge=1, le=24 * 365)] = 48  # a restated file has had two days to come


class Kafka(Section, frozen=True):
    """With this section, the relay publishes the shards' logs, and the roles that follow them read Kafka."""

    brokers: Annotated[tuple[Address, ...], Meta(min_length=1)]
    topic_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "tillgate"
    options: dict[str, str] = {}  # librdkafka's own, such as security.protocol


class Relay(Section, frozen=True):
    ops_listen: Address = "127.0.0.1:8727"
    nice: Nice = CONSUMERS_NICE


class Poster(Section, frozen=True):
    ops_listen: Address = "127.0.0.1:8726"
    nice: Nice = CONSUMERS_NICE


class OpenSearch(Section, frozen=True):
    url: HttpUrl  # with the user and password, if it asks for them
    index: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9_-]{0,99}$")] = "tillgate-accounts"
    ca: str | None = None  # trusted in place of the system's certificate authorities
    tls_proxy: TlsProxy = False


class Collections(Section, frozen=True):
    store: Store
    key: Secret  # what callers send as a bearer token
    listen: Address = "127.0.0.1:8703"
    ops_listen: Address = "127.0.0.1:8730"
    host_url: HttpUrl | None = None  # the lender's host system, for reconciliation pulls
    host_key: str | None = None  # sent to it as a bearer token
    pull_interval_s: Seconds = 60  # I: between reconciliation pulls for one account
    pull_attempts: Count = 5  # K: failed pulls before the host is in breach
    convergence_deadline_s: Seconds = 24 * 3_600  # D: an attempt unconverged by then is Indeterminate
    reconciliation_window_s: Seconds = 72 * 3_600  # W: for which a late signal can still correct it
    minimum_grace_s: Seconds = 48 * 3_600
    notification_interval_s: Seconds = 24 * 3_600
    opensearch: OpenSearch | None = None
    tls: Tls | None = None
    tls_proxy: TlsProxy = False
    host_tls_proxy: TlsProxy = False

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.listen}"


class Approvals(Section, frozen=True):
    public_keys: str  # a file of every public key that has ever signed, which no store's writer may be able to change
    keys: Keys | None = None  # only on the host where operators propose and approve
    generation: Count = 1  # of the key that signs; raise it to rotate


class Replicas(Section, frozen=True):
    """Where the console's searches and reports are read. A store that is not named here is read itself."""

    shards: tuple[PostgresUrl, ...] = ()  # in the order of [[shards]]
    books: PostgresUrl | None = None
    collections: PostgresUrl | None = None


class Console(Section, frozen=True):
    secret: Secret  # seals the identifiers in links, and signs forms and challenges
    public_url: HttpUrl = "http://localhost:8704"  # passkeys belong to its host name
    listen: Address = "127.0.0.1:8704"
    ops_listen: Address = "127.0.0.1:8731"
    tls: Tls | None = None
    replicas: Replicas = Replicas()
    tls_proxy: TlsProxy = False

    def __post_init__(self) -> None:
        url = urlsplit(self.public_url)
        host = url.hostname or ""
        if not host.rpartition(".")[2][:1].isalpha() or ":" in host or (url.scheme == "http" and host != "localhost"):
            raise ValueError("passkeys need public_url to be https with a host name, or else http://localhost")
        port = "" if url.port in (None, 443 if url.scheme == "https" else 80) else f":{url.port}"
        if self.public_url != (origin := f"{url.scheme}://{host}{port}"):
            raise ValueError(f"write public_url as browsers do, as {origin}")


class Dev(Section, frozen=True):
    """Existing servers for `tillgate dev` to use in place of those that it installs and starts."""

    programs: str | None = None  # a folder holding initdb, postgres and redis-server
    postgres_admin_url: PostgresUrl | None = None
    redis: RedisUrl | None = None
    cde_redis: RedisUrl | None = None


class Settings(Section, frozen=True):
    mode: Mode
    control: Store | None = None
    shards: tuple[Store, ...] = ()  # a shard's number is its index here, so only ever append
    vault: Store | None = None
    books: Store | None = None
    link: Link | None = None
    providers: dict[ProviderName, Provider] = {}
    payments: Payments = Payments()
    api: Api | None = None
    cde: Cde | None = None
    resolver: Resolver = Resolver()
    scheduler: Scheduler = Scheduler()
    dispatcher: Dispatcher = Dispatcher()
    poster: Poster = Poster()
    kafka: Kafka | None = None
    relay: Relay = Relay()
    collections: Collections | None = None
    bank: Bank | None = None
    breaks: Breaks = Breaks()
    approvals: Approvals | None = None
    console: Console | None = None
    sandbox: Sandbox | None = None
    dev: Dev = Dev()
    watermarks_file: str | None = None  # for detecting restores. By default, beside the settings. "" for none


def required(section: T | None, name: str) -> T:
    if not section:
        raise SettingsError(f"This needs the [{name}] section, which the settings file does not have.")
    return section


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)

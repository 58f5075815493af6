"""Detects a bank file's format from its content, and calls the reader for it."""

from gateway.books.bank.formats.camt053 import read_camt
from gateway.books.bank.formats.iso20022 import message_type
from gateway.books.bank.formats.model import MAX_FILE_BYTES, Statement, StatusReport, UnreadableBankFile
from gateway.books.bank.formats.mt940 import read_mt940
from gateway.books.bank.formats.pain002 import read_pain002

_BEFORE_XML = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"  # byte order marks and white space
_OTHER_MESSAGES = {
    "BkToCstmrAcctRpt": "a camt.052 report, whose entries are not final",
    "BkToCstmrDbtCdtNtfctn": "a camt.054 notification, which has no balances",
    "CstmrCdtTrfInitn": "a pain.001 instruction, which goes to the bank",
}


def read_bank_file(content: bytes) -> list[Statement] | StatusReport:
    check_size(len(content))
    if not content.strip():
        raise UnreadableBankFile("It is empty.")
    if not content.lstrip(_BEFORE_XML).startswith(b"<"):
        return read_mt940(content)
    message = message_type(content)
    if message == "BkToCstmrStmt":
        return read_camt(content)
    if message == "CstmrPmtStsRpt":
        return read_pain002(content)
    kind = _OTHER_MESSAGES.get(message, "XML of another kind")
    raise UnreadableBankFile(f"It is {kind}. Give a camt.053 or MT940 statement, or a pain.002 status report.")


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise UnreadableBankFile(
            f"It is larger than {MAX_FILE_BYTES >> 20} MB. Have the bank send its statement in pages."
        )

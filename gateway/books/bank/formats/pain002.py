"""Reads pain.002 status reports for what they reject. That a payment was made is believed only from a statement."""

from gateway.books.bank.formats.iso20022 import Fields, elements, name_of
from gateway.books.bank.formats.model import Rejection, StatusReport, UnreadableFile, plain

_REFUSED = {"RJCT", "CANC"}
_OTHERS = {"", "ACCC", "ACCP", "ACFC", "ACSC", "ACSP", "ACTC", "ACWC", "ACWP", "PART", "PATC", "PDNG", "PRES", "RCVD"}


def read_pain002(content: bytes) -> StatusReport:
    """Single payments come before their groups, so that each is given its own reason."""
    message = ""
    payments: list[Rejection] = []
    wholes: list[Rejection] = []
    rejected: set[str] = set()  # the files and groups in `wholes`
    accepted = ""  # where the report says that something went ahead
    for element in elements(content, "OrgnlGrpInfAndSts", "TxInfAndSts", "OrgnlPmtInfAndSts"):
        fields, level = Fields(element, "TxInfAndSts"), name_of(element)
        status = fields.text("GrpSts", "PmtInfSts", "TxSts")
        if status not in _REFUSED | _OTHERS:
            raise UnreadableFile(f"{fields.where}: {plain(status)!r} is not a status that ISO 20022 has.")
        if level == "OrgnlGrpInfAndSts":
            message = plain(fields.need("OrgnlMsgId"))
        code = plain(fields.text("StsRsnInf/Rsn/Cd", "StsRsnInf/Rsn/Prtry"))
        reason = plain(" ".join(fields.every("StsRsnInf/AddtlInf")))
        if status in _REFUSED and level == "TxInfAndSts":
            if not (payment := fields.text("OrgnlEndToEndId", "OrgnlInstrId")):
                raise UnreadableFile(f"{fields.where}: it rejects a payment, and has no OrgnlEndToEndId to say which.")
            payments.append(Rejection(message, plain(payment), code, reason))
        elif status in _REFUSED:
            if accepted:
                raise UnreadableFile(f"{accepted}: a payment is accepted in a group that is rejected. Ask the bank.")
            wholes.append(Rejection(plain(fields.text("OrgnlPmtInfId")) or message, "", code, reason))
            rejected.add(wholes[-1].message)
        elif status.startswith("AC") and level == "TxInfAndSts":
            accepted = fields.where
            if message in rejected:
                raise UnreadableFile(f"{accepted}: a payment is accepted in a file that is rejected. Ask the bank.")
        if level == "OrgnlPmtInfAndSts":
            accepted = ""
        element.clear()
    if not message:
        raise UnreadableFile("It has no OrgnlGrpInfAndSts, so it does not say which instructions it answers.")
    return StatusReport(message, (*payments, *reversed(wholes)))

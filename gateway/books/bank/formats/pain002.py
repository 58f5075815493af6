"""Reads the rejections in pain.002 status reports. Only a statement counts as evidence that a payment was made."""

from gateway.books.bank.formats.iso20022 import XmlFields, elements, name_of
from gateway.books.bank.formats.model import Rejection, StatusReport, UnreadableBankFile, clean_text

_REFUSED = {"RJCT", "CANC"}
_OTHERS = {"", "ACCC", "ACCP", "ACFC", "ACSC", "ACSP", "ACTC", "ACWC", "ACWP", "PART", "PATC", "PDNG", "PRES", "RCVD"}


def read_pain002(content: bytes) -> StatusReport:
    """Single payments come before their groups, so that each is given its own reason."""
    message = ""
    payments: list[Rejection] = []
    of_groups: list[Rejection] = []
    rejected: set[str] = set()  # the files and groups in `wholes`
    accepted = ""  # where the report says that something went ahead
    for element in elements(content, "OrgnlGrpInfAndSts", "TxInfAndSts", "OrgnlPmtInfAndSts"):
        fields, level = XmlFields(element, "TxInfAndSts"), name_of(element)
        status = fields.text("GrpSts", "PmtInfSts", "TxSts")
        if status not in _REFUSED | _OTHERS:
            raise UnreadableBankFile(f"{fields.where}: {clean_text(status)!r} is not a status that ISO 20022 has.")
        if level == "OrgnlGrpInfAndSts":
            message = clean_text(fields.require("OrgnlMsgId"))
        code = clean_text(fields.text("StsRsnInf/Rsn/Cd", "StsRsnInf/Rsn/Prtry"))
        reason = clean_text(" ".join(fields.texts("StsRsnInf/AddtlInf")))
        if status in _REFUSED and level == "TxInfAndSts":
            if not (payment := fields.text("OrgnlEndToEndId", "OrgnlInstrId")):
                raise UnreadableBankFile(
                    f"{fields.where}: it rejects a payment, and has no OrgnlEndToEndId to say which."
                )
            payments.append(Rejection(message, clean_text(payment), code, reason))
        elif status in _REFUSED:
            if accepted:
                raise UnreadableBankFile(
                    f"{accepted}: a payment is accepted in a group that is rejected. Ask the bank."
                )
            of_groups.append(Rejection(clean_text(fields.text("OrgnlPmtInfId")) or message, "", code, reason))
            rejected.add(of_groups[-1].message)
        elif status.startswith("AC") and level == "TxInfAndSts":
            accepted = fields.where
            if message in rejected:
                raise UnreadableBankFile(f"{accepted}: a payment is accepted in a file that is rejected. Ask the bank.")
        if level == "OrgnlPmtInfAndSts":
            accepted = ""
        element.clear()
    if not message:
        raise UnreadableBankFile("It has no OrgnlGrpInfAndSts, so it does not say which instructions it answers.")
    return StatusReport(message, (*payments, *reversed(of_groups)))

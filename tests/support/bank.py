"""The bank's files, written by hand and not by the simulated bank's code."""

from itertools import count

CLIENT = "DE89370400440532013000"
_numbers = count(1)


def _amount(text, currency):
    return (
        f'<Amt Ccy="{currency}">{text.lstrip("-")}</Amt><CdtDbtInd>{"DBIT" if text[0] == "-" else "CRDT"}</CdtDbtInd>'
    )


def detail(end_to_end="NOTPROVIDED", text="", amount=None, returned=None, currency="USD"):
    amounts = f'<AmtDtls><TxAmt><Amt Ccy="{currency}">{amount}</Amt></TxAmt></AmtDtls>' if amount else ""
    why = f"<RtrInf><Rsn><Cd>{returned}</Cd></Rsn><AddtlInf>Sent back</AddtlInf></RtrInf>" if returned else ""
    remittance = f"<RmtInf><Ustrd>{text}</Ustrd></RmtInf>" if text else ""
    return f"<TxDtls><Refs><EndToEndId>{end_to_end}</EndToEndId></Refs>{amounts}{remittance}{why}</TxDtls>"


def entry(amount, day, *details, reference=None, code="PMNT/RCDT/DMCT", status="BOOK", reversal=False, currency="USD"):
    domain, family, subfamily = code.split("/")
    return f"""
<Ntry>{_amount(amount, currency)}<RvslInd>{str(reversal).lower()}</RvslInd><Sts>{status}</Sts>
  <BookgDt><Dt>{day}</Dt></BookgDt><AcctSvcrRef>{reference or f"REF{next(_numbers)}"}</AcctSvcrRef>
  <BkTxCd><Domn><Cd>{domain}</Cd><Fmly><Cd>{family}</Cd><SubFmlyCd>{subfamily}</SubFmlyCd></Fmly></Domn></BkTxCd>
  <NtryDtls>{"".join(details)}</NtryDtls></Ntry>"""


def statement(opening, closing, day, *entries, name=None, account=CLIENT, currency="USD"):
    balances = "".join(
        f"\n<Bal><Tp><CdOrPrtry><Cd>{kind}</Cd></CdOrPrtry></Tp>{_amount(total, currency)}<Dt><Dt>{day}</Dt></Dt></Bal>"
        for kind, total in (("OPBD", opening), ("CLBD", closing))
    )
    return f"""
<Stmt><Id>{name or f"S{next(_numbers)}"}</Id><CreDtTm>{day}T23:59:59Z</CreDtTm>
<Acct><Id><IBAN>{account}</IBAN></Id><Ccy>{currency}</Ccy></Acct>{balances}{"".join(entries)}</Stmt>"""


def camt(*statements):
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"><BkToCstmrStmt>
<GrpHdr><MsgId>M1</MsgId><CreDtTm>2031-01-01T00:00:00Z</CreDtTm></GrpHdr>{"".join(statements)}
</BkToCstmrStmt></Document>
""".encode()


def pain002(message, group="", payment="", transactions=()):
    """`transactions` are pairs of an end-to-end id and a status."""

    def status(tag, value, code):
        why = f"<StsRsnInf><Rsn><Cd>{code}</Cd></Rsn></StsRsnInf>" if value == "RJCT" else ""
        return f"<{tag}>{value}</{tag}>{why}" if value else ""

    each = "".join(
        f"<TxInfAndSts><OrgnlEndToEndId>{key}</OrgnlEndToEndId>{status('TxSts', value, 'AC04')}</TxInfAndSts>"
        for key, value in transactions
    )
    return f"""<Document xmlns="urn:iso:std:iso:20022:tech:xsd:pain.002.001.10"><CstmrPmtStsRpt>
<GrpHdr><MsgId>R1</MsgId><CreDtTm>2031-01-01T00:00:00Z</CreDtTm></GrpHdr>
<OrgnlGrpInfAndSts><OrgnlMsgId>{message}</OrgnlMsgId>{status("GrpSts", group, "FF01")}</OrgnlGrpInfAndSts>
<OrgnlPmtInfAndSts><OrgnlPmtInfId>{message}</OrgnlPmtInfId>{status("PmtInfSts", payment, "AM04")}{each}
</OrgnlPmtInfAndSts></CstmrPmtStsRpt></Document>""".encode()

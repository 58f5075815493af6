"""The internal routes of `cards import`.

The command runs in the CDE, which has no login to the control store. So its operator is authenticated here, at every
call, and its entry in the audit trail is written here.
"""

from adapters import card_import as messages
from gateway.core.errors import Refusal, no_such
from gateway.core.logs import scrub
from gateway.merchants.directory import Directory
from gateway.merchants.merchant import Merchant
from gateway.operators import audit_trail
from gateway.operators.operator import Operator, OperatorRole, authenticate
from gateway.payments.engine import PaymentEngine
from gateway.payments.imports.importer import Importer


class CardImports:
    def __init__(self, engine: PaymentEngine, directory: Directory) -> None:
        self._engine = engine
        self._directory = directory
        self._importer = Importer(engine)

    async def begin(self, request: messages.BeginImport) -> messages.ImportBegun:
        operator, merchant = await self._authorize(request)
        detail = {"file": scrub(request.file), "sha256": request.sha256}
        async with self._engine.control.transaction() as connection:
            await audit_trail.record(operator, connection, "cards.import", merchant.id, detail)
        return messages.ImportBegun(self._engine.clock.now_ms())

    async def reserve(self, request: messages.ReserveIds) -> messages.IdMap:
        _, merchant = await self._authorize(request)
        return messages.IdMap(await self._importer.reserve_ids(merchant, request.old_ids))

    async def commit(self, request: messages.CommitBatch) -> messages.BatchCommitted:
        _, merchant = await self._authorize(request)
        return await self._importer.commit(merchant, request)

    async def read_map(self, request: messages.ReadMap) -> messages.IdMap:
        _, merchant = await self._authorize(request)
        return messages.IdMap(await self._importer.page_of_map(merchant, request.after))

    async def _authorize(self, request: messages.ImportRequest) -> tuple[Operator | None, Merchant]:
        operator = None
        if request.operator is not None:
            operator = await authenticate(self._engine.control, request.operator)
            operator.require(OperatorRole.ADMIN)
        elif self._engine.settings.mode != "sandbox":
            raise Refusal(None, "An import needs an operator's credential.", status=401)
        try:
            return operator, await self._directory.merchant(request.merchant)
        except KeyError:
            raise no_such("merchant", request.merchant, "merchant") from None

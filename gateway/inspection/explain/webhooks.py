"""The section of `explain` that lists a payment's events, and each attempt to deliver them."""

from gateway.inspection.explain.context import PaymentContext, ReportSection
from gateway.webhooks.payment_trace import trace


async def webhooks_section(context: PaymentContext) -> ReportSection:
    intent = context.payment.intent
    events = await trace(context.shard, intent.merchant, intent.id)
    lines = []
    for event in events:
        lines.append(f"{event.id}  {event.type}, seq {event.seq} of {event.object_id}")
        for attempt in event.attempts:
            result = f"failed ({attempt.failure_reason})" if attempt.failure_reason else "delivered"
            status = f", HTTP {attempt.response_status}" if attempt.response_status else ""
            lines.append(f"  {attempt.at}  {'resent' if attempt.resent else 'sent'} to {attempt.url}: {result}{status}")
        for waiting in event.waiting:
            when = "until it is enabled" if waiting.endpoint_disabled else f"and due at {waiting.due_at}"
            lines.append(f"  waiting for {waiting.endpoint} {when}")
    return ReportSection(events, lines)

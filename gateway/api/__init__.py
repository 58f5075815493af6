"""The merchant API in Stripe's wire format, the pages that buyers pass through, and the internal listener."""

"""The foundation of every role: settings, errors, time, ids, money, batching, HTTP and the role runner."""

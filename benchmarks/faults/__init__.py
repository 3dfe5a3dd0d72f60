"""Real workers, Redis and PostgreSQL under faults, judged by a ledger that Stepward does not write."""

"""The site's durable budgets: privacy reserved and spent by study, and encrypted queries answered.

| File | Job |
|---|---|
| `accounts.py` | What a plan allows a site to release, and how much of it is used |
| `totals.py` | What all studies add up to |
| `book.py` | Reserving, charging and freeing |
| `database.py` | The SQLite file, and its migration |
"""

from clients.budget.book import Budget

__all__ = ["Budget"]

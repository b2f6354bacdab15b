"""Tools that note their effects in the file that LEDGER names."""

import os
import time

from toolturn import tool


@tool(approval=True)
def pay(to: str, cents: int = 100) -> str:
    """Pay someone."""
    with open(os.environ["LEDGER"], "a") as ledger:
        print(to, cents, file=ledger)
    if to == "crash":
        os._exit(1)
    time.sleep(0.3)
    return f"Paid {cents}."


@tool(effect="write")
def note(text: str) -> str:
    """Keep a note."""
    with open(os.environ["LEDGER"], "a") as ledger:
        print(text, file=ledger)
    return "Noted."

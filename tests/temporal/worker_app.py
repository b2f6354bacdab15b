import os
from pathlib import Path

from temporal.desk import desk

agent = desk(os.environ["DESK_STORE"], Path(os.environ["DESK_LEDGER"]))

"""SQL that the database itself has checked. A query that it refuses goes back to the model."""

import sqlite3

from pydantic import BaseModel

from toolturn import Agent, Context, ToolError

SCHEMA = "CREATE TABLE orders (id INTEGER, customer TEXT, cents INTEGER)"


class Query(BaseModel):
    sql: str


def check(query: Query, ctx: Context[sqlite3.Connection]) -> None:
    if not query.sql.upper().startswith("SELECT"):
        raise ToolError("Write a SELECT.")
    try:
        ctx.deps.execute(f"EXPLAIN {query.sql}")
    except sqlite3.Error as error:
        raise ToolError(f"The database refused it: {error}") from error


agent = Agent("local:", instructions=f"Write SQLite for: {SCHEMA}", output=Query, validate=check)

if __name__ == "__main__":
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.execute(SCHEMA)
    print(agent.run("Who has spent the most?", deps=database).output.sql)

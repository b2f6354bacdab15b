"""Search PubMed through NCBI's E-utilities, then read several abstracts at once.

python examples/pubmed.py "Does exercise help migraine?" --model anthropic:claude-sonnet-5-6
"""

import argparse
import asyncio
from typing import Annotated

import aiohttp
from pydantic import Field

from toolturn import Agent, Context, Model, ToolError, tool

EUTILS = "https://eutils.ncbi.nlm.nih.gov/entrez/eutils/"
INSTRUCTIONS = (
    "Search first, then read the most promising abstracts together. "
    "Cite each claim by its PMID. If the abstracts do not answer the question, say so."
)


async def fetch(
    http: aiohttp.ClientSession, path: str, **query: str | int
) -> aiohttp.ClientResponse:
    async with http.get(path, params={"db": "pubmed", "tool": "toolturn", **query}) as response:
        if response.status == 429 or response.status >= 500:
            raise ToolError("PubMed is busy.", retry_after=1)
        response.raise_for_status()
        await response.read()
        return response


@tool(effect="read")
async def search_articles(
    ctx: Context[aiohttp.ClientSession], query: str, limit: Annotated[int, Field(ge=1, le=20)] = 5
) -> list[str]:
    """Find the PMIDs of articles on a subject. Use it first; it gives no titles or text.

    Args:
        query: PubMed search terms, such as "migraine AND aerobic exercise".
        limit: The most PMIDs to return.
    """
    found = await fetch(ctx.deps, "esearch.fcgi", term=query, retmax=limit, retmode="json")
    return (await found.json())["esearchresult"]["idlist"]


@tool(effect="read")
async def get_abstract(
    ctx: Context[aiohttp.ClientSession], pmid: Annotated[str, Field(pattern="^[0-9]+$")]
) -> str:
    """Read one article's citation and abstract. Use it after a search, not to find articles.

    Args:
        pmid: A PMID from search_articles, such as "30764753".
    """
    found = await fetch(ctx.deps, "efetch.fcgi", id=pmid, rettype="abstract", retmode="text")
    return await found.text()


async def research(question: str, model: Model, eutils: str = EUTILS) -> str:
    # NCBI allows three requests a second without a key.
    agent = Agent(
        model, tools=[search_articles, get_abstract], instructions=INSTRUCTIONS, max_concurrency=3
    )
    async with aiohttp.ClientSession(eutils) as http:
        return (await agent.arun(question, deps=http)).text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer a question from PubMed abstracts.")
    parser.add_argument("question")
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--eutils", default=EUTILS, help="the address of E-utilities")
    given = parser.parse_args()
    model = Model(given.model, base_url=given.base_url)
    print(asyncio.run(research(given.question, model, given.eutils)))

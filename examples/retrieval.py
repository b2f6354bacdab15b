"""Answer a question from a folder of documents, with sources.

python examples/retrieval.py docs "How do I ask a person before a tool runs?" --model local:
"""

import argparse

from toolturn import Agent, Model
from toolturn.builtin import search_documents

INSTRUCTIONS = (
    "Answer only from the documents. Name the source of each fact. "
    "If the documents do not say, say so."
)


def answer(question: str, folder: str, model: Model) -> str:
    search = search_documents(folder)
    # The first step must be a search, so that the model cannot answer from memory.
    with Agent(model, tools=[search], instructions=INSTRUCTIONS, tool_choice=search.name) as agent:
        return agent.run(question).text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer a question from a folder of documents.")
    parser.add_argument("folder")
    parser.add_argument("question")
    parser.add_argument("--model", default="local:")
    parser.add_argument("--base-url")
    given = parser.parse_args()
    print(answer(given.question, given.folder, Model(given.model, base_url=given.base_url)))

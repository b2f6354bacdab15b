"""Ready-made tools: arithmetic, files under one root, and search over a folder of documents."""

from toolturn.builtin.calculator import calculate
from toolturn.builtin.documents import search_documents
from toolturn.builtin.files import file_tools

__all__ = ["calculate", "file_tools", "search_documents"]

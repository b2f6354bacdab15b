"""Code mode: the model writes a program that calls tools, in a sandbox."""

from toolturn.code.toolset import CodeMode, code_mode

__all__ = ["CodeMode", "code_mode"]

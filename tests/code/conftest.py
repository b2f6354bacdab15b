from support import need_module

need_module("pydantic_monty")

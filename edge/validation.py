"""Turns pydantic's complaints into one line."""

from pydantic import ValidationError


def first_problem(error: ValidationError) -> str:
    """The place and the fault. Never the value, which may be a password."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    fault = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {fault}" if place else fault

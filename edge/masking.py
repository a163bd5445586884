"""Keeps passwords out of text that people see."""

import logging
import re

_IN_ADDRESS = re.compile(r"(\b\w+:/+[^\s:/]*:)\S*@")  # to the last @: passwords hold some
_AS_SETTING = re.compile(
    r"""((?:pass(?:word|wd|phrase)?|pwd?|token|secret)=)("[^"]*"|'[^']*'|[^\s&]*)""", re.IGNORECASE
)


def masked(text: str) -> str:
    return _AS_SETTING.sub(r"\1***", _IN_ADDRESS.sub(r"\1***@", text))


class MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return masked(super().format(record))

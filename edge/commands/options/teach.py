"""The options of `edge-herd teach`."""

import argparse


def add_teach_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    pass

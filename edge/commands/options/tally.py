"""The options of `edge-herd tally`."""

import argparse


def add_tally_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    pass

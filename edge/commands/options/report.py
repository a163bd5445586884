"""The options of `edge-herd report`."""

import argparse


def add_report_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    pass

import argparse, sys
from pathlib import Path
from dataclasses import replace
from edge.console import run_command


def go(o):
    from train.data.yolo import read_yolo, read_yolo_folder
    from train.data.dataset import merge
    from train.fit import Run
    from train.plan import Plan
    from train.recipes import Recipe
    from train.machine import training_machine

    d = merge(
        [
            read_yolo(p / "data.yaml") if (p / "data.yaml").exists() else read_yolo_folder(p, [])
            for p in o.data
        ]
    )
    with training_machine() as m:
        Run(
            Plan("ccs-yolov8n", Recipe(epochs=None, learning_rate=o.lr), minutes=o.minutes, start="scratch"),
            d,
            o.out,
            m,
        ).train()


def main():
    p = argparse.ArgumentParser()
    p.add_argument("--data", nargs="+", type=Path)
    p.add_argument("--out", type=Path)
    p.add_argument("--minutes", type=float)
    p.add_argument("--lr", type=float)
    p.set_defaults(handler=go)
    return run_command(p, None)


if __name__ == "__main__":
    sys.exit(main())

"""`edge-export engine`: builds a model's engines ahead of the daemon's first start."""

import logging
from collections.abc import Sequence
from pathlib import Path

from edge.console import table
from edge.detect.loading import GPU_PRECISIONS, engine_folder, gpu_trouble
from edge.detect.model import Model, Precision
from edge.detect.shapes import engine_shapes
from edge.errors import UserError

log = logging.getLogger(__name__)


def build_engines(
    model: Model, precision: Precision | None, shapes: Sequence[str], state_dir: Path | None
) -> str:
    """Tries the precisions as the daemon would, and also those that failed before. Gives a table."""
    precisions = model.precisions(GPU_PRECISIONS, precision)
    if trouble := gpu_trouble():
        raise UserError(f"cannot build an engine: {trouble}")
    from edge.detect.gpu.engines import PLUGIN, STANDARD, CachedEngine

    rows = []
    for shape in dict.fromkeys(engine_shapes(model.card)[name] for name in shapes):
        for candidate in precisions:
            engine = CachedEngine(engine_folder(state_dir), model, candidate, shape)
            runner, record = engine.load(retry=True)
            for form, failure in record.failures.items():
                log.warning("%s with %s failed for %s: %s", candidate, form, shape, failure)
            if runner:
                for fallback in runner.fallbacks:
                    log.warning("%s", fallback)
                rows.append(
                    (
                        shape,
                        candidate,
                        *map(record.milliseconds.get, (PLUGIN, STANDARD)),
                        record.form,
                        engine.file,
                    )
                )
                break
        else:
            raise UserError(f"{model.path}: no engine works for {shape}; the lines above say why")
    return table(("shape", "precision", "plugin ms", "standard ms", "in use", "file"), rows)

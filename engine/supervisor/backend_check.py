"""Check that a backend runs a model correctly: compare its outputs on a text with the CPU's."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.ipc.probe_tasks import ComputeOutputs, Outputs
from keepwarm.engine.supervisor import probe_cache, probes
from keepwarm.engine.supervisor.probes import Adopt, KilledError
from keepwarm.engine.types.errors import EngineError, WorkerError
from keepwarm.engine.types.model_info import ModelInfo

# The largest error allowed, as a share of the outputs' spread. A correct backend that only rounds
# in another order differs by a few hundredths on a quantised model.
MOST_DISAGREEMENT = 0.25


def objection(
    backend: str, info: ModelInfo, load: Load, state: Path, adopt: Adopt = lambda _: None
) -> str | None:
    """Why `backend` must not run this model, or None. Probes it unless the result is cached."""
    if backend in ("cpu", "rpc"):  # an RPC model may be too large to run here for comparison
        return None
    path = probe_cache.path_of(state, backend, info, load.settings)
    if not (result := probe_cache.read(path)):
        try:
            result = probe_cache.ProbeResult(backend, info.id, probe(backend, info, load, adopt))
        except EngineError as error:  # not cached: a missing device or full memory may be temporary
            return str(error)
        probe_cache.write(path, asdict(result))
    return result.objection and f"{result.objection} {probe_cache.REMEDY}"


def probe(backend: str, info: ModelInfo, load: Load, adopt: Adopt) -> str | None:
    def outputs(on: str) -> Outputs:
        # A quantised cache would magnify every harmless difference.
        settings = replace(load.settings, backend=on, prefill_backend=None, kv_type=None)
        task = ComputeOutputs(replace(load, settings=settings))
        return probes.run(task, probes.timeout_for(info), adopt, load.cpu)

    try:
        found = outputs(backend)
    except KilledError:
        raise
    except WorkerError as error:
        return str(error)
    if (error_share := disagreement(found, outputs("cpu"))) <= MOST_DISAGREEMENT:
        return None
    if math.isinf(error_share):
        return "Its results are not numbers."
    return f"Its results differ from the CPU's by {error_share:.0%}."


def disagreement(found: Outputs, expected: Outputs) -> float:
    """At the worst position: the size of the error, as a share of the outputs' own spread."""
    shares = []
    for got, wanted in zip(found, expected, strict=True):
        spread = math.dist(wanted, [fmean(wanted)] * len(wanted))
        shares.append(math.dist(got, wanted) / (spread or 1))
    return math.inf if any(map(math.isnan, shares)) else max(shares)

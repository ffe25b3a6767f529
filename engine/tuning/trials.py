"""Time one choice for a model, in a process of its own."""

from dataclasses import replace

from keepwarm.engine.ipc.probe_tasks import MeasureRates
from keepwarm.engine.supervisor import backend_check, probes
from keepwarm.engine.supervisor.cpu_paths import CpuPaths
from keepwarm.engine.supervisor.plan import make_plan, require_possible
from keepwarm.engine.supervisor.search import Speed
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings


def measure(info: ModelInfo, settings: Settings, choice: Choice) -> Speed:
    require_possible(plan := make_plan(info, settings, choice))
    cpu = CpuPaths(settings.state).choose(plan.load, {})
    if choice.kernels not in (None, cpu.kernels):
        raise ModelError("They are set aside here. `keepwarm doctor` says why.")
    load = replace(plan.load, cpu=cpu)
    for backend in filter(None, [load.settings.backend, load.settings.prefill_backend]):
        if objection := backend_check.objection(backend, info, load, settings.state):
            raise ModelError(objection)
    rates = probes.run(MeasureRates(load), probes.timeout_for(info), cpu=cpu)
    return Speed(rates.prefill, rates.decode)

"""A model's trials, each in a process of its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.ipc.probe_tasks import BuildHead, MeasureRates
from keepwarm.engine.models import head_file
from keepwarm.engine.models.fingerprint import weights_digest
from keepwarm.engine.runtimes.llama.head import openings
from keepwarm.engine.supervisor import backend_check
from keepwarm.engine.supervisor.cpu_paths import CpuPaths
from keepwarm.engine.supervisor.plan import make_plan, require_possible
from keepwarm.engine.supervisor.probes import SLOWEST_LOAD, TIMEOUT, run
from keepwarm.engine.supervisor.tuned import FOLDER, Choice
from keepwarm.engine.tuning.search import Speed
from keepwarm.engine.types.errors import ModelError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings

SLOWEST_HEAD = 0.5e6  # the timeout grows by a second for this many bytes of the model


@dataclass
class Trials:
    info: ModelInfo
    settings: Settings

    @cached_property
    def weights_digest(self) -> str:
        return weights_digest(self.info.files)

    @property
    def head_path(self) -> Path:
        return head_file.path_of(self.settings.state / FOLDER, self.weights_digest)

    def measure(self, choice: Choice) -> Speed:
        load = self._load(self.settings, choice)
        for backend in filter(None, [load.settings.backend, load.settings.prefill_backend]):
            if objection := backend_check.objection(backend, self.info, load, self.settings.state):
                raise ModelError(objection)
        rates = run(MeasureRates(load), TIMEOUT + self.info.size / SLOWEST_LOAD, cpu=load.cpu)
        return Speed(rates.prefill, rates.decode)

    def build_head(self, choice: Choice) -> str:
        """What its check found."""
        own = self.settings.for_model(self.info.id)
        own = replace(own, context=openings.CONTEXT, parallel=openings.AT_ONCE)
        load = self._load(replace(self.settings, model={self.info.id: own}), choice)
        return run(BuildHead(load), TIMEOUT + self.info.size / SLOWEST_HEAD, cpu=load.cpu)

    def _load(self, settings: Settings, choice: Choice) -> Load:
        plan = make_plan(self.info, settings, choice)
        require_possible(plan)
        cpu = CpuPaths(settings.state).choose(plan.load, {})
        if choice.kernels not in (None, cpu.kernels):
            raise ModelError("They are set aside here. `keepwarm doctor` says why.")
        return replace(plan.load, cpu=cpu, weights_digest=self.weights_digest)

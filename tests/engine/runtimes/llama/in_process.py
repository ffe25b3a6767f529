"""The real runtime and scheduler in the test's own process, where a test can reach into them."""

from dataclasses import dataclass, field
from unittest.mock import Mock, patch

from keepwarm import ContentDelta, Logprob, ModelSettings, ReasoningDelta, Settings
from keepwarm.engine.models.registry import Registry
from keepwarm.engine.runtimes.llama.runtime import LlamaRuntime
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.supervisor.companions import companions_of, with_companions
from keepwarm.engine.supervisor.draft_model import with_draft_model
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.worker.preprocessor import Preprocessor
from keepwarm.engine.worker.scheduler.job import Job, RequestHandle
from keepwarm.engine.worker.scheduler.loop import Scheduler


@dataclass
class Reply:
    job: Job
    events: list = field(default_factory=list)

    @property
    def text(self):
        return "".join(e.text for e in self.events if isinstance(e, ContentDelta | ReasoningDelta))

    @property
    def logprobs(self):
        return [event.logprob for event in self.events if isinstance(event, Logprob)]


class InProcess:
    """Nothing is saved."""

    def __init__(self, path, folder, models=(), context=2048, **own):
        own = ModelSettings(threads=1, context=context, **own)
        settings = Settings(state=folder, models=models, defaults=own)
        info = Registry([path], [], {}).scan()[0]
        plan = with_draft_model(make_plan(info, settings, Choice()), info, settings)
        load = with_companions(plan, companions_of(info, settings), settings).load
        self.runtime = LlamaRuntime(load, lambda *_: None, lambda: "weights")
        assert not self.runtime.warnings
        store = Store(folder, self.runtime.kv_cache, Mock())
        self._preprocessor = Preprocessor(self.runtime, load, store)
        self.scheduler, self._replies = Scheduler(self.runtime, store, self._deliver), []

    def submit(self, request):
        job = self._preprocessor.job(RequestHandle(len(self._replies)), request)
        job.session = None
        self._replies.append(Reply(job))
        self.scheduler.submit(job)
        return self._replies[-1]

    def run(self, *requests):
        replies, self.steps = [self.submit(request) for request in requests], 0
        while self.scheduler.turn():
            self.steps += 1
        return replies

    def run_without_drafts(self, *requests):
        with patch.object(self.runtime, "longest_draft", 0):
            return self.run(*requests)

    def _deliver(self, batch):
        for number, event in batch:
            self._replies[number].events.append(event)

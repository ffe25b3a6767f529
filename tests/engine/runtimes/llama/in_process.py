"""The real runtime and scheduler in the test's own process, where a test can reach into them."""

from dataclasses import dataclass, field
from unittest.mock import Mock, patch

from keepwarm import ContentDelta, Logprob, ModelSettings, ReasoningDelta, Settings, Started, gather
from keepwarm.engine.models.registry import Registry
from keepwarm.engine.runtimes.llama.runtime import LlamaRuntime
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.manager.sessions import Sessions
from keepwarm.engine.sessions.manager.storage import SESSIONS, StorageManager
from keepwarm.engine.supervisor.companions import companions_of, with_companions
from keepwarm.engine.supervisor.draft_model import with_draft_model
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.worker.preprocessor import Preprocessor
from keepwarm.engine.worker.scheduler.loop import Scheduler
from keepwarm.engine.worker.scheduler.request import Job, RequestHandle
from tests.fake import INLINE


@dataclass
class Reply:
    job: Job
    events: list = field(default_factory=list)

    @property
    def text(self):
        return "".join(e.text for e in self.events if isinstance(e, ContentDelta | ReasoningDelta))

    @property
    def statistics(self):
        return self.events[-1].statistics

    @property
    def logprobs(self):
        return [event.logprob for event in self.events if isinstance(event, Logprob)]


class InProcess:
    def __init__(self, path, folder, models=(), context=2048, saves=False, **own):
        own = ModelSettings(threads=1, context=context, **own)
        settings = Settings(state=folder, models=models, defaults=own)
        info = Registry([path], [], {}).scan()[0]
        plan = with_draft_model(make_plan(info, settings, Choice()), info, settings)
        load = with_companions(plan, companions_of(info, settings), settings).load
        self.runtime = LlamaRuntime(load, lambda *_: None, lambda: "weights")
        assert not self.runtime.warnings
        self._saves, kv_cache, quota = saves, self.runtime.kv_cache, Mock()
        if saves:
            storage = StorageManager(folder, None, executor=INLINE)
            self.sessions = Sessions(storage).page
            quota = storage.open(kv_cache.spec.fingerprint, "", lambda c: self.scheduler.submit(c))
        store = Store(folder / SESSIONS, kv_cache, quota, INLINE)
        self._preprocessor = Preprocessor(self.runtime, load, store)
        self.scheduler = Scheduler(self.runtime, store, self._deliver, renderer=INLINE)
        self._replies = []

    def submit(self, request):
        job = self._preprocessor.job(RequestHandle(len(self._replies)), request)
        job.session = job.session if self._saves else None
        self._replies.append(Reply(job))
        self.scheduler.submit(job)
        return self._replies[-1]

    def run(self, *requests):
        replies, self.steps = [self.submit(request) for request in requests], 0
        while self.scheduler.turn():
            self.steps += 1
        return replies

    def generate(self, request):
        """As the engine's, but it returns only when any read-ahead is done as well."""
        (reply,) = self.run(request)
        prompt = reply.job.prompt
        started = Started("", len(prompt.tokens), prompt.dropped_messages, prompt.warnings)
        return gather([started, *reply.events])

    def run_without_drafts(self, *requests):
        with patch.object(self.runtime, "longest_draft", 0):
            return self.run(*requests)

    def _deliver(self, batch):
        for number, event in batch:
            self._replies[number].events.append(event)

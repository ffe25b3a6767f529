"""A model's outputs on a fixed text, for comparing one backend with another."""

from dataclasses import replace

from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.runtimes.llama.embedder import Embedder
from keepwarm.engine.runtimes.llama.model import Context, Model
from keepwarm.engine.runtimes.llama.native import checked, llama
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.runtimes.protocol import BatchEntry

TEXT = (
    "The ferry left the harbour at seven, and by nine the island was a grey line behind it. "
    "Nobody on deck spoke. A cook came up with a tray of tea, set it down on a coil of rope, "
    "and went below again before anyone could thank him for it."
)
CONTEXT = 256
DECODES = 3  # single-token steps, since backends use different kernels for one token and for many
KEPT = 2048  # about how many logits are kept for each position


def outputs(load: Load) -> list[list[float]]:
    load = replace(load, context=min(load.context, CONTEXT), adapters=())
    if load.embedding:
        embedder = Embedder(load, lambda *_: None)
        return [list(embedder.run([embedder.vocabulary.tokenize(TEXT)[: load.context]])[0])]
    model = Model(load, lambda *_: None, n_outputs_max=1)
    context = Context(model, load, n_outputs_max=1)
    vocabulary = Vocabulary(model.handle)
    tokens = vocabulary.tokenize(TEXT)[: load.context]
    found, start = [], 0
    for end in range(len(tokens) - DECODES, len(tokens) + 1):
        context.step([BatchEntry(0, start, tokens[start:end], outputs=1)])
        logits = checked(llama.llama_get_logits_ith(context.handle, -1))
        found.append(logits[0 : vocabulary.size : max(1, vocabulary.size // KEPT)])
        start = end
    return found

"""Export the models that standins.py lists.

python -m tests.engine.runtimes.executorch.export_standins FOLDER
"""

import json
import sys
import types
import warnings
from pathlib import Path

import torch
from executorch.examples import qualcomm
from executorch.examples.models.llama.export_llama_lib import export_llama
from executorch.examples.models.llama.llama_transformer import construct_transformer
from executorch.examples.models.llama.model_args import ModelArgs
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass
from executorch.extension.llm.export.config.llm_config import LlmConfig
from torch import nn

from keepwarm.engine.models.convert import Conversion
from keepwarm.engine.models.convert.checkpoint import read_tensors, to_float32
from keepwarm.engine.runtimes.executorch.export import Recipe, export
from tests.engine.runtimes.executorch import standins as tiny
from tests.standins import SHAPES, byte_level

PARAMS = {
    "dim": tiny.WIDTH,
    "hidden_dim": tiny.FEED_FORWARD,
    "n_layers": tiny.LAYERS,
    "n_heads": tiny.HEADS,
    "n_kv_heads": tiny.KV_HEADS,
    "vocab_size": tiny.VOCABULARY,
    "use_hf_rope": True,
}
META_NAMES = {
    "model.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{part}_proj": f"attention.w{part}" for part in "qkvo"},
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
}
PREFILL_WIDTH = 32
ONE_TOKEN = torch.tensor([[0]]), torch.tensor([0])


def meta_weights(checkpoint):
    weights = {}
    for name, values in read_tensors(checkpoint / "model.safetensors"):
        for theirs, ours in META_NAMES.items():
            name = name.replace(theirs, ours)
        weights[name] = torch.from_numpy(to_float32(values))
    return weights


def arguments(context, **more):
    sizes = {"max_seq_len": context, "max_context_len": context, "max_batch_size": 1}
    return ModelArgs(**PARAMS, **sizes, use_kv_cache=True, **more)


def filled(model, weights):
    assert not model.load_state_dict(weights, strict=False).unexpected_keys
    return model.eval().requires_grad_(False)


def write(target, methods, constants, **config):
    edge = to_edge(
        methods,
        constant_methods=constants,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    program = edge.to_executorch(ExecutorchBackendConfig(**config))
    (target / f"{target.name}.pte").write_bytes(program.buffer)


def write_stock(target, weights):
    torch.save(weights, target / "weights.pth")
    (target / "params.json").write_text(json.dumps(PARAMS))
    config = LlmConfig()
    config.base.checkpoint, config.base.params = f"{target}/weights.pth", f"{target}/params.json"
    config.model.use_kv_cache = config.model.use_sdpa_with_kv_cache = True
    config.export.max_seq_length, config.export.max_context_length = 64, 512
    config.export.output_name = f"{target}/stock.pte"
    export_llama(config)


def write_by_position(target, weights):
    model = filled(construct_transformer(arguments(512, generate_full_logits=True)), weights)
    count = torch.export.Dim("count", max=48)
    example = torch.tensor([[0, 0, 0]]), {"input_pos": torch.arange(3)}
    graph = torch.export.export(
        model, example, dynamic_shapes=({1: count}, {"input_pos": {0: count}})
    )
    write(target, graph, {"get_max_seq_len": 512}, emit_mutable_buffer_names=True)


def write_qualcomm(target, weights):
    # The package's own __init__ would download Qualcomm's SDK.
    package = types.ModuleType(f"{qualcomm.__name__}.oss_scripts.llama")
    package.__path__ = [f"{qualcomm.__path__[0]}/oss_scripts/llama"]
    sys.modules[package.__name__] = package
    from executorch.examples.qualcomm.oss_scripts.llama.model.static_llama import LlamaModel

    methods = {}
    for name, width in (("prefill_forward", PREFILL_WIDTH), ("kv_forward", 1)):
        config = arguments(tiny.CONTEXT)
        config.kv_io_bit_width = 32
        model = filled(LlamaModel(config, ar_len=width), weights)
        # They are slices, which only Qualcomm's own lowering takes.
        model.freqs_cos, model.freqs_sin = (
            model.freqs_cos.contiguous(),
            model.freqs_sin.contiguous(),
        )
        tokens, masks, positions, keys, values = model.get_example_inputs()
        methods[name] = torch.export.export(model, (tokens, *masks, positions, *keys, *values))
    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    write(target, methods, model.get_metadata(), memory_planning_pass=planning)


class Parrot(nn.Module):
    def __init__(self, script):
        super().__init__()
        chain = [tiny.tokens().index(text) for text in [*map(byte_level, script), "<|im_end|>"]]
        self.next = nn.Buffer(torch.full((tiny.VOCABULARY, 1), chain[0]))
        self.next[chain[:-1], 0] = torch.tensor(chain[1:])

    def forward(self, tokens, position):
        return 30.0 * (self.next[tokens[0]] == torch.arange(tiny.VOCABULARY))


class Uncached(nn.Module):
    def forward(self, tokens):
        return tokens + torch.zeros(1, tiny.VOCABULARY)


class Recurrent(nn.Module):
    def __init__(self, weights, starts_again):
        super().__init__()
        self.inward = nn.Buffer(weights["tok_embeddings.weight"])
        self.outward = nn.Buffer(weights["output.weight"].T.contiguous())
        self.state, self.starts_again = nn.Buffer(torch.zeros(1, tiny.WIDTH)), starts_again

    def forward(self, tokens, position):
        kept = 0.99 * (position > 0) if self.starts_again else 0.99
        self.state.copy_(kept * self.state + self.inward[tokens[0]])
        return self.state @ self.outward


def main(folder):
    tiny.write_checkpoint(checkpoint := folder / "checkpoint")
    files = [checkpoint / "model.safetensors"]
    Conversion("reference", checkpoint, "F32").write(files, folder / "reference.gguf")
    weights = meta_weights(checkpoint)

    def place(name, **template):
        tiny.write_tokenizer(folder / name, **template)
        return folder / name

    for name, bits in (("own", None), ("own-int4", 4)):
        file = export(str(checkpoint), folder / "models", Recipe(bits))
        file.parent.rename(folder / name)
        (folder / name / file.name).rename(folder / name / f"{name}.pte")
    write_by_position(place("by-position"), weights)
    write_qualcomm(place("qualcomm"), weights)
    write_stock(place("stock"), weights)

    constants = {"get_max_context_len": 2048}
    for name in tiny.PARROTS:
        graph = torch.export.export(Parrot(SHAPES[name].script), ONE_TOKEN)
        write(place(name, template=SHAPES[name].template), graph, constants)
    for name in ("recurrent", "stuck"):
        graph = torch.export.export(Recurrent(weights, name == "recurrent"), ONE_TOKEN)
        write(place(name), graph, constants, emit_mutable_buffer_names=True)
    write(place("uncached"), torch.export.export(Uncached(), ONE_TOKEN[:1]), constants)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))

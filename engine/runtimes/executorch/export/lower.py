"""From a PyTorch module to a .pte program for the CPU."""

from collections.abc import Mapping
from typing import Any

import torch
from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerAxis, PerGroup, quantize_

from keepwarm.engine.runtimes.executorch.export.llama import Decoder

LONGEST_STEP = 256  # tokens; the program sets memory aside for that many
GROUP = 32  # 4-bit weights that share a scale


def quantize(decoder: Decoder, bits: int) -> None:
    """The embedding and the head, which lose the most accuracy, keep 8 bits."""
    decoder.embedding.quantize()
    for name, module in decoder.named_modules():
        if isinstance(module, torch.nn.Linear):
            narrow = bits == 4 and name != "head" and module.in_features % GROUP == 0
            config = Int8DynamicActivationIntxWeightConfig(
                weight_dtype=torch.int4 if narrow else torch.int8,
                weight_granularity=PerGroup(GROUP) if narrow else PerAxis(0),
            )
            quantize_(module, config)


def constants_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The constant methods that ExecuTorch's own runner expects in a program."""
    constants = {
        "get_vocab_size": config["vocab_size"],
        "get_bos_id": config.get("bos_token_id"),
        "get_eos_ids": config.get("eos_token_id"),
        "use_kv_cache": True,
        "use_sdpa_with_kv_cache": True,
        "enable_dynamic_shape": True,
    }
    return {name: value for name, value in constants.items() if value is not None}


def to_program(decoder: Decoder, context: int, constants: Mapping[str, Any]) -> Any:
    longest = min(LONGEST_STEP, context - 1)
    example = torch.zeros(1, 3, dtype=torch.long), torch.zeros(1, dtype=torch.long)
    shapes = {1: torch.export.Dim("tokens", max=longest)}, None
    with torch.no_grad():
        graph = torch.export.export(decoder, example, dynamic_shapes=shapes)
    lowered = to_edge_transform_and_lower(
        graph,
        # Delegate only the matmuls, each as its own partition: merging partitions takes minutes.
        partitioner=[XnnpackPartitioner(configs=[LinearConfig], per_op_mode=True)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True),
        constant_methods={"get_max_seq_len": longest, "get_max_context_len": context, **constants},
    )
    config = ExecutorchBackendConfig(
        emit_mutable_buffer_names=True,  # we find the cache by name to save and restore it
        memory_planning_pass=MemoryPlanningPass(alloc_graph_input=False),
    )
    return lowered.to_executorch(config)

"""Llama in few operators, since the time that an export takes grows with their number."""

from collections.abc import Mapping

import numpy as np
import torch
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401  (torch.ops.llama)
from torch import Tensor, nn

from keepwarm.engine.models.convert.architectures import Llama, Tensors
from keepwarm.engine.models.convert.checkpoint import UnsupportedError, to_float32

Weights = Mapping[str, Tensor]


def from_checkpoint(tensors: Tensors, shape: Llama, context: int) -> "Decoder":
    weights = {name: torch.from_numpy(to_float32(values)) for name, values in tensors.items()}
    try:
        decoder: Decoder = Decoder(weights, shape, context).requires_grad_(False)
        logits = decoder(torch.tensor([[0]]), torch.tensor([0]))
    except RuntimeError as error:
        raise UnsupportedError(f"its weights do not fit its config.json ({error})") from error
    if logits.shape[-1] != shape.config["vocab_size"]:
        raise UnsupportedError(f"its vocab_size is not the {logits.shape[-1]} of its weights")
    return decoder


def linear(weights: Weights, *names: str) -> nn.Linear:
    """Fuse several projections of the same input into one."""
    weight = torch.cat([weights[f"{name}.weight"] for name in names])
    module = nn.Linear(*reversed(weight.shape), bias=False, device="meta")
    module.weight = nn.Parameter(weight)
    if f"{names[0]}.bias" in weights:
        module.bias = nn.Parameter(torch.cat([weights[f"{name}.bias"] for name in names]))
    return module


class Norm(nn.Module):
    def __init__(self, weight: Tensor, shape: Llama) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.epsilon = nn.Parameter(torch.tensor([float(shape.config["rms_norm_eps"])]))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + self.epsilon) * self.weight


class Embedding(nn.Module):
    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = nn.Buffer(table)
        self.register_buffer("scales", None)

    def quantize(self) -> None:
        self.scales = nn.Buffer(self.table.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127)
        self.table = (self.table / self.scales).round().to(torch.int8)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = nn.functional.embedding(tokens, self.table)
        if self.scales is None:
            return rows
        return rows.float() * nn.functional.embedding(tokens, self.scales)


class Attention(nn.Module):
    """Causal attention over a cache that it keeps itself."""

    def __init__(self, context: int, heads: int, head_size: int) -> None:
        super().__init__()
        self.k_cache = nn.Buffer(torch.zeros(1, context, heads, head_size))
        self.v_cache = nn.Buffer(torch.zeros(1, context, heads, head_size))

    def forward(self, query: Tensor, key: Tensor, value: Tensor, start: int) -> Tensor:
        torch.ops.llama.update_cache(key, self.k_cache, start)
        torch.ops.llama.update_cache(value, self.v_cache, start)
        return torch.ops.llama.custom_sdpa(query, self.k_cache, self.v_cache, start, None, 0, True)


class Layer(nn.Module):
    def __init__(self, weights: Weights, name: str, shape: Llama, context: int) -> None:
        super().__init__()
        self.heads, self.kv_heads, self.head_size = shape.heads, shape.kv_heads, shape.head_size
        self.attention_norm = Norm(weights[f"{name}.attn_norm.weight"], shape)
        self.qkv = linear(weights, *(f"{name}.attn_{part}" for part in "qkv"))
        self.attention = Attention(context, self.kv_heads, self.head_size)
        self.output = linear(weights, f"{name}.attn_output")
        self.feed_forward_norm = Norm(weights[f"{name}.ffn_norm.weight"], shape)
        self.gate_and_up = linear(weights, f"{name}.ffn_gate", f"{name}.ffn_up")
        self.down = linear(weights, f"{name}.ffn_down")

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, start: int) -> Tensor:
        rotated, half = self.heads + self.kv_heads, self.head_size // 2
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.head_size))
        qk, value = qkv[:, :, :rotated], qkv[:, :, rotated:]
        qk = qk * cos + torch.cat([qk[..., half:], qk[..., :half]], -1) * sin
        seen = self.attention(qk[:, :, : self.heads], qk[:, :, self.heads :], value, start)
        x = x + self.output(seen.flatten(2))
        gate, up = self.gate_and_up(self.feed_forward_norm(x)).chunk(2, -1)
        return x + self.down(gate * torch.sigmoid(gate) * up)


class Decoder(nn.Module):
    """Takes tokens and the position of the first, and gives the logits after the last."""

    def __init__(self, weights: Weights, shape: Llama, context: int) -> None:
        super().__init__()
        names = (f"blk.{index}" for index in range(shape.config["num_hidden_layers"]))
        self.embedding = Embedding(weights["token_embd.weight"])
        self.layers = nn.ModuleList(Layer(weights, name, shape, context) for name in names)
        self.norm = Norm(weights["output_norm.weight"], shape)
        self.head = linear(weights, "output" if "output.weight" in weights else "token_embd")
        angles = torch.from_numpy(np.outer(np.arange(context), shape.frequencies()))[None, :, None]
        self.cos = nn.Buffer(torch.cat([angles.cos(), angles.cos()], -1).float())
        self.sin = nn.Buffer(torch.cat([-angles.sin(), angles.sin()], -1).float())

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        start = position[0].item()
        torch._check(start >= 0)
        positions = position + torch.arange(tokens.shape[1])
        cos, sin = self.cos.index_select(1, positions), self.sin.index_select(1, positions)
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, cos, sin, start)
        return self.head(self.norm(x[:, -1]))

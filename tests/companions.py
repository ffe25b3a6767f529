"""Stand-in projectors and LoRA adapters for the tiny models, and pictures to show them."""

import base64
import io
import os
import wave
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import xxhash
from PIL import Image

from keepwarm.engine.models.header import read_header
from tests.standins import CACHE, SHAPES, locked, standin

WIDTH, FFN, PATCH, SIDE = 32, 64, 16, 320
# tiny-swa's rows attend to each other, and are more than its window. tiny-hybrid has M-RoPE.
PROJECTORS = {"tiny-dense": "qwen3vl_merger", "tiny-swa": "gemma3", "tiny-hybrid": "qwen3vl_merger"}
ADAPTED = ("attn_v", "ffn_up", "ffn_down")
RANK, ALPHA = 4, 8


def picture(seed, size=(320, 192), kind="PNG", **options):
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return saved(Image.fromarray(blocks).resize(size), kind, **options)


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tone(hertz, seconds=1):
    samples = 20000 * np.sin(np.arange(8000 * seconds) * 2 * np.pi * hertz / 8000)
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((1, 2, 8000, 0, "NONE", ""))
        out.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()


def encoded(content):
    return base64.b64encode(content).decode()


def data_url(content, kind="image/png"):
    return f"data:{kind};base64,{encoded(content)}"


@cache
def folder():
    recipe = xxhash.xxh32_hexdigest(Path(__file__).read_bytes())
    return CACHE / f"companions-{recipe}-{standin('tiny-dense').parent.parent.name}"


def seeing(name):
    """That stand-in, in a folder with its projector. tiny-dense's also takes audio."""
    model = folder() / name / f"{name}.gguf"
    with locked(model.parent):
        if not model.exists():
            projector(name, model.with_name(f"mmproj-{name}-F32.gguf"))
            model.symlink_to(standin(name))
    return model


def projector(name, path, seed=0):
    rng, kind, out = np.random.default_rng(seed), PROJECTORS[name], gguf.GGUFWriter(None, "clip")
    width, hears = SHAPES[name].width, name == "tiny-dense"
    out.add_type("mmproj")
    out.add_bool("clip.use_gelu", True)
    shapes = add_encoder(out, "vision", kind, width) | {
        "v.patch_embd.weight": (WIDTH, 3, PATCH, PATCH),
        "v.patch_embd.bias": (WIDTH,),
        "v.position_embd.weight": ((SIDE // PATCH) ** 2, WIDTH),
    }
    sizes = {"image_size": SIDE, "patch_size": PATCH, "projector.scale_factor": 2}
    for key, size in sizes.items():
        out.add_uint32(f"clip.vision.{key}", size)
    for key in "image_mean", "image_std":
        out.add_array(f"clip.vision.{key}", [0.5] * 3)
    if kind == "gemma3":
        shapes |= {
            "mm.input_projection.weight": (WIDTH, width),
            "mm.soft_emb_norm.weight": (WIDTH,),
        }
    else:
        shapes |= {"v.patch_embd.weight.1": (WIDTH, 3, PATCH, PATCH)}
        shapes |= linear("mm.0", 4 * WIDTH, 4 * WIDTH) | linear("mm.2", width, 4 * WIDTH)
    if hears:
        out.add_uint32("clip.audio.num_mel_bins", 80)
        shapes |= add_encoder(out, "audio", "qwen2a", width) | linear("mm.a.fc", width, WIDTH)
        shapes |= {"a.position_embd.weight": (1500, WIDTH)}
        for number, channels in (1, 80), (2, WIDTH):
            shapes[f"a.conv1d.{number}.weight"] = WIDTH, channels, 3
            shapes[f"a.conv1d.{number}.bias"] = WIDTH, 1
        del shapes["a.blk.0.attn_k.bias"]
    for tensor, shape in shapes.items():
        values = rng.standard_normal(shape, np.float32) * np.prod(shape[1:] or 100) ** -0.5
        values += len(shape) == 1 and tensor.endswith("weight")
        out.add_tensor(tensor, values.astype(np.float16 if len(shape) == 3 else np.float32))
    return finish(out, path)


def add_encoder(out, medium, kind, width):
    out.add_bool(f"clip.has_{medium}_encoder", True)
    out.add_string(f"clip.{medium}.projector_type", kind)
    out.add_float32(f"clip.{medium}.attention.layer_norm_epsilon", 1e-6)
    sizes = {"embedding_length": WIDTH, "feed_forward_length": FFN, "projection_dim": width}
    for key, size in (sizes | {"block_count": 1, "attention.head_count": 1}).items():
        out.add_uint32(f"clip.{medium}.{key}", size)
    layer = f"{medium[0]}.blk.0"
    attention = {"qkv": 3} if kind == "qwen3vl_merger" else {"q": 1, "k": 1, "v": 1}
    shapes = linear(f"{layer}.ffn_up", FFN, WIDTH) | linear(f"{layer}.ffn_down", WIDTH, FFN)
    for part, count in (attention | {"out": 1}).items():
        shapes |= linear(f"{layer}.attn_{part}", count * WIDTH, WIDTH)
    for norm in f"{layer}.ln1", f"{layer}.ln2", f"{medium[0]}.post_ln":
        shapes |= {f"{norm}.weight": (WIDTH,), f"{norm}.bias": (WIDTH,)}
    return shapes


def linear(name, rows, columns):
    return {f"{name}.weight": (rows, columns), f"{name}.bias": (rows,)}


def low_rank(model, seed):
    """For each adapted tensor, the two factors of its change."""
    rng, factors = np.random.default_rng(seed), {}
    for name, tensor in read_header(model).tensors.items():
        if name.endswith(tuple(f".{part}.weight" for part in ADAPTED)):
            columns, rows = tensor.shape
            a = rng.standard_normal((RANK, columns), np.float32) * columns**-0.5
            factors[name] = a, 0.1 * rng.standard_normal((rows, RANK), np.float32)
    return factors


def adapter(model, factors, path):
    architecture = read_header(model).metadata["general.architecture"]
    out = gguf.GGUFWriter(None, architecture)
    out.add_type("adapter")
    out.add_string("adapter.type", "lora")
    out.add_float32("adapter.lora.alpha", ALPHA)
    for name, (a, b) in factors.items():
        out.add_tensor(f"{name}.lora_a", a)
        out.add_tensor(f"{name}.lora_b", b)
    return finish(out, path)


def merged(model, path, *scaled_factors):
    path.write_bytes(model.read_bytes())
    header = read_header(path)
    for factors, scale in scaled_factors:
        for name, (a, b) in factors.items():
            offset, shape = header.size + header.tensors[name].offset, (len(b), a.shape[1])
            weights = np.memmap(path, np.float16, "r+", offset, shape)
            weights[:] = weights + scale * ALPHA / RANK * b @ a
    return path


def finish(out, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    out.write_header_to_file(temporary := path.with_name(f".{os.getpid()}"))
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return temporary.replace(path)

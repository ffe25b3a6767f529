"""Small real models, fetched with keepwarm's own `pull` and kept between runs."""

from keepwarm.engine.models.pull import pull
from tests.standins import CACHE, locked


def smollm2(quant="Q8_0"):
    return pulled("HuggingFaceTB/SmolLM2-135M-Instruct", quant)


def minilm():
    return pulled("sentence-transformers/all-MiniLM-L6-v2", "F16")


def smolvlm():
    return pulled("HuggingFaceTB/SmolVLM-256M-Instruct", "Q8_0")


def cross_encoder():
    return pulled("cross-encoder/ms-marco-MiniLM-L6-v2", "F16")


def pulled(repository, quant):
    path = CACHE / repository / f"{repository.partition('/')[2]}-{quant}.gguf"
    with locked(path):
        return path if path.exists() else pull(f"{repository}:{quant}", CACHE)

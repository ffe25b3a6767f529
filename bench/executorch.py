"""keepwarm against ExecuTorch's own runner and transformers, on one .pte. Needs transformers.

    python -m bench.executorch MODEL.pte [--checkpoint FOLDER] [--threads N] [--rounds N]

keepwarm is measured through HTTP, and the runner at its callback, turn and turn about.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

from bench.server import KEEPWARM, Server, prose, running, say
from keepwarm.engine.runtimes.executorch import native

QUESTIONS = [
    "Write a long story about a lighthouse keeper.",
    "Explain how a bicycle's gears work, step by step.",
    "Écris un poème sur la mer, puis traduis-le en anglais.",
]
TOKENS = 128


def runner_rate(runner: Any, prompt: str) -> float:
    from executorch.extension.llm.runner import GenerationConfig

    times: list[float] = []
    config = GenerationConfig(echo=False, max_new_tokens=TOKENS, temperature=0)
    runner.reset()
    with native.silence(1), native.silence(2):  # it prints the reply, and a report
        runner.generate(prompt, config, lambda _: times.append(time.perf_counter()))
    return (len(times) - 1) / (times[-1] - times[0])


def race(server: Server, model: Path, tokenizer: Any, rounds: int) -> None:
    from executorch.extension.llm.runner import TextLLMRunner

    runner = TextLLMRunner(str(model), str(model.with_name("tokenizer.json")))
    messages = [say("user", QUESTIONS[0])]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    pairs = [
        (server.chat(messages, TOKENS).rate, runner_rate(runner, prompt)) for _ in range(1 + rounds)
    ][1:]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(a / b for a, b in pairs)
    print(f"decode: keepwarm {ours:.1f} tokens/s, ExecuTorch's runner {theirs:.1f}")
    print(f"ratio: median {statistics.median(ratios):.2f}, {ratios[0]:.2f} to {ratios[-1]:.2f}")


def compare(server: Server, checkpoint: Path, tokenizer: Any) -> None:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype="float32")
    for question in QUESTIONS:
        messages = [say("user", question)]
        ids = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        length = ids["input_ids"].shape[1]
        said = model.generate(**ids, max_new_tokens=TOKENS, do_sample=False)[0, length:]
        reply = server.chat(messages, TOKENS)
        theirs = length, len(said), tokenizer.decode(said, skip_special_tokens=True)
        same = (reply.prompt, reply.generated, reply.text) == theirs
        print(f"greedy: {reply.generated} tokens, {'the same as' if same else 'NOT'} transformers'")


def resume(server: Server) -> None:
    history = [say("user", f"{prose(1000, 1)} What is that about?")]
    cold = server.chat(history)
    history += [say("assistant", cold.text), say("user", "Go on.")]
    server.kill()
    server.start()
    server.chat([say("user", "Hello.")], 1)  # waits for the model
    warm, unbroken = server.chat(history), server.chat(history, cache_prompt=False)
    print(
        f"after SIGKILL: {warm.cached} of {warm.prompt} tokens cached, first token in "
        f"{warm.first:.2f} s against {unbroken.first:.2f} s, "
        f"{'the same' if warm.text == unbroken.text else 'ANOTHER'} reply"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--checkpoint", type=Path, help="compare greedy replies with this one's")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    from transformers import AutoTokenizer

    native.start(arguments.threads)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model.parent)
    with running(f"{KEEPWARM} --threads {arguments.threads}", arguments.model) as server:
        if arguments.checkpoint:
            compare(server, arguments.checkpoint, tokenizer)
        resume(server)
        race(server, arguments.model, tokenizer, arguments.rounds)


if __name__ == "__main__":
    main()

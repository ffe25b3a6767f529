"""The task: a small project, what the user asks about it, and what the model says and calls."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bench.server import prose
from keepwarm import Message, Request, ToolCall

NOTES = [f"notes/part{number:02}.txt" for number in range(1, 13)]
WRONG, RIGHT = "return price - tax", "return price + tax"
SOURCE = "def total(price, tax):\n    {}\n"
SIDE_JOBS = ("title", "commit message", "summar")  # as the start of a system prompt names them

FIX = "Read the notes, then mend the total in shop.py."
SECOND = "Which of those notes was the longest?"
PLAN = "Plan how we would add a discount."
BUILD = "Go ahead with that plan, and have a subagent look around first."
DELEGATED = "Look at shop.py, and report what it defines."
NEXT_DAY = "Good morning. Is the total still right?"
NEW_TASK = "Something else: what does the first note begin with?"

Calls = dict[str, dict[str, Any]]  # the arguments, by each agent's name for the tool


class Step(NamedTuple):
    """It is left out for an agent that has none of its tools."""

    text: str
    calls: Calls | None = None


def shell(command: str) -> Calls:
    plain = {"command": command}
    return {"Bash": plain, "bash": plain, "exec_command": {"cmd": command}}


def read(path: str) -> Calls:
    as_shell = {"cmd": f"cat {path}"}
    return {"Read": {"file_path": path}, "read": {"filePath": path}, "exec_command": as_shell}


EDIT: Calls = {
    "Edit": {"file_path": "shop.py", "old_string": WRONG, "new_string": RIGHT},
    "edit": {"filePath": "shop.py", "oldString": WRONG, "newString": RIGHT},
    "exec_command": {"cmd": f"printf '{SOURCE.format(RIGHT)}' > shop.py"},
}
BRIEF = {"description": "Look around", "prompt": DELEGATED}
DELEGATE: Calls = {
    "Agent": {**BRIEF, "subagent_type": "general-purpose", "run_in_background": False},
    "task": {**BRIEF, "subagent_type": "general"},
    "multi_agent_v1__spawn_agent": {"message": DELEGATED},
}
LAST_ID = "LAST_ID"  # stands for the id in the last tool's result
WAIT: Calls = {"multi_agent_v1__wait_agent": {"targets": [LAST_ID], "timeout_ms": 3_600_000}}
CHECK = shell("python3 -B -c 'import shop; print(\"total\", shop.total(40, 2))'")

SCRIPT = {
    FIX: [
        *(Step(f"I will read {path}.", read(path)) for path in NOTES),
        Step("Now the source.", read("shop.py")),
        Step("The tax is subtracted.", EDIT),
        Step("I will try it.", CHECK),
        Step(f"It is mended:\n\nshop.py\n```\n{SOURCE.format(RIGHT)}```"),  # aider edits so
    ],
    SECOND: [Step("They are all about as long.")],
    PLAN: [
        Step("I will look at the source again.", read("shop.py")),
        Step("The plan is to give total a third argument."),
    ],
    BUILD: [
        Step("I need another tool.", {"ToolSearch": {"query": "select:NotebookEdit"}}),
        Step("A subagent will look.", DELEGATE),
        Step("I will wait for it.", WAIT),
        Step("I will try it once more.", CHECK),
        Step("Nothing stands in the way of a discount."),
    ],
    DELEGATED: [Step("I will open it.", read("shop.py")), Step("It defines one function.")],
    NEXT_DAY: [Step("I will check.", CHECK), Step("It is still right.")],
    NEW_TASK: [Step("I will open that note.", read(NOTES[0])), Step("It begins with its name.")],
}


def write_project(folder: Path) -> None:
    (folder / "notes").mkdir(parents=True)
    (folder / "shop.py").write_text(SOURCE.format(WRONG))
    for number, path in enumerate(NOTES):
        lines = [prose(12, 100 * number + line) for line in range(40)]
        (folder / path).write_text("\n".join([heading(path), *lines, ""]))


def heading(path: str) -> str:
    return f"This is {path}."


def reply_to(request: Request) -> Message:
    tools = {tool.name for tool in request.tools}
    is_side_job = any(word in request.messages[0].content[:200].lower() for word in SIDE_JOBS)
    for step in steps_left(request) if tools or not is_side_job else ():
        if step.calls is None:
            return Message("assistant", step.text)
        for name in sorted(tools & step.calls.keys()):
            ids = re.findall(r"[\da-f-]{36}", request.messages[-1].content) or [""]
            arguments = json.dumps(step.calls[name]).replace(LAST_ID, ids[-1])
            return Message("assistant", step.text, tool_calls=[ToolCall("call", name, arguments)])
    return Message("assistant", "Mend the total")


def steps_left(request: Request) -> Iterator[Step]:
    """Those after the last question or step that the chat holds."""
    for message in reversed(request.messages):
        for question, steps in reversed(SCRIPT.items()):
            texts = [step.text for step in steps]
            if message.role == "assistant" and message.content.strip() in texts:
                return iter(steps[texts.index(message.content.strip()) + 1 :])
            if message.role == "user" and question in message.content:
                return iter(steps)
    return iter(())

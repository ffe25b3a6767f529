"""The context to serve an agent with."""

from dataclasses import replace

from keepwarm.engine.supervisor.plan import Plan, make_plan
from keepwarm.engine.supervisor.tuned import recall
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings
from keepwarm.server.cli.commands.launch.agents import AGENTS
from keepwarm.server.cli.common import CommandError

STEP = 4096


def context_for(agent: str, info: ModelInfo, settings: Settings) -> int:
    """The user's own, or as much as fits of twice what the agent needs, or the usual if more."""
    least, tuned = AGENTS[agent].least_context, recall(settings.state, info)
    need = f"{agent} needs a context of {least} tokens"

    def plan(context: int | None) -> Plan:
        defaults = replace(settings.defaults, context=context)
        return make_plan(info, replace(settings, defaults=defaults), tuned)

    if own := settings.for_model(info.id).context:
        if own < least:
            raise CommandError(f"{need}, and it is set to {own}. Give --context {least} or more.")
        return own
    most = min(2 * least, info.trained_context or least)
    if most < least:
        raise CommandError(f"{need}, and {info.id} was made for {most}. Choose another --model.")
    floor = max(least, plan(None).load.context)
    if refusal := plan(floor).refusal:
        raise CommandError(f"{need}, which does not fit. {refusal}")
    return next((context for context in range(most, floor, -STEP) if fits(plan(context))), floor)


def fits(plan: Plan) -> bool:
    """More context is not worth layers that it pushes off a GPU."""
    return not plan.refusal and not 0 < plan.gpu_budget <= plan.gpu_memory

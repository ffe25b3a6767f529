"""Every router of the API. To add a route, put it in one of these, or list its new router here.

It then needs the key, until server/http/open_routes.py lists it.
"""

from keepwarm.server.api import anthropic, rerank
from keepwarm.server.api.admin import sessions, status
from keepwarm.server.api.llama import adapters, completion, utilities
from keepwarm.server.api.ollama import embedding, generating, pulling
from keepwarm.server.api.ollama import models as ollama_models
from keepwarm.server.api.openai import chat, completions, embeddings, models, responses

ROUTERS = (
    chat.router,
    completions.router,
    responses.router,
    anthropic.router,
    embeddings.router,
    rerank.router,
    models.router,
    adapters.router,
    completion.router,
    utilities.router,
    generating.router,
    embedding.router,
    ollama_models.router,
    pulling.router,
    sessions.router,
    status.router,
)

"""The routes that a caller on loopback may use without the key. Every other route needs it.

List a route here only if it can neither reveal nor destroy a conversation of somebody else's.
"""

HEALTH_CHECKS = ("/health", "/v1/health", "/health/ready")

_PATHS = {
    "GET": (
        *HEALTH_CHECKS,
        *("/", "/page/{name}"),
        "/metrics",  # leaves out the disk's figures
        *("/v1/models", "/models", "/v1/models/{name}"),  # these leave the labels out
        *("/api/version", "/api/tags", "/api/ps"),
        *("/props", "/slots", "/lora-adapters"),
        "/v1/responses/{response_id}",  # the id is a secret, which only its client has been told
    ),
    "POST": (
        *("/v1/chat/completions", "/chat/completions", "/v1/completions"),
        *("/v1/chat/completions/input_tokens", "/chat/completions/input_tokens"),
        *("/v1/responses", "/responses", "/v1/responses/input_tokens"),
        *("/v1/messages", "/v1/messages/count_tokens"),
        *("/v1/embeddings", "/embedding", "/embeddings"),
        *("/v1/rerank", "/v2/rerank", "/v1/reranking", "/rerank", "/reranking"),
        *("/v1/models/{name}/load", "/v1/models/{name}/unload"),
        *("/api/chat", "/api/generate", "/api/embed", "/api/embeddings", "/api/show", "/api/pull"),
        *("/api/copy", "/api/create", "/api/blobs/{digest}", "/api/push", "/api/me"),
        *("/completion", "/completions", "/infill"),
        *("/tokenize", "/detokenize", "/apply-template", "/lora-adapters"),
        *("/page/markdown", "/page/download", "/page/files"),
    ),
    "DELETE": (
        *("/v1/models/{name}", "/api/delete"),  # only of what keepwarm downloaded
        "/v1/responses/{response_id}",
    ),
}


def is_open(method: str, path: str) -> bool:
    """`path` is the route's template."""
    return path in _PATHS.get("GET" if method == "HEAD" else method, ())

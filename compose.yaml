# `docker compose up` serves the API on localhost:8080 and Open WebUI on localhost:3000.
# Before you publish either on another address, set KEEPWARM_API_KEY, which overrides --no-key.
# See docs/getting-started/docker.md.
name: keepwarm

services:
  keepwarm:
    build: .
    command: [serve, --starter, --no-key]
    environment:
      KEEPWARM_API_KEY: ${KEEPWARM_API_KEY:-}
      # The name by which Open WebUI calls it.
      KEEPWARM_ALLOW_HOST: keepwarm
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - models:/models
      - state:/state
    # To save the replies that are under way. Docker would kill it after ten seconds.
    stop_grace_period: 1m
    restart: unless-stopped

  open-webui:
    image: ghcr.io/open-webui/open-webui:main
    depends_on: [keepwarm]
    environment:
      OPENAI_API_BASE_URL: http://keepwarm:8080/v1
      OPENAI_API_KEY: ${KEEPWARM_API_KEY:-}
      ENABLE_OLLAMA_API: "false"
      # These keep prompts cached. See docs/getting-started/clients.md.
      RAG_SYSTEM_CONTEXT: "true"
      ENABLE_FOLLOW_UP_GENERATION: "false"
      ENABLE_TAGS_GENERATION: "false"
      ENABLE_AUTOCOMPLETE_GENERATION: "false"
    ports:
      - 127.0.0.1:3000:8080
    volumes:
      - open-webui:/app/backend/data
    restart: unless-stopped

volumes:
  models:
  state:
  open-webui:

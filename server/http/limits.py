"""The most that one request may hold. docs/reference/api.md lists these."""

BODY_BYTES = 16 * 2**20
WITH_FILES = 192 * 2**20  # the body with its files; also those, times `n`
NESTING = 100
JSON_VALUES = 500_000
MESSAGES = 10_000  # also the parts of one message
TOOLS = 1_024
SCHEMA_CHARACTERS = 256 * 2**10  # of one JSON schema or grammar
CHOICES = 32  # `n`, times the number of prompts
STOP_STRINGS = 64
NAME_CHARACTERS = 1_024  # of a name, a label or a stop string
LOGIT_BIASES = 4_096
TOP_LOGPROBS = 20
EMBEDDING_INPUTS = 2_048

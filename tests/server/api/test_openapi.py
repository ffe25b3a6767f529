"""Requests generated from the server's own OpenAPI description never make it fail."""

import hypothesis

EXAMPLES = 10  # of each operation
# Each route that generates stops at two tokens. Any other ignores these fields.
LIMITS = dict.fromkeys(["max_completion_tokens", "max_tokens", "max_output_tokens", "n_predict"], 2)
LIMITS["options"] = {"num_predict": 2}


def test_no_request_is_a_server_error(server, subtests):
    import schemathesis  # slow to import

    description = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    for found in description.get_all_operations():
        if found.ok().path != "/api/pull":  # it would call the hub
            with subtests.test(found.ok().label):
                fuzz(found.ok().as_strategy())


def fuzz(cases):
    from schemathesis.checks import not_a_server_error  # slow to import

    @hypothesis.given(case=cases)
    @hypothesis.settings(max_examples=EXAMPLES, suppress_health_check=list(hypothesis.HealthCheck))
    def call(case):
        if isinstance(case.body, dict):
            # With a made-up model, no request would get past the 404 to the engine.
            case.body["model"] = "all-MiniLM-L6-v2-F16" if "embed" in case.path else "tiny-hybrid"
            case.body |= LIMITS
        case.call_and_validate(checks=[not_a_server_error])

    call()

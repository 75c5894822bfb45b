"""The frameworks must not send traces or download price lists while they are tested."""

import os

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    HF_HUB_OFFLINE="1",
    MSWEA_SILENT_STARTUP="1",
    # mini-swe-agent would repeat a request that the recording refuses for over four minutes.
    MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT="1",
)

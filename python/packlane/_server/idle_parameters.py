"""Parameters that clients send and that ask for nothing, on a route that does not declare them.

A front end's user often cannot remove them.
The names are those of the APIs of OpenAI and Anthropic, and of the servers of llama.cpp, vLLM and Ollama.
"""

from typing import Any

IGNORED = frozenset(
    {
        # They say how to file, bill, route or keep a request.
        *("user", "metadata", "safety_identifier", "service_tier", "store", "request_id", "priority"),
        *(
            "prompt_cache_key",
            "prompt_cache_retention",
            "prompt_cache_options",
            "cache_control",
            "keep_alive",
        ),
        *("chat_id", "session_id", "id_slot", "slot_id", "n_cache_reuse", "n_keep", "provider", "usage"),
        *("include", "client_metadata", "context_management", "inference_geo", "speed", "max_tool_calls"),
        # They change the speed or add figures, and leave the text as it is.
        *("prediction", "timings_per_token", "return_progress", "backend_sampling", "num_thread", "num_gpu"),
        *("num_ctx", "num_batch", "num_keep", "use_mmap", "use_mlock"),
        *("parallel_tool_calls", "reasoning_format", "include_reasoning"),
        # They tune a sampler that is off unless another parameter switches it on.
        *("mirostat_tau", "mirostat_eta", "dynatemp_exponent", "xtc_threshold", "min_keep", "adaptive_decay"),
        *("dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"),
        *("samplers", "sampler_order", "penalize_nl", "penalize_newline"),
    }
)

NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("n", "n_cmpl", "best_of", "typical_p", "typ_p", "tfs_z", "length_penalty"), (1,)),
    **dict.fromkeys(("mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range", "top_a"), (0,)),
    **dict.fromkeys(("n_probs", "min_tokens"), (0,)),
    **dict.fromkeys(("top_n_sigma", "adaptive_target"), (-1, 0)),
    **dict.fromkeys(
        ("echo", "background", "ignore_eos", "use_beam_search", "include_stop_str_in_output"), (False,)
    ),
    **dict.fromkeys(("tools", "functions", "stop_token_ids", "lora", "transforms"), ([],)),
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    **dict.fromkeys(("suffix", "grammar"), ("",)),
    **dict.fromkeys(("options", "extra_body"), ({},)),
    "skip_special_tokens": (True,),
    "truncation": ("disabled",),
    "mcp_servers": ([],),
    "modalities": (["text"],),
    "verbosity": ("medium",),
}
"""Parameters that are not supported, with the values at which they ask for nothing."""

"""Prints OpenVINO GenAI's tokens per second on a GGUF file, as rows like llama-bench's.

It runs in a Python that has the package openvino-genai, and needs nothing of Packlane.
"""

import json
import sys

import numpy as np
import openvino
import openvino_genai


def main(model: str, threads: str, prompt_tokens: str, generated_tokens: str) -> None:
    pipeline = openvino_genai.LLMPipeline(model, "CPU", INFERENCE_NUM_THREADS=int(threads))
    random = np.random.default_rng(0)

    def milliseconds(prompt: int, reply: int) -> tuple[float, float]:
        """To the first token, and for each later one. New ids keep its prefix cache out of it."""
        tokens = openvino.Tensor(random.integers(1000, 30000, (1, prompt)))
        metrics = pipeline.generate(tokens, max_new_tokens=reply, ignore_eos=True).perf_metrics
        return metrics.get_ttft().mean, metrics.get_tpot().mean

    prompt, reply = int(prompt_tokens), int(generated_tokens)
    milliseconds(32, 2)
    rows = []
    if prompt:
        rows.append({"n_prompt": prompt, "avg_ts": 1000 * prompt / milliseconds(prompt, 1)[0]})
    if reply:
        rows.append({"n_prompt": 0, "n_gen": reply, "avg_ts": 1000 / milliseconds(1, reply + 1)[1]})
    print(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])

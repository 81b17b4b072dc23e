"""The examples in each command's help."""

EXAMPLES = {
    "run": [
        "run HuggingFaceTB/SmolLM2-135M-Instruct",
        'run -m model.gguf -p "Why is the sky blue?" -n 200',
    ],
    "serve": ["serve -m model.gguf --port 8080 -np 4"],
    "embed": [
        'embed -m minilm.gguf -p "one text" -p "another"',
        "embed -m minilm.gguf -f text.txt -o out.npy",
    ],
    "rerank": ['rerank -m reranker.gguf -q "Why is the sky blue?" -f passages.txt --top-n 3'],
    "pull": ["pull HuggingFaceTB/SmolLM2-135M-Instruct"],
    "compile": [
        "compile -m model.gguf -o bundle",
        "compile -m model.gguf -o bundle --emit mlir -c 8192",
        "compile -m model.onnx --shape input_ids=1x128 --type Q8_0 -o network",
    ],
    "convert": ["convert -hf HuggingFaceTB/SmolLM2-135M-Instruct --type Q8_0 -o smollm2.gguf"],
    "quantize": ["quantize -m model-f16.gguf --type Q4_K_M -o model-Q4_K_M.gguf"],
    "inspect": ["inspect -m model.gguf", "inspect -m model.gguf --graph layer.svg"],
    "plan": ["plan -m model.gguf -c 8192 --budget 2GB"],
    "verify": ["verify -m model.gguf"],
    "targets": ["targets --json"],
    "architectures": ["architectures"],
    "logits": ["logits -m model.gguf --tokens 1,2,3 -o logits.npy"],
    "tokenize": ['tokenize -m model.gguf -p "Hello"'],
    "bench": ["bench -m model.gguf -p 512 -n 128 -t 2"],
    "perplexity": ["perplexity -m model.gguf -f text.txt -c 256"],
    "cache": ["cache ls", "cache rm model.gguf"],
}

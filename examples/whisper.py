"""Transcribes English speech with Whisper, traced from Python and stored with 4-bit weights.

    espeak-ng -s 140 -w speech.wav "The weather is nice today."
    python examples/whisper.py speech.wav

The program has two functions. `encode` hears up to 30 seconds, and leaves the keys and values that the
decoder attends to in states. `decode` takes one token, appends to its own cache, and gives the next.
The model is that of Radford and others, "Robust Speech Recognition via Large-Scale Weak Supervision".
"""

import argparse
import json
import sys
import tempfile
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

import packlane
from packlane import ops
from packlane.ops import Tensor

RATE, WINDOW, HOP, FRAMES = 16_000, 400, 160, 3000
EPSILON = 1e-5
PROMPT = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"


class Whisper:
    def __init__(self, repository: str) -> None:
        self.config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
        stored = load_file(hf_hub_download(repository, "model.safetensors"))
        # A weight's name is its key in the archive. `compile_program` quantizes the large ones.
        self.weights = {
            name.removeprefix("model."): Tensor(array).named(name) for name, array in stored.items()
        }
        self.width = self.config["d_model"]
        self.heads = self.config["decoder_attention_heads"]
        self.context = self.config["max_target_positions"]

    def linear(self, x: Tensor, name: str) -> Tensor:
        return ops.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, x: Tensor, name: str) -> Tensor:
        return ops.layer_norm(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], EPSILON)

    def convolution(self, x: Tensor, name: str, stride: int) -> Tensor:
        y = ops.conv1d(x, self.weights[f"{name}.weight"], stride, padding=1)
        return ops.gelu(y + self.weights[f"{name}.bias"][:, None])

    def keys_and_values(self, x: Tensor, name: str) -> list[Tensor]:
        return [self.linear(x, f"{name}.{part}_proj") for part in "kv"]

    def attention(self, x: Tensor, name: str, memory: list[Tensor], mask: Tensor | None = None) -> Tensor:
        """x and the keys and values in `memory` are [rows, width]."""
        size = self.width // self.heads
        queries, keys, values = (
            ops.transpose(ops.reshape(rows, [1, -1, self.heads, size]), [0, 2, 1, 3])
            for rows in (self.linear(x, f"{name}.q_proj"), *memory)
        )
        mixed = ops.dot_product_attention(queries, keys, values, size**-0.5, mask)
        return self.linear(ops.reshape(ops.transpose(mixed, [0, 2, 1, 3]), x.shape), f"{name}.out_proj")

    def feed_forward(self, x: Tensor, layer: str) -> Tensor:
        inner = ops.gelu(self.linear(self.norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
        return x + self.linear(inner, f"{layer}.fc2")

    def layers(self, part: str) -> list[str]:
        return [f"{part}.layers.{index}" for index in range(self.config[f"{part}_layers"])]

    def states(self, trace: ops.Trace, name: str, rows: int) -> list[Tensor]:
        """Functions that name the same state share it."""
        return [trace.state(f"{name}.{part}", [rows, self.width]) for part in ("keys", "values")]

    def trace_encoder(self) -> ops.Tape:
        with ops.Trace("encode") as trace:
            x = trace.input("spectrogram", [self.config["num_mel_bins"], FRAMES])[None]
            x = self.convolution(self.convolution(x, "encoder.conv1", 1), "encoder.conv2", 2)
            x = x[0].T + self.weights["encoder.embed_positions.weight"]
            for layer in self.layers("encoder"):
                normed, name = self.norm(x, f"{layer}.self_attn_layer_norm"), f"{layer}.self_attn"
                x = self.feed_forward(
                    x + self.attention(normed, name, self.keys_and_values(normed, name)), layer
                )
            x = self.norm(x, "encoder.layer_norm")
            for name in (f"{layer}.encoder_attn" for layer in self.layers("decoder")):
                for state, rows in zip(
                    self.states(trace, name, x.shape[0]), self.keys_and_values(x, name), strict=True
                ):
                    trace.update(state, rows)
            return trace.finish()

    def trace_decoder(self) -> ops.Tape:
        with ops.Trace("decode") as trace:
            token, position = trace.input("token", [], "i32"), trace.input("position", [], "i32")
            embedding = self.weights["decoder.embed_tokens.weight"]
            x = ops.gather(embedding, token[None])
            x = x + ops.dynamic_slice(self.weights["decoder.embed_positions.weight"], 0, position, 1)
            mask = ops.select(ops.iota(self.context) <= position, 0.0, -np.inf)
            for layer in self.layers("decoder"):
                normed, name = self.norm(x, f"{layer}.self_attn_layer_norm"), f"{layer}.self_attn"
                cache = []
                for state, row in zip(
                    self.states(trace, name, self.context), self.keys_and_values(normed, name), strict=True
                ):
                    cache.append(ops.dynamic_update(state, 0, position, row))
                    trace.update(state, cache[-1])
                x = x + self.attention(normed, name, cache, mask)
                normed, name = self.norm(x, f"{layer}.encoder_attn_layer_norm"), f"{layer}.encoder_attn"
                x = self.feed_forward(
                    x + self.attention(normed, name, self.states(trace, name, FRAMES // 2)), layer
                )
            logits = ops.linear(self.norm(x, "decoder.layer_norm"), embedding)[0]
            # The tokens after the end of text are marks, such as time stamps.
            return trace.finish(ops.argmax(logits[: self.config["eos_token_id"] + 1]))


def read_speech(path: Path) -> NDArray[np.float64]:
    """A WAV file of 16-bit samples, as one channel at Whisper's rate."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise wave.Error("its samples do not have 16 bits")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        count = len(frames) * RATE // file.getframerate()
    if not 0 < count <= FRAMES * HOP:
        raise wave.Error(f"it must last up to {FRAMES * HOP // RATE} seconds")
    # Cutting the spectrum changes the rate without aliasing.
    return np.fft.irfft(np.fft.rfft(frames.mean(axis=1) / 2**15), count) * count / len(frames)


def mel_filters(count: int) -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    frequencies = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = [np.interp(frequencies, edges[i : i + 3], [0, 1, 0]) for i in range(count)]
    return np.asarray(np.array(triangles) * (2 / (edges[2:] - edges[:-2]))[:, None])


def spectrogram(speech: NDArray[np.float64], bands: int) -> NDArray[Any]:
    padded = np.pad(np.pad(speech, (0, FRAMES * HOP - len(speech))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters(bands) @ power.T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4)


def transcribe(
    program: packlane.Program, model: Whisper, tokenizer: CompiledTokenizer, speech: NDArray[np.float64]
) -> str:
    program.functions["encode"](spectrogram(speech, model.config["num_mel_bins"]))
    tokens = list(tokenizer.encode(PROMPT, add_special_tokens=False).ids)
    given = len(tokens)
    for position in range(model.context):
        (following,) = program.functions["decode"](token=tokens[position], position=position)
        if position + 1 < given:
            continue
        if following == model.config["eos_token_id"]:
            break
        tokens.append(int(following))
    return str(tokenizer.decode(tokens[given:])).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description="Transcribes up to 30 seconds of English speech.")
    parser.add_argument("speech", type=Path, help="a WAV file")
    parser.add_argument("--model", default="openai/whisper-tiny", help="default: %(default)s")
    parser.add_argument("--type", default="Q4_0", help="of the weights; default: %(default)s")
    parser.add_argument("--bundle", type=Path, help="a folder in which to keep the compiled program")
    options = parser.parse_args()
    try:
        speech = read_speech(options.speech)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"error: {options.speech}: {error or 'it is truncated'}")
    model = Whisper(options.model)
    tokenizer = Tokenizer.from_file(hf_hub_download(options.model, "tokenizer.json")).compile()
    with tempfile.TemporaryDirectory() as scratch:
        functions = [model.trace_encoder(), model.trace_decoder()]
        bundle = packlane.compile_program(
            functions, options.bundle or Path(scratch) / "whisper", weight_type=options.type
        )
        print(transcribe(packlane.load_program(bundle), model, tokenizer, speech))


if __name__ == "__main__":
    try:
        main()
    except packlane.PacklaneError as error:
        sys.exit(f"error: {error}")

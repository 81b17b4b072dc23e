"""Networks that are no GGUF files, on their real weights."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_support import output_of, rms
from hub_support import hub_file
from numpy_networks import convolution, windows
from safetensors.numpy import load_file
from target_support import manifest_of

import packlane
from packlane import ops
from tools.bench import onnx_model


def test_minilm_as_q8_0_is_near_onnxruntime_in_a_third_of_the_bytes(tmp_path):
    model, bundle = hub_file(onnx_model.REPOSITORY, "onnx/model.onnx"), tmp_path / "bundle"
    output_of("compile", "-m", model, "--shape", "input_ids=1x128", "--type", "Q8_0", "-o", bundle)
    inputs = onnx_model.inputs_of(128)
    inputs["attention_mask"][:, 100:] = 0
    (expected,) = onnx_model.in_onnxruntime(model, 2)(**inputs)
    assert rms(packlane.load_program(bundle)(**inputs)[0] - expected) < 0.05 * rms(expected)
    assert (bundle / "model.irpa").stat().st_size < 0.3 * Path(model).stat().st_size


def test_whisper_with_4_bit_weights_transcribes_a_sentence(tmp_path):
    if not shutil.which("espeak-ng"):
        pytest.skip("this needs espeak-ng")
    hub_file("openai/whisper-tiny", "model.safetensors")
    sentence = "Hello, how are you today?"
    subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "140", "-w", tmp_path / "speech.wav", sentence], check=True
    )
    example = Path(__file__).parents[2] / "examples" / "whisper.py"
    command = [sys.executable, example, tmp_path / "speech.wav", "--bundle", tmp_path / "bundle"]
    assert re.findall(r"\w+", subprocess.check_output(command, text=True).lower()) == re.findall(
        r"\w+", sentence.lower()
    )
    assert manifest_of(tmp_path / "bundle")["tensors"]["model.encoder.conv2.weight"]["encoding"] == "Q4_0"


def resnet18(x, weights, convolve, pool, relu):
    """The same code for NumPy and for tensors, up to the last block."""

    def layer(x, conv, norm, stride=1):
        weight = weights[f"{conv}.weight"]
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        shift = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        return (
            convolve(x, weight, (stride,) * 2, (weight.shape[2] // 2,) * 2) * scale[:, None, None]
            + shift[:, None, None]
        )

    x = pool(relu(layer(x, "conv1", "bn1", 2)))
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        inner = relu(layer(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks))
        skipped = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = relu(layer(inner, f"{block}.conv2", f"{block}.bn2") + skipped)
    return x


def test_resnet18_runs_with_packed_convolutions(tmp_path):
    weights = load_file(hub_file("timm/resnet18.a1_in1k", "model.safetensors"))
    rows, columns = np.mgrid[:224, :224]
    image = np.sin([[rows / 9, columns / 5, np.hypot(rows - 90, columns - 120) / 4]]).astype("f")
    features = resnet18(
        image,
        weights,
        convolution,
        lambda x: windows(x, (3, 3), (2, 2), (1, 1)).max((4, 5)),
        lambda x: x.clip(0),
    )
    expected = features.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]
    with ops.Trace() as trace:
        features = resnet18(
            trace.input("image", image.shape),
            weights,
            ops.conv2d,
            lambda x: ops.max_pool2d(x, 3, 2, 1),
            ops.relu,
        )
        tape = trace.finish(
            ops.linear(ops.reduce_mean(features, [2, 3]), weights["fc.weight"], weights["fc.bias"])
        )
    bundle = packlane.compile_program(tape, tmp_path / "bundle", weight_type="Q8_0", strict=True)
    assert [tensor["encoding"] for tensor in manifest_of(bundle)["tensors"].values()] == ["Q8_0"] * 21
    assert "stablehlo.convolution" not in (bundle / "model.mlir").read_text()
    (logits,) = packlane.load_program(bundle)(image=image)
    assert logits.argmax() == expected.argmax() and rms(logits - expected) < 0.1 * expected.std()

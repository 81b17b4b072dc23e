"""The commands and examples in the README, the docs and the help, run as written on tiny models."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer.main
from cli_support import output_of, slow
from convert_support import write_checkpoint
from gguf_support import write_gguf
from release_support import RELEASES, release_name, unpack

import packlane
from packlane import _hub
from packlane._bundle.checksums import NOTE_SUFFIX
from packlane._cli.commands import make_app
from packlane._cli.examples import EXAMPLES
from tools.generated_models import GeneratedModel, write_model
from tools.oracle.embedding_fixtures import write_bert
from tools.oracle.pooled_cases import POOLED_CASES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SLOW_PAGES = ("board.md", "gpu.md", "stablehlo.md", "targets.md", "xla.md")
QUICK_PAGES = [page for page in PAGES if page.name not in SLOW_PAGES]
# These need the hub or a second machine. test_hub.py and test_xla.py stand in for those.
ONLY_PARSED = re.compile("convert -hf|^PACKLANE_PROCESS|--device vulkan")


def write_inputs_of_quantize(folder):
    shape = GeneratedModel(layers=1, vocabulary=272, context=256, weight_type="F16")
    write_model(shape, folder / "model-f16.gguf")
    name, keys = "blk.0.attn_q.weight", {"general.architecture": "llama"}
    ones = np.ones((1, shape.width), "f")
    write_gguf(folder / "imatrix.gguf", keys, {f"{name}.in_sum2": ones, f"{name}.counts": ones[:, :1]})
    keys |= {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 1.0}
    write_gguf(folder / "adapter.gguf", keys, {f"{name}.lora_a": ones, f"{name}.lora_b": ones.T})


def write_onnx(path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]>'
        "lookup (int64[batch, tokens] input_ids) => (float[batch, tokens, 64] y)"
        "{ y = Gather(table, input_ids) }"
    )
    table = np.random.default_rng(0).normal(size=(64, 64)).astype("f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    shape = GeneratedModel(layers=1, vocabulary=272, context=256, tokenizer=True, weight_type="Q8_0")
    write_model(shape, folder / "model.gguf")
    write_bert(folder / "minilm.gguf", packed=True)
    write_model(POOLED_CASES["qwen3-reranker"], folder / "reranker.gguf")
    (folder / "passages.txt").write_text("one\ntwo\n")
    write_checkpoint(folder / "my-finetune")
    write_inputs_of_quantize(folder)
    write_onnx(folder / "model.onnx")
    (folder / "text.txt").write_text("some words on a line\n" * 40)
    _hub._record(
        _hub._cache_entry("HuggingFaceTB/SmolLM2-135M-Instruct", "default", NOTE_SUFFIX),
        folder / "model.gguf",
    )
    return folder


class Reader:
    """Follows a page. A server stays up until the next one, on a free port in place of the page's."""

    def __init__(self, servers):
        self.servers = servers
        self.port = "8080"

    def follow(self, page):
        for language, code in blocks_of(page):
            if language == "python":
                self.python(code)
            else:
                for line in code.replace("\\\n", " ").splitlines():
                    self.shell(line)

    def shell(self, line):
        words = shlex.split(line, comments=True)
        if "packlane" not in words[:2]:
            return
        arguments = words[words.index("packlane") + 1 :]
        if ONLY_PARSED.search(line):
            typer.main.get_command(make_app()).commands[arguments[0]].make_context("packlane", arguments[1:])
        elif arguments[0] == "serve":
            self.serve(arguments)
        else:
            output_of(*arguments, stdin="Hello")

    def serve(self, arguments):
        self.servers.close()
        command = [sys.executable, "-m", "packlane", *arguments, "--port", "0"]
        server = self.servers.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.servers.callback(server.terminate)
        self.port = next(filter(None, (re.search(r":(\d+)/v1", line) for line in server.stderr)))[1]

    def python(self, code):
        # Blocks that only define a function are run by the tests of what they describe.
        if not code.startswith("def "):
            exec(code.replace("8080", self.port), {"packlane": packlane})


@pytest.fixture
def reader(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ExitStack() as servers:
        yield Reader(servers)


def blocks_of(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [*filter(blocks_of, QUICK_PAGES), *slow(*sorted({*PAGES} - {*QUICK_PAGES}))],
    ids=lambda page: page.name,
)
def test_a_page_can_be_followed(page, reader):
    reader.follow(page)


@pytest.mark.parametrize("release", RELEASES, ids=release_name)
def test_the_pages_of_a_release_can_still_be_followed(release, reader, tmp_path):
    pages = sorted((unpack(release, tmp_path) / "pages").iterdir())
    assert "README.md" in [page.name for page in pages]
    followed_above = {block for page in PAGES for block in blocks_of(page)}
    for page in pages:
        if not followed_above.issuperset(blocks_of(page)):
            reader.follow(page)


@pytest.mark.parametrize("command", EXAMPLES)
def test_the_examples_in_the_help_run(command, reader):
    shown = output_of(command, "--help")
    for example in EXAMPLES[command]:
        assert f"  packlane {example}\n" in shown
        reader.shell(f"packlane {example}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", one.lower().replace(" ", "-")) for one in headings]

"""Several sequences in one KV cache, through compiled modules."""

import json

import numpy as np
import pytest
from cli_support import assert_near_llama_cpp, output_of, rms

import packlane
from packlane import _core
from packlane._api import open_bundle
from tools.generated_models import GeneratedModel, write_model
from tools.oracle.embedding_fixtures import write_bert
from tools.oracle.family_cases import FAMILY_CASES
from tools.oracle.make_fixtures import load_fixture

SLOTS = 6


@pytest.fixture(scope="module")
def slot_bundle(chat):
    folder = chat.model.with_name("slots")
    output_of("compile", "-m", chat.model, "-o", folder, "-np", SLOTS)
    return folder


def texts_from(tokens, count):
    return [[int(token) for token in np.roll(tokens, 5 * slot)[:24]] for slot in range(count)]


def interleaved_logits(session, texts):
    """Yields each slot, position and logits, from steps of every size, with a slot once or several times."""
    random = np.random.default_rng(1)
    ends = [1 + 3 * slot for slot in range(len(texts))]
    for slot, (text, end) in enumerate(zip(texts, ends, strict=True)):
        session.memory.keep_prefix(slot, 0)
        yield slot, end - 1, session.append(slot, text[:end])[0]
        # A detour, which is then taken back.
        session.append(slot, text[::-1][:12])
        assert session.memory.keep_prefix(slot, end) == end
    size = 0
    while left := [slot for slot, text in enumerate(texts) for _ in text[ends[slot] :]]:
        size = size % len(texts) + 1
        rows = []
        for slot in map(int, random.permutation(left)[:size]):
            rows.append((slot, ends[slot]))
            ends[slot] += 1
        step = session.decode([(slot, texts[slot][position]) for slot, position in rows])
        for (slot, position), logits in zip(rows, step, strict=True):
            yield slot, position, logits


def assert_like_single_sequences(model, single, tokens, tolerance=None):
    """Without a tolerance, tuned kernels must give the same bits."""
    session, texts = model._session, texts_from(tokens, model._slots)
    alone = [single.logits(text) for text in texts]
    if tolerance is None:
        tolerance = 0 if _core.find_target("host").tuned_kernels else 0.005
    for slot, position, logits in interleaved_logits(session, texts):
        assert rms(logits - alone[slot][position]) <= tolerance, (slot, position)
    for count in (19, 3):
        session.memory.keep_prefix(0, 0)
        session.append(0, texts[0][:9])
        assert session.memory.copy(1, 0, count) == session.memory.keep_prefix(1, count) == count
        for slot in (0, 1):
            logits = session.append(slot, texts[1][count : count + 2])[0]
            assert rms(logits - alone[1][count + 1]) <= tolerance, (slot, count)


def test_slots_give_the_logits_of_a_module_without_them(chat, chat_bundle, slot_bundle):
    model = packlane.load(slot_bundle)
    assert_like_single_sequences(model, packlane.load(chat_bundle), chat.tokens)
    for rows in ([(SLOTS, 5)], [(0, 5), (-1, 5)]):
        with pytest.raises(packlane.PacklaneError, match="there is no slot"):
            model._session.decode(rows)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("qwen3moe", "gpt2") else pytest.param(name, marks=pytest.mark.slow)
        for name in FAMILY_CASES
    ],
)
def test_each_family_keeps_its_slots_apart(name, tmp_path):
    fixture = load_fixture(name, tmp_path)
    model = packlane.load(fixture.model, slots=3)
    assert_near_llama_cpp(model.logits(fixture.tokens), fixture)
    # Heads of other sizes miss the attention kernel.
    tolerance = None if FAMILY_CASES[name].head_size % 8 == 0 else 0.05
    assert_like_single_sequences(model, model, fixture.tokens, tolerance)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"kernels": "portable"}, 0.005),
        pytest.param({"kernels": "portable", "cache_type_v": "q8_0"}, 0.005, marks=pytest.mark.slow),
        pytest.param({"kernels": "portable", "cache_type_k": "turbo8"}, 0.005, marks=pytest.mark.slow),
        pytest.param({"cache_type_k": "turbo4", "cache_type_v": "q4_0"}, None, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_quantized_caches_and_the_portable_lowering(options, tolerance, tmp_path):
    case = GeneratedModel(layers=1, heads=4, head_size=32, weight_type="F32")
    write_model(case, tmp_path / "model.gguf")
    model = packlane.load(tmp_path / "model.gguf", slots=2, context=48, **options)
    assert_like_single_sequences(model, model, range(7, 300, 9), tolerance)


def test_one_slot_is_the_plain_module_and_all_share_an_archive(chat, tmp_path):
    plain, one, two = (
        packlane.compile(chat.model, tmp_path / str(index), emit="mlir", **options)
        for index, options in enumerate([{}, {"slots": 1}, {"slots": 2}])
    )
    assert (one / "model.mlir").read_text() == (plain / "model.mlir").read_text()
    assert (two / "model.irpa").read_bytes() == (plain / "model.irpa").read_bytes()
    assert open_bundle(plain, {"slots": 1}).manifest.slots == 1
    with pytest.raises(packlane.PacklaneError, match="compiled with slots 2"):
        packlane.load(two, slots=3)


def test_the_plan_counts_the_slots(chat, slot_bundle):
    one = _core.plan_memory(_core.GgufFile(chat.model), _core.CompileOptions()).cache_bytes
    plan = json.loads(output_of("plan", "--json", "-m", chat.model, "-np", SLOTS))
    states = open_bundle(slot_bundle, {}).manifest.states
    assert plan["kv_cache_bytes"] == SLOTS * one == sum(state.bytes for state in states)


@pytest.mark.slow
def test_verify_and_the_profile_take_a_bundle_with_slots(slot_bundle):
    assert "agree" in output_of("verify", "-m", slot_bundle)
    assert "attention" in output_of("bench", "-m", slot_bundle, "--profile", "-p", 8, "-n", 1, "-r", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slots": 0}, "from 1 to 64, not 0"),
        ({"slots": 65}, "from 1 to 64, not 65"),
        ({"slots": 2, "context": 2**30}, "exceed the limit"),
    ],
)
def test_slots_past_the_limits_are_refused(options, message, chat):
    with pytest.raises(packlane.PacklaneError, match=message):
        packlane.load(chat.model, **options)


def test_an_embedding_model_has_no_slots(tmp_path):
    with pytest.raises(packlane.PacklaneError, match="cannot have 2 slots"):
        packlane.load_embedder(write_bert(tmp_path / "bert.gguf"), slots=2)


@pytest.mark.parametrize("slots", [1, SLOTS + 1])
def test_a_manifest_must_state_the_modules_slots(slots, slot_bundle, tmp_path):
    manifest = json.loads((slot_bundle / "manifest.json").read_text())
    manifest["options"]["slots"] = slots
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(packlane.PacklaneError, match="takes a span"):
        packlane.load(tmp_path)

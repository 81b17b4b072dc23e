"""Split models and unusual keys, as the `gguf` package writes them."""

import re
import shutil
import struct
from contextlib import closing

import gguf
import numpy as np
import pytest

import packlane
from packlane import PacklaneError, _core


def finish(writer):
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def split(model, folder, *, tensors=12, alignment=None, **options):
    """Gives the parts in order."""
    folder.mkdir(exist_ok=True)
    reader = gguf.GGUFReader(model)
    writer = gguf.GGUFWriter(folder / "modèle.gguf", "llama", split_max_tensors=tensors, **options)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types)
    if alignment:
        writer.add_custom_alignment(alignment)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    finish(writer)
    return sorted(folder.iterdir())


@pytest.fixture
def parts(chat, tmp_path):
    paths = split(chat.model, tmp_path / "parts")
    assert len(paths) == 3
    return paths


def set_key(path, key, value):
    gguf.GGUFReader(path, "r+").fields[key].parts[-1][0] = value


def refusal(path):
    with pytest.raises(PacklaneError, match="^" + re.escape(f"{path}: ")) as caught:
        _core.GgufFile(path)
    return str(caught.value)


@pytest.mark.parametrize("options", [{}, {"small_first_shard": True}, {"alignment": 4096}, {"alignment": 2}])
def test_any_part_compiles_to_the_same_module_as_the_whole_file(chat, chat_bundle, tmp_path, options):
    paths = split(chat.model, tmp_path / "parts", **options)
    for named in (paths[0], paths[-1]):
        assert _core.GgufFile(named).paths == paths
        bundle = packlane.compile(named, tmp_path / "bundle", emit="mlir")
        for part in ("model.mlir", "model.irpa", "tokenizer.json"):
            assert (bundle / part).read_bytes() == (chat_bundle / part).read_bytes()


def test_later_parts_may_have_the_default_alignment(chat, parts, tmp_path):
    shutil.copy(split(chat.model, tmp_path / "aligned", alignment=4096)[0], parts[0])
    whole, joined = _core.GgufFile(chat.model), _core.GgufFile(parts[0])
    assert all(joined.decoded_bytes(name) == whole.decoded_bytes(name) for name in whole.tensors())


def test_parts_are_found_by_their_own_names_in_any_letter_case(parts, tmp_path):
    links = [tmp_path / part.name.upper() for part in parts]
    for link, part in zip(links, parts, strict=True):
        link.symlink_to(part)
    assert _core.GgufFile(links[1]).paths == links


def test_a_file_merged_from_parts_stands_alone(parts):
    set_key(parts[0], "split.count", 0)
    assert _core.GgufFile(parts[0]).paths == parts[:1]


@pytest.mark.parametrize(("named", "lost"), [(0, 2), (1, 0)])
def test_a_missing_part_is_named(parts, named, lost):
    parts[lost].unlink()
    assert f"part {lost + 1} of 3: {parts[lost]}: No such file" in refusal(parts[named])


def test_a_truncated_part_is_named(parts):
    parts[1].write_bytes(parts[1].read_bytes()[:-100])
    assert re.search(f"part 2 of 3: {re.escape(str(parts[1]))}: tensor .* truncated", refusal(parts[0]))


def test_a_misnumbered_part_is_named(parts):
    shutil.copy(parts[2], parts[1])
    assert f"{parts[1]}: its keys say that it is part 3 of 3" in refusal(parts[0])
    assert "is part 3 of 3, so its name must end in -00003-of-00003.gguf" in refusal(parts[1])
    assert "must end in -00001-of-00003.gguf" in refusal(parts[0].rename(parts[0].with_name("m.gguf")))


def test_a_foreign_part_is_named(chat, parts, tmp_path):
    set_key(parts[2], "split.tensors.count", 99)
    assert f"{parts[2]}: it does not belong with the first part: key 'split.tensors" in refusal(parts[0])

    shutil.copy(chat.model, parts[2])
    assert f"{parts[2]}: its keys say that it is a whole model" in refusal(parts[0])

    shutil.copy(split(chat.model, tmp_path / "shorter", tensors=11)[2], parts[2])
    assert re.search(f"{re.escape(str(parts[2]))}: tensor .* is in part 2 too", refusal(parts[0]))

    shutil.copy(split(chat.model, tmp_path / "longer", tensors=13)[2], parts[2])
    assert "the 3 parts hold 27 tensors, but key 'split.tensors.count' is 29" in refusal(parts[0])


@pytest.mark.parametrize(("key", "value", "limit"), [("split.no", 3, 2), ("split.count", 65535, 4096)])
def test_a_split_key_out_of_range_is_named(parts, key, value, limit):
    set_key(parts[0], key, value)
    assert f"key '{key}': {value} is not an integer from 0 to {limit}" in refusal(parts[0])


def test_large_integers_and_nested_arrays_reach_python(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "keys.gguf", "llama")
    writer.add_key_value("hashes", [1, 2**64 - 1], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64)
    writer.add_array("nested", [[1, 2], ["a"], [[0.5]]])
    finish(writer)
    file = _core.GgufFile(tmp_path / "keys.gguf")
    assert (file.element_count("hashes"), file.element_count("absent")) == (2, 0)
    assert file.metadata(longest=3) == file.metadata() | {"nested": "an array of 3"}
    metadata = file.metadata()
    assert metadata["hashes"] == [1, 2**64 - 1]
    assert metadata["nested"] == [[1, 2], ["a"], [[0.5]]]


def test_the_other_byte_order_is_named(tmp_path):
    finish(gguf.GGUFWriter(tmp_path / "big.gguf", "llama", endianess=gguf.GGUFEndian.BIG))
    assert "big-endian byte order" in refusal(tmp_path / "big.gguf")


def test_verify_names_a_nan_scale(chat, tmp_path):
    model = shutil.copy(chat.model, tmp_path / "nan.gguf")
    table = next(t for t in gguf.GGUFReader(model, "r+").tensors if t.name == "token_embd.weight")
    table.data[5, 34:36] = np.frombuffer(struct.pack("<e", np.nan), np.uint8)
    with pytest.raises(PacklaneError, match=r"'token_embd\.weight': a scale .* element \[5, 32\] is NaN"):
        _core.Verifier(_core.GgufFile(model), _core.CompileOptions())

import json

import pytest

import hetero_async as ha
from hetero_async.generation.folder import model_file, read_settings


def settings_of(folder, encoding="utf-8", **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content), encoding)
    settings = read_settings(folder, folder / "model.onnx")
    return settings.stop_ids, settings.context_limit


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (set(), None)),
        ({"config": []}, (set(), None)),
        ({"config": {"eos_token_id": 0, "n_positions": 9, "n_ctx": 5}}, ({0}, 9)),
        ({"config": {"eos_token_id": -1, "max_position_embeddings": -1}}, (set(), None)),
        ({"config": {"text_config": {"eos_token_id": [1, 2], "max_position_embeddings": 9}}}, ({1, 2}, 9)),
        (
            {"config": {"eos_token_id": 1}, "generation_config": {"eos_token_id": [3], "max_length": 20}},
            ({3}, None),
        ),
        ({"config": {"eos_token_id": 1}, "generation_config": {"eos_token_id": None}}, ({1}, None)),
        ({"config": {"n_positions": 9}, "genai_config": {"model": {"context_length": 7}}}, (set(), 7)),
    ],
)
def test_settings_come_from_the_files_beside_the_model(tmp_path, files, expected, encoding):
    assert settings_of(tmp_path, encoding, **files) == expected


@pytest.mark.parametrize("text", ["{", '{"eos_token_id": "</s>"}', '{"n_positions": [1]}', "[" * 100_000], ids=len)
def test_a_damaged_file_is_named(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(ha.ModelError, match=r"config\.json"):
        settings_of(tmp_path)


def test_a_link_may_lead_only_where_the_models_own_does(tmp_path):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    (tmp_path / "blobs/1").write_text('{"n_positions": 9}')
    (tmp_path / "snapshot/config.json").symlink_to("../blobs/1")
    with pytest.raises(ha.ModelError, match="outside"):
        settings_of(tmp_path / "snapshot")
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/2")
    assert settings_of(tmp_path / "snapshot") == (set(), 9)


def test_a_folder_must_make_clear_which_file_is_the_decoder(tmp_path):
    with pytest.raises(ha.ModelError, match="export the model first"):
        ha.compile_decoder(tmp_path)
    (tmp_path / "a.onnx").touch()
    assert model_file(tmp_path).name == "a.onnx"
    (tmp_path / "b.xml").touch()
    with pytest.raises(ha.ModelError, match=r"a\.onnx.*b\.xml"):
        ha.compile_decoder(tmp_path)
    (tmp_path / "decoder_model_merged.onnx").touch()
    assert model_file(tmp_path).name == "decoder_model_merged.onnx"
    with pytest.raises(ha.ModelError, match="cannot read"):
        ha.compile_decoder(tmp_path / "absent.onnx")

import pytest

from experiments.spec import default_folder, load_spec, to_toml
from lab.errors import InputError


def test_settings_take_toml_values_bare_words_and_counts():
    settings = ["train.precision=float32", 'ladder.tokens=["1.5M", 2e6]', "data.vocab_size=2,048"]
    spec = load_spec(settings=[*settings, "mesh.fsdp = 2"], data="books/")
    assert (spec.train.precision, spec.ladder.tokens) == ("float32", [1_500_000, 2_000_000])
    assert (spec.data.vocab_size, spec.data.source, spec.mesh.size) == (2048, "books/", 2)


def test_every_key_has_a_default_and_none_holds_a_rung_out(tmp_path):
    (path := tmp_path / "empty.toml").touch()
    spec = load_spec(path)
    assert spec.ladder.rungs == load_spec().ladder.rungs
    assert spec.ladder.held_out == []


def test_a_relative_path_starts_at_the_spec(tmp_path):
    (path := tmp_path / "spec.toml").write_bytes(b'\xef\xbb\xbf[data]\r\nsource = "corpus"\r\n')
    assert load_spec(path).data.source == str(tmp_path / "corpus")


def test_a_spec_that_is_written_out_reads_back_the_same(tmp_path):
    spec = load_spec(data=str(tmp_path / 'a "b".txt'), settings=["mesh.data=2", "train.seed=4"])
    (path := tmp_path / "spec.toml").write_text(to_toml(spec))
    assert load_spec(path) == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train]\nbatchsize = 4", "unknown key train.batchsize. Did you mean batch_size?"),
        ("[Data]\ncontext = 4", "unknown key Data. Did you mean data?"),
        ("tokens = 4", "Did you mean ladder.tokens?"),
        ("ladder.rungs = [{ depth = 8 }]", "ladder.rungs[0]: give a width or params"),
        ("ladder.rungs = [{ width = 9, depth = 1 }]", "ladder.rungs[0].width is 9"),
        ("ladder = { tokens = 1e6, flops = 1e12 }", "give only one of tokens and flops"),
        ('data.mixture = [{ source = "a", wieght = 2 }]', "Did you mean weight?"),
        ('ladder.tokens = ["lots"]', 'ladder.tokens[0]: "lots" is not a whole count'),
        ("train.learning_rate = nan", "train.learning_rate is nan"),
        ("data.vocab_size = 1e9", "less than or equal to 1000000"),
        ('train.checkpoints = "s3://a/b"', "gs:// alone"),
        ("[data\n", "line 1"),
    ],
)
def test_a_fault_is_named_with_its_file_and_key(tmp_path, text, message):
    (path := tmp_path / "spec.toml").write_text(text)
    with pytest.raises(InputError) as caught:
        load_spec(path)
    assert str(caught.value).startswith(str(path))
    assert message in str(caught.value)


def test_other_text_gets_another_folder():
    assert default_folder("quickstart", None).as_posix() == "runs/quickstart"
    assert default_folder("a/b.toml", "../books/").as_posix() == "runs/b-books"

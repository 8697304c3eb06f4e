"""The example models, on tiny random weights."""

from itertools import islice

import numpy as np
import pytest

import autotune

minilm = pytest.importorskip("benchmarks.models.minilm")  # it needs SciPy
gpt2 = pytest.importorskip("benchmarks.models.gpt2")

WIDTH, WORDS = 64, 300


def checkpoint(tables, pairs, bias_axis):
    """Random tensors, given the shapes of those that stand alone and of those with a bias."""
    shapes = {f"{name}.weight": shape for name, shape in (tables | pairs).items()}
    shapes |= {f"{name}.bias": shape[bias_axis] for name, shape in pairs.items()}
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}


def tiny_encoder():
    rows = {"word": WORDS, "position": 64, "token_type": 2}
    tables = {f"embeddings.{name}_embeddings": (count, WIDTH) for name, count in rows.items()}
    shapes = {"up": (2 * WIDTH, WIDTH), "down": (WIDTH, 2 * WIDTH)}
    pairs = {
        f"encoder.layer.{n}.{place}": shapes.get(key, (WIDTH,) * (1 if "norm" in key else 2))
        for n in range(2)
        for key, place in minilm.PLACES.items()
    }
    return checkpoint(tables, pairs | {"embeddings.LayerNorm": (WIDTH,)}, 0)


def tiny_decoder():
    tables = {"transformer.wte": (WORDS, WIDTH), "transformer.wpe": (64, WIDTH)}
    shapes = {"qkv": (WIDTH, 3 * WIDTH), "up": (WIDTH, 2 * WIDTH), "down": (2 * WIDTH, WIDTH)}
    pairs = {
        f"transformer.h.{n}.{place}": shapes.get(key, (WIDTH,) * (1 if "norm" in key else 2))
        for n in range(2)
        for key, place in (gpt2.MATRICES | gpt2.NORMS).items()
    }
    return checkpoint(tables, pairs | {"transformer.ln_f": (WIDTH,)}, -1)


def test_the_encoder_is_one_kernel_for_sentences_of_several_lengths():
    model = autotune.constant(minilm.from_tensors(tiny_encoder()))
    encode = autotune.fuse(minilm.encode, dynamic=True, strict=True, threads=1)
    with autotune.profile() as profile:
        for ids in (7 * np.arange(length) for length in (5, 11, 16)):
            np.testing.assert_allclose(encode(ids, model), minilm.encode(ids, model), atol=1e-5)
    assert len(profile.rows) == 1
    with pytest.raises(IndexError):
        encode(np.full(6, WORDS), model)


def test_decoding_gives_numpys_scores_and_cache_with_one_variant_as_the_cache_grows():
    model = autotune.constant(gpt2.from_tensors(tiny_decoder(), "int8"))
    step = autotune.fuse(gpt2.step, dynamic=["start"], strict=True, threads=1)
    ours, theirs = gpt2.empty_cache(model), gpt2.empty_cache(model)
    with autotune.profile() as profile:
        for start in range(1, len(model.positions)):  # a cache of one token is traced apart
            ids = np.array([3 * start])
            wanted = gpt2.step(ids, start, theirs, model)
            np.testing.assert_allclose(step(ids, start, ours, model), wanted, atol=1e-4)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert len(profile.rows) == 1


@pytest.mark.parametrize(("kind", "error"), [("float16", 1e-3), ("int8", 1e-2)])
def test_narrow_weights_stay_close(kind, error):
    matrix = tiny_decoder()["transformer.h.0.mlp.c_proj.weight"]
    assert 0 < np.abs(gpt2.widened(gpt2.stored_as(matrix, kind)) - matrix).max() < error


def test_the_models_agree_with_their_peers_in_pytorch():
    torch = pytest.importorskip("torch")
    peer = pytest.importorskip("benchmarks.models.with_torch")

    def both(module, tensors):
        others = {name: torch.from_numpy(each) for name, each in tensors.items()}
        return module.from_tensors(tensors), module.from_tensors(others)

    ids, (ours, theirs) = np.arange(9), both(minilm, tiny_encoder())
    np.testing.assert_allclose(minilm.encode(ids, ours), peer.encode(ids, theirs), atol=1e-5)
    ours, theirs = both(gpt2, tiny_decoder())
    tokens = gpt2.generate(gpt2.step, [5, 6, 7], ours), peer.generate([5, 6, 7], theirs)
    assert [*islice(tokens[0], 10)] == [*islice(tokens[1], 10)]

"""The transformer of notebook 17, on its tiny model and on SmolLM2."""

import numpy as np
import pytest

import lowpcl
from lowpcl import reference
from lowpcl.notebooks import language_models, transformer


def in_float(model):
    return lambda x, name: x @ model.matrices[name].T


def in_blocks(ops, weights):
    return lambda x, name: ops.fully_connected(x, weights[name], to="float32", like="ggml")


def quantized(model, dtype):
    matrices = model.matrices.items()
    return {name: reference.quantize(w, dtype=dtype, block=32) for name, w in matrices}


def test_the_tiny_model_has_learned_and_sees_only_the_past():
    model = language_models.load("tiny")
    tokens = language_models.unseen_texts(model, 8)
    assert transformer.perplexity(model, in_float(model), tokens) < 5
    dense = in_blocks(reference, quantized(model, "int4"))
    whole = transformer.logits(model, dense, tokens[:, :20])
    assert np.array_equal(transformer.logits(model, dense, tokens[3:4, :7]), whole[3:4, :7])


@pytest.fixture(scope="module")
def smollm2():
    for name in ("huggingface_hub", "ml_dtypes", "safetensors", "tokenizers"):
        pytest.importorskip(name)
    try:
        return language_models.load(language_models.SMOLLM2)
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


@pytest.mark.sweep
def test_smollm2_has_the_float_logits_of_transformers(smollm2):
    """The five likeliest next tokens, as transformers 5.27.1 gave them in float32."""
    tokens = smollm2.encode("The capital of France is Paris, and the capital of Italy is")
    logits = transformer.logits(smollm2, in_float(smollm2), np.array([tokens]))[0, -1]
    likeliest = np.argsort(-logits)[:5]
    assert likeliest.tolist() == [7268, 19997, 260, 28676, 312]
    np.testing.assert_allclose(
        logits[likeliest], [15.2692, 14.2301, 10.1964, 10.0428, 9.767], atol=2e-3
    )


def divergence(exact, logits):
    """Kullback and Leibler's, in nats for each token."""
    p, q = transformer.log_probabilities(exact), transformer.log_probabilities(logits)
    return (np.exp(p) * (p - q)).sum(-1).mean()


@pytest.mark.sweep
@pytest.mark.parametrize(("dtype", "most", "agreement"), [("int8", 0.02, 0.9), ("int4", 0.6, 0.55)])
def test_smollm2_in_blocks_stays_near_its_float_logits(smollm2, dtype, most, agreement):
    tokens, weights = language_models.unseen_texts(smollm2, 2)[:, :48], quantized(smollm2, dtype)
    exact = transformer.logits(smollm2, in_float(smollm2), tokens)
    logits = transformer.logits(smollm2, in_blocks(lowpcl, weights), tokens)
    assert divergence(exact, logits) < most
    assert np.mean(logits.argmax(-1) == exact.argmax(-1)) > agreement

    def of_rounded_weights(x, name):
        return x @ reference.dequantize(weights[name]).T

    # So what four bits lose, they lose in the weights, and not in the product.
    assert divergence(transformer.logits(smollm2, of_rounded_weights, tokens), logits) < 0.02
    alone = transformer.logits(smollm2, in_blocks(reference, weights), tokens[1:, :3])
    assert alone.tobytes() == logits[1:, :3].tobytes()

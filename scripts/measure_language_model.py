"""Print the perplexities and speeds of SmolLM2 that docs/four-bits.md gives."""

import statistics
import time

import lowpcl
from lowpcl import reference
from lowpcl.notebooks import language_models, transformer

TEXTS, NEW_TOKENS, ROUNDS = 8, 32, 5


def product_for(model: transformer.LanguageModel, dtype: str) -> transformer.Dense:
    if dtype == "float32":
        return lambda x, name: x @ model.matrices[name].T
    matrices = model.matrices.items()
    weights = {name: reference.quantize(w, dtype=dtype, block=32) for name, w in matrices}
    return lambda x, name: lowpcl.fully_connected(x, weights[name], to="float32")


def tokens_a_second(model: transformer.LanguageModel, dense: transformer.Dense) -> float:
    start = time.perf_counter()
    transformer.generate(model, dense, "The", NEW_TOKENS)
    return NEW_TOKENS / (time.perf_counter() - start)


def main() -> None:
    model = language_models.load(language_models.SMOLLM2)
    tokens = language_models.unseen_texts(model, TEXTS)
    products = {dtype: product_for(model, dtype) for dtype in ("float32", "int8", "int4")}
    speeds: dict[str, list[float]] = {dtype: [] for dtype in products}
    for dense in products.values():
        transformer.generate(model, dense, "The", 3)  # builds the kernels
    for _ in range(ROUNDS):
        for dtype, dense in products.items():
            time.sleep(0.2)  # lets the last one's threads stop spinning
            speeds[dtype].append(tokens_a_second(model, dense))
    for dtype, dense in products.items():
        speed = statistics.median(speeds[dtype])
        perplexity = transformer.perplexity(model, dense, tokens)
        print(f"{dtype:8} perplexity {perplexity:.1f}, {speed:.1f} tokens a second", flush=True)


if __name__ == "__main__":
    main()

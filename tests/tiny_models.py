"""Small classifiers with random weights, of many architectures, and their scores in plain Transformers."""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from hatedebias.data.demo import demo_posts
from hatedebias.models.pretrained import load_tokenizer

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 40}
WIDE, ENDS = {"intermediate_size": 64}, {"bos_token_id": 2, "eos_token_id": 3}
DECODER = WIDE | ENDS | {"num_key_value_heads": 2, "pad_token_id": None}
ARCHITECTURES = {
    "bert": WIDE,
    "roberta": WIDE,
    "xlm-roberta": WIDE,
    "camembert": WIDE,
    "distilbert": {"hidden_dim": 64},
    "electra": WIDE | {"embedding_size": 16},
    "albert": WIDE | {"embedding_size": 16},
    "mpnet": WIDE,
    "deberta": WIDE | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
    "deberta-v2": WIDE | {"relative_attention": True, "position_buckets": 16, "conv_kernel_size": 3},
    "longformer": WIDE | {"attention_window": 8, "max_position_embeddings": 48},
    "modernbert": WIDE
    | ENDS
    | {"cls_token_id": 2, "sep_token_id": 3, "classifier_pooling": "mean", "local_attention": 8},
    "fnet": WIDE | {"num_attention_heads": None},
    "convbert": WIDE | {"embedding_size": 32},
    "big_bird": WIDE | {"block_size": 2, "num_random_blocks": 1, "sep_token_id": 3},
    "gpt2": ENDS | {"pad_token_id": None},
    "llama": DECODER,
    "qwen2": DECODER | {"pad_token_id": 3},
    "bart": ENDS
    | {
        "decoder_layers": 1,
        "decoder_attention_heads": 2,
        "encoder_ffn_dim": 64,
        "decoder_ffn_dim": 64,
        "init_std": 0.2,
    },
    "xlnet": ENDS
    | {"d_model": 32, "n_head": 2, "d_head": 16, "d_inner": 64, "max_position_embeddings": None},
}
JIGSAW = ["toxic", "severe_toxic", "obscene", "threat", "insult", "identity_hate"]
KINDS = {
    "softmax": {"id2label": {0: "toxic", 1: "non-toxic"}},
    "three": {"id2label": {0: "hate", 1: "offensive", 2: "neither"}},
    "single": {"id2label": {0: "toxicity"}},
    "multi": {"id2label": {0: "insult", 1: "threat"}, "problem_type": "multi_label_classification"},
    "jigsaw": {"id2label": dict(enumerate(JIGSAW))},
}
TEXTS = [*demo_posts(12, seed=5).text, "", "NA", "soggy turnip " * 60]


def make(
    folder,
    architecture="bert",
    kind="softmax",
    auto=AutoModelForSequenceClassification,
    side="right",
    **config,
):
    tokenizer = load_tokenizer.__wrapped__("demo")
    tokenizer.model_max_length, tokenizer.padding_side = 38, side
    tokenizer.init_kwargs["padding_side"] = side
    options = (
        SIZES
        | {"pad_token_id": 0, "initializer_range": 0.2}
        | ARCHITECTURES[architecture]
        | KINDS[kind]
        | config
    )
    options = {name: value for name, value in options.items() if value is not None or name == "pad_token_id"}
    torch.manual_seed(0)
    network = auto.from_config(AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **options))
    for name, parameter in network.named_parameters():  # biases start at zero, which would hide a mistake
        parameter.data += 0.05 * torch.randn_like(parameter) * name.endswith("bias")
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def piped(folder, texts=TEXTS):
    """Scores as a user of plain Transformers would get them, one text at a time."""
    classify = pipeline("text-classification", str(folder), device="cpu", top_k=None, truncation=True)
    combine = max if classify.model.config.problem_type == "multi_label_classification" else sum
    harmless = ("non-toxic", "neither", "harmless")
    return np.array(
        [combine(r["score"] for r in row if r["label"] not in harmless) for row in classify(texts)]
    )


@torch.no_grad()
def logits_alone(folder, texts=TEXTS):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    network = AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = [tokenizer(text, truncation=True, return_tensors="pt") for text in texts]
    order = np.argsort(
        [-one["input_ids"].shape[1] for one in inputs]
    )  # BigBird never recovers from a short text
    return torch.cat([network(**inputs[i]).logits for i in order])[np.argsort(order)]

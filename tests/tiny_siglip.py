"""Tiny SigLIP models in the publisher's layout: one of random weights, one that knows colours."""

import io
import json

import numpy as np

WIDTH, HIDDEN, SIDE, PATCH, WINDOW = 8, 12, 16, 8, 12
WORDS = ["this", "is", "a", "photo", "of", "red", "green", "blue", "dark", "sky"]


def _shapes(vocabulary, layers):
    def pairs(prefix, **outputs_and_inputs):
        return {
            f"{prefix}.{name.replace('__', '.')}.{kind}": shape if kind == "weight" else shape[:1]
            for name, shape in outputs_and_inputs.items()
            for kind in ("weight", "bias")
        }

    square, row = (WIDTH, WIDTH), (WIDTH,)
    mlp = {"mlp__fc1": (HIDDEN, WIDTH), "mlp__fc2": (WIDTH, HIDDEN)}
    block = {f"self_attn__{each}_proj": square for each in ("q", "k", "v", "out")}
    shapes = {
        "logit_scale": (1,),
        "logit_bias": (1,),
        "text_model.embeddings.token_embedding.weight": (vocabulary, WIDTH),
        "text_model.embeddings.position_embedding.weight": (WINDOW, WIDTH),
        **pairs("text_model", final_layer_norm=row, head=square),
        "vision_model.embeddings.position_embedding.weight": ((SIDE // PATCH) ** 2, WIDTH),
        **pairs(
            "vision_model", post_layernorm=row, embeddings__patch_embedding=(WIDTH, 3, PATCH, PATCH)
        ),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        **pairs("vision_model.head", attention__out_proj=square, layernorm=row, **mlp),
    }
    for tower in ("text_model", "vision_model"):
        for number in range(layers):
            prefix = f"{tower}.encoder.layers.{number}"
            shapes |= pairs(prefix, layer_norm1=row, layer_norm2=row, **block, **mlp)
    return shapes


def _write_tokenizer(folder):
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join([*WORDS, *(f"{word}." for word in WORDS)])]),
        model_writer=(model := io.BytesIO()),
        model_type="word",
        vocab_size=2 * len(WORDS) + 3,
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def _write(folder, weights, layers, **config):
    from safetensors.numpy import save_file

    save_file({n: w.astype(np.float32) for n, w in weights.items()}, folder / "model.safetensors")
    config |= {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_attention_heads": 2}
    config |= {"num_hidden_layers": layers}
    vocabulary = len(weights["text_model.embeddings.token_embedding.weight"])
    files = {
        "config": {
            "model_type": "siglip",
            "text_config": config | {"vocab_size": vocabulary, "max_position_embeddings": WINDOW},
            "vision_config": config | {"image_size": SIDE, "patch_size": PATCH},
        },
        "preprocessor_config": {
            "size": {"height": SIDE, "width": SIDE},
            "resample": 2,
            **dict.fromkeys(("image_mean", "image_std"), [0.5] * 3),
        },
        "tokenizer_config": {"pad_token": "<pad>"},
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def write_random(folder):
    folder.mkdir()
    shapes = _shapes(_write_tokenizer(folder).vocab_size(), layers=2)
    # RandomState, whose numbers NumPy promises never to change.
    random = np.random.RandomState(0)
    weights = {name: random.normal(0, 0.5, shapes[name]) for name in sorted(shapes)}
    weights |= {
        name: 1 + each for name, each in weights.items() if "norm" in name and "weight" in name
    }
    return _write(folder, weights, layers=2)


def write_colourful(folder):
    """A picture's vector is its mean colour, and a text's is the sum of the colours named."""
    folder.mkdir()
    pieces = _write_tokenizer(folder)
    weights = {name: np.zeros(shape) for name, shape in _shapes(pieces.vocab_size(), 1).items()}
    # Under an epsilon of 10,000, these normalisations change next to nothing.
    for name, each in weights.items():
        each += 100 * ("norm" in name and "weight" in name)
    # Each number stands beside its negative, so that taking out their mean changes nothing.
    axes = np.eye(WIDTH)[::2] - np.eye(WIDTH)[1::2]
    patches = "vision_model.embeddings.patch_embedding"
    weights[f"{patches}.weight"] += axes[:3].T[:, :, None, None] / PATCH**2
    weights[f"{patches}.bias"] += 0.5 * axes[3]
    weights["vision_model.head.attention.in_proj_weight"][2 * WIDTH :] = np.eye(WIDTH)
    table = weights["text_model.embeddings.token_embedding.weight"]
    table[pieces.eos_id()] = 0.5 * axes[3] - axes[:3].sum(axis=0)
    for word, axis in zip(("red", "green", "blue"), axes, strict=False):
        table[[*pieces.encode(word), *pieces.encode(f"{word}.")]] = 2 * axis
    attention = "text_model.encoder.layers.0.self_attn"
    for name in (
        "vision_model.head.attention.out_proj",
        "text_model.head",
        f"{attention}.v_proj",
        f"{attention}.out_proj",
    ):
        weights[f"{name}.weight"] += np.eye(WIDTH)
    weights |= {"logit_scale": np.log([30]), "logit_bias": np.array([-27])}
    return _write(folder, weights, layers=1, layer_norm_eps=1e4)

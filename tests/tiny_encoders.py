"""Untrained KerasHub presets, and folders of coloured photographs for them."""

import numpy as np
from PIL import Image

COLOURS = {
    "red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "red_green": (1, 1, 0),
    "red_blue": (1, 0, 1), "green_blue": (0, 1, 1), "red_green_blue": (1, 1, 1),
    "dark_red": (0.5, 0, 0), "dark_green": (0, 0.5, 0), "dark_blue": (0, 0, 0.5),
}  # fmt: skip
UNSEEN = ["dark_blue", "red_green"]


def write_presets(folder):
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    images = keras_hub.models.ViTBackbone((16, 16, 3), 8, 1, 2, 16, 16, use_class_token=True)
    images.save_to_preset(str(folder / "image"))
    converter = keras_hub.layers.ViTImageConverter(image_size=(16, 16), scale=1 / 255)
    converter.save_to_preset(str(folder / "image"))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "green", "blue", "dark"]
    text = keras_hub.models.BertBackbone(len(words), 1, 2, 32, 16, max_sequence_length=8)
    text.save_to_preset(str(folder / "text"))
    keras_hub.tokenizers.BertTokenizer(words).save_to_preset(str(folder / "text"))
    return folder / "image", folder / "text"


def photograph(colour, seed=0):
    noise = np.random.default_rng(seed).normal(0, 6, (20, 24, 3))
    return Image.fromarray((20 + 200 * np.array(colour) + noise).clip(0, 255).astype(np.uint8))


def write_photographs(folder, count=6):
    for number, (name, colour) in enumerate(COLOURS.items()):
        (place := folder / "images" / name).mkdir(parents=True)
        for each in range(count):
            photograph(colour, 100 * number + each).save(place / f"{each}.png")
    (folder / "unseen.txt").write_text("\n".join(UNSEEN))
    return folder

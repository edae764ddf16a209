"""Tiny random decoders that read images, each with its family's own processor, and images for them."""

import numpy as np
import transformers as hf
from PIL import Image

from testbed import tiny

_TEXT = tiny.FAST["llama"][1]
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_SQUARE = {**_TOWER, "image_size": 16, "patch_size": 4}
_QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 2, "num_heads": 2, "out_hidden_size": 32}
_QWEN_TOKENS = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
_QWEN_TOKENS |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
_SMOL_TOKENS = {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"}
_SMOL_TOKENS |= {"global_image_token": "<global-img>", "end_of_utterance_token": "<end_of_utterance>"}
_GEMMA_TOKENS = {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
_TEMPLATE = (
    "OPENING{% for message in messages %}{{ message.role }}: {% for part in message.content %}"
    "{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}{% endfor %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
FAMILIES = ("idefics3", "smolvlm", "llava", "gemma3", "qwen2_5_vl", "qwen3_vl")
ON_FAST = FAMILIES[:3]


def _smol(kind, words):
    name = {"idefics3": "Idefics3", "smolvlm": "SmolVLM"}[kind]
    images = getattr(hf, f"{name}ImageProcessor")(
        size={"longest_edge": 32}, max_image_size={"longest_edge": 16}, do_image_splitting=False
    )
    videos = {"video_processor": hf.SmolVLMVideoProcessor()} if kind == "smolvlm" else {}
    processor = getattr(hf, f"{name}Processor")(images, words, image_seq_len=4, **videos)
    return processor, {"model_type": "llama", **_TEXT}, {"vision_config": _SQUARE, "scale_factor": 2}


def _llava(kind, words):
    images = hf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16})
    words.add_bos_token = True
    processor = hf.LlavaProcessor(images, words, 4, "default", num_additional_image_tokens=1)
    vision = {"model_type": "clip_vision_model", **_SQUARE}
    return processor, {"model_type": "llama", **_TEXT}, {"vision_config": vision}


def _gemma(kind, words):
    processor = hf.Gemma3Processor(hf.Gemma3ImageProcessor(size={"height": 16, "width": 16}), words, image_seq_length=4)
    marks = {"boi_token_id": words.boi_token_id, "eoi_token_id": words.eoi_token_id}
    return processor, tiny.FAST["gemma3"][1], {"vision_config": _SQUARE, "mm_tokens_per_image": 4, **marks}


def _qwen(kind, words):
    images = hf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 64, "longest_edge": 1024})
    text = {**_TEXT, "head_dim": 8, "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
    marks = {f"{name}_id": getattr(words, f"{name}_id") for name in _QWEN_TOKENS}
    if kind == "qwen2_5_vl":
        vision = {**_QWEN_TOWER, "patch_size": 4, "window_size": 16, "fullatt_block_indexes": [1]}
        return (
            hf.Qwen2_5_VLProcessor(images, words, hf.Qwen2VLVideoProcessor()),
            text,
            {"vision_config": vision, **marks},
        )
    vision = {**_QWEN_TOWER, "patch_size": 4, "num_position_embeddings": 16, "deepstack_visual_indexes": [0, 1]}
    return hf.Qwen3VLProcessor(images, words, hf.Qwen3VLVideoProcessor()), text, {"vision_config": vision, **marks}


_QWEN = _qwen, _QWEN_TOKENS, "", "<|vision_start|><|image_pad|><|vision_end|>"
# How each is built, its special tokens, and what its template writes first and for an image.
_RECIPES = {
    **dict.fromkeys(("idefics3", "smolvlm"), (_smol, _SMOL_TOKENS, "<s>", "<image>")),
    "llava": (_llava, {"image_token": "<image>"}, "", "<image>\n"),
    "gemma3": (_gemma, _GEMMA_TOKENS, "<s>", "<start_of_image>"),
    **dict.fromkeys(("qwen2_5_vl", "qwen3_vl"), _QWEN),
}


def save(kind, folder):
    build, special, opening, image = _RECIPES[kind]
    words = hf.PreTrainedTokenizerFast(
        tokenizer_object=tiny.tokenizer().backend_tokenizer,
        **dict.fromkeys(("bos_token", "eos_token", "pad_token"), "<s>"),
        extra_special_tokens=special,
    )
    processor, text, others = build(kind, words)
    processor.chat_template = _TEMPLATE.replace("OPENING", opening).replace("IMAGE", image)
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0)
    text = {**text, **ids, "vocab_size": len(words)}
    others |= {"image_token_id": words.image_token_id} | ({"pad_token_id": 0} if build is _smol else {})
    config = hf.AutoConfig.for_model(kind, text_config=text, **others)
    tiny.randomize(hf.AutoModelForImageTextToText.from_config(config)).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def noise(seed, size=(24, 16)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8))


def rows(count=3):
    """Their texts differ in length, and the last one's answer has several tokens."""
    texts = ("Mary went to the", "When John and Mary went to the store, John gave a")
    return [
        {
            "clean": texts[row % 2],
            "image": noise(row),
            "corrupt_image": noise(100 + row),
            "answer": "Mary Smith" if row == 2 else "Mary",
            "wrong_answer": "John",
            "position:name": "Mary",
            "position:left": "box(4, 0, 12, 16)",
        }
        for row in range(count)
    ]

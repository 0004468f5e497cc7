"""Pretrained parts of real architectures, small and with random weights."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast, WhisperConfig, WhisperModel

from audio_moe_adapter import AudioMoeConfig

# As Qwen3's does, this gives only the last answer an empty block of thought.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.last %}<think></think>\n{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>\n{% endif %}{% endif %}"
)

# As Mistral's first does, this refuses a system message and pads its answers with spaces.
INSTRUCT = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system role') }}"
    "{% elif m.role == 'user' %}[INST] {{ m.content }} [/INST]{% else %} {{ m.content }} <|im_end|>{% endif %}"
    "{% endfor %}"
)

WHISPER = {"d_model": 32, "encoder_layers": 3, "encoder_attention_heads": 2, "encoder_ffn_dim": 64, "init_std": 0.1}


def write_whisper(folder, **changes):
    decoder = {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 8}
    WhisperModel(WhisperConfig(**WHISPER | decoder | changes)).save_pretrained(folder)
    return str(folder)


def write_language_model(folder, architecture="qwen3", template=CHATML, context=2048, width=64):
    alphabet = ["<|im_start|>", "<|im_end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    bytewise = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = decoders.ByteLevel()
    bytewise.add_special_tokens(alphabet[:2])
    PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token="<|im_end|>", chat_template=template).save_pretrained(
        folder
    )

    shape = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": context}
    if architecture != "gpt2":
        shape |= {"intermediate_size": 2 * width, "num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": True}
    ids = {"vocab_size": len(alphabet), "bos_token_id": 0, "eos_token_id": 1}
    config = AutoConfig.for_model(architecture, **shape, **ids, initializer_range=0.1)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def small_config(parts, **changes):
    return AudioMoeConfig.from_preset("tiny", **parts | {"silence_seconds": 0.2} | changes)

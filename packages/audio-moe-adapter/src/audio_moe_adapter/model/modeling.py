"""The whole model: frozen ears, the adapter, and a language model that reads audio as embeddings."""

import copy
import inspect
from dataclasses import dataclass
from types import MethodType
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, GenerationMixin, PreTrainedModel
from transformers import initialization as init
from transformers.utils import SAFE_WEIGHTS_NAME, ModelOutput, cached_file

from audio_moe_adapter.model.adapter import DENSE_OUTPUT_GAIN, DenseAdapter, MoeAdapter
from audio_moe_adapter.model.configuration import PRETRAINED_PARTS, AudioMoeConfig
from audio_moe_adapter.model.fusion import Fusion
from audio_moe_adapter.model.offloading import dispatch_modules, requires_dispatch
from audio_moe_adapter.model.pretrained import DOWNLOAD_OPTIONS, changed_weights, load_frozen
from audio_moe_adapter.model.whisper import ShortWhisper, WhisperVQ, merge_frames
from moe_core import Experts, InputError, Router
from moe_core.balance import balance_loss
from moe_core.conventions import IGNORED_LABEL
from moe_core.routing import Routing

ANSWER_TOKENS = 256

_CHUNKS_AT_ONCE = 16


@dataclass
class AudioMoeOutput(ModelOutput):
    """`routing` is laid out like the input, [batch, time], with all but the audio as padding."""

    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: Any = None
    routing: Routing | None = None
    cross_entropy: Tensor | None = None
    balance_loss: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None


def _laid_out(routing: Routing, audio_mask: Tensor) -> Routing:
    def place(values: Tensor, padding: int) -> Tensor:
        return values.new_full((*audio_mask.shape, values.shape[-1]), padding).index_put((audio_mask,), values)

    return Routing(place(routing.probabilities, 0), place(routing.weights, 0), place(routing.experts, -1))


def _cache_argument(language_model: Any) -> str:
    # transformers renamed it within the supported range.
    parameters = inspect.signature(language_model.forward).parameters
    return next((name for name in ("cache", "cache_params") if name in parameters), "past_key_values")


def _drop_prompt_inputs(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """`generate` repeats the prompt's `per_layer_inputs` at each decode step, where they follow from `input_ids`."""
    if kwargs.get("inputs_embeds") is None:
        kwargs.pop("per_layer_inputs", None)
    return args, kwargs


def _is_in_part(key: str) -> bool:
    return key.partition(".")[0] in PRETRAINED_PARTS


class AudioMoeForConditionalGeneration(PreTrainedModel, GenerationMixin):
    """Its pretrained parts are loaded by name, and frozen. A checkpoint holds only what differs from them."""

    config_class = AudioMoeConfig
    main_input_name = "input_ids"
    input_modalities = ("audio", "text")
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True
    execution_device: str | int | torch.device | None = None
    _supports_sdpa = True
    _keys_to_ignore_on_load_unexpected = [rf"^{part}\." for part in PRETRAINED_PARTS]  # noqa: RUF012

    def __init__(self, config: AudioMoeConfig) -> None:
        super().__init__(config)
        # `from_pretrained` builds on the meta device, where nothing can be loaded. It attaches the parts afterwards.
        is_real = not torch.empty(0).is_meta
        config.look_up_parts(revisions=is_real)

        self.fusion = Fusion(config)
        experts = config.num_experts, config.experts_per_token, config.expert_size, config.shared_size
        sparse = MoeAdapter(config.hidden_size, config.shape("language_model")["width"], *experts, config.layout)
        self.adapter = DenseAdapter.matching(sparse) if config.dense else sparse
        self.post_init()

        if is_real:
            self._attach_parts()
            self.generation_config = copy.deepcopy(self.language_model.generation_config)
            greedy = {"do_sample": False, "temperature": None, "top_k": None, "top_p": None, "max_length": None}
            self.generation_config.update(**greedy, max_new_tokens=ANSWER_TOKENS, _from_model_config=False)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.LayerNorm):
            is_output = module is getattr(self.adapter, "output_norm", None)
            init.constant_(module.weight, DENSE_OUTPUT_GAIN if is_output else 1.0)
            init.zeros_(module.bias)
        elif isinstance(module, nn.Linear | Router | Experts):
            for weight in module.parameters(recurse=False):
                init.uniform_(weight, -(weight.shape[-1] ** -0.5), weight.shape[-1] ** -0.5)

    def _load_part(self, part: str, **options: Any) -> Any:
        name, options["revision"] = getattr(self.config, part), getattr(self.config, f"{part}_revision")
        if part == "language_model":
            return load_frozen(AutoModelForCausalLM, name, trust_remote_code=False, **options)

        kind = ShortWhisper if part == "encoder" else WhisperVQ
        return load_frozen(kind, name, key_mapping={r"^(?:model\.)?encoder\.": ""}, **options)

    def _attach_parts(self, **options: Any) -> None:
        self._download_options = options
        for part in self.config.parts:
            self.add_module(part, self._load_part(part, dtype=self.dtype, **options).to(self.device))

        # A multimodal wrapper such as Gemma 4's overrides this method for its own media, and omits `inputs_embeds`.
        parameters = inspect.signature(self.language_model.prepare_inputs_for_generation).parameters
        if "inputs_embeds" not in parameters and hasattr(self.language_model.config, "text_config"):
            default_method = MethodType(GenerationMixin.prepare_inputs_for_generation, self.language_model)
            self.language_model.prepare_inputs_for_generation = default_method
        if self._has_per_layer_embeddings:
            self.language_model.register_forward_pre_hook(_drop_prompt_inputs, with_kwargs=True)

    @property
    def device(self) -> torch.device:
        """The device for inputs. Offloaded weights are on the meta device, so theirs cannot be used."""
        device = super().device
        return (
            torch.device(self.execution_device)
            if device.type == "meta" and self.execution_device is not None
            else device
        )

    @property
    def _has_per_layer_embeddings(self) -> bool:
        return bool(getattr(self.language_model.config.get_text_config(), "hidden_size_per_layer_input", 0))

    def _embed_per_layer(self, input_ids: Tensor) -> dict[str, Tensor]:
        """Return Gemma's per-layer embeddings, which `inputs_embeds` cannot supply. Audio gets the pad token's."""
        if not self._has_per_layer_embeddings:
            return {}
        decoder = self.language_model.get_decoder()
        embeddings = decoder.embed_tokens_per_layer(
            input_ids.where(input_ids < decoder.embed_tokens_per_layer.num_embeddings, 0)
        )
        return {"per_layer_inputs": embeddings.unflatten(-1, (decoder.config.num_hidden_layers, -1))}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load the adapter, then its pretrained parts by name, then whatever was trained in those."""
        device_map = kwargs.pop("device_map") if requires_dispatch(kwargs.get("device_map")) else None
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        downloading = {key: kwargs[key] for key in DOWNLOAD_OPTIONS if key in kwargs}
        # AutoConfig does not call the config's own `from_pretrained`.
        model.config.resolve_moved_parts(pretrained_model_name_or_path)
        model._attach_parts(**downloading)
        if attention := kwargs.get("attn_implementation"):
            model.language_model.set_attn_implementation(attention)

        place = {key: kwargs[key] for key in ("revision", "subfolder") if key in kwargs}
        file = cached_file(pretrained_model_name_or_path, SAFE_WEIGHTS_NAME, **downloading, **place)
        with safe_open(file, "pt") as stored, torch.no_grad():
            keys = list(filter(_is_in_part, stored.keys()))
            for key in keys:
                weight, shape = model.get_parameter(key), stored.get_slice(key).get_shape()
                if weight is model.get_input_embeddings().weight and len(weight) != shape[0]:
                    model.resize_token_embeddings(shape[0], mean_resizing=False)
            for key in keys:
                model.get_parameter(key).copy_(stored.get_tensor(key))

        if device_map is not None:
            dispatch_modules(model, device_map, kwargs.get("max_memory"), kwargs.get("offload_folder"))
        return loaded

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        """Store the adapter, and those weights of the pretrained parts that have changed, in one file."""
        if any(weight.is_meta for weight in self.parameters()):
            raise InputError("A model with offloaded weights cannot be saved. Load it without device_map to save it.")
        weights = {key: value for key, value in self.state_dict().items() if not _is_in_part(key)}
        for part in self.config.parts:
            original = self._load_part(part, dtype="auto", **self._download_options)
            weights |= {f"{part}.{key}": each for key, each in changed_weights(getattr(self, part), original).items()}

        whole = {"state_dict": weights, "save_original_format": False, "max_shard_size": 2**62}
        super().save_pretrained(save_directory, *args, **kwargs | whole)

    def train(self, mode: bool = True) -> Self:
        """The encoders never train, so their dropout stays off."""
        super().train(mode)
        for name, child in self.named_children():
            if name in ("encoder", "semantic_model"):
                child.eval()
        return self

    def get_input_embeddings(self) -> Any:
        return self.language_model.get_input_embeddings() if hasattr(self, "language_model") else None

    def get_output_embeddings(self) -> Any:
        return self.language_model.get_output_embeddings() if hasattr(self, "language_model") else None

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> Any:
        """Resize the language model's vocabulary. A checkpoint then stores the resized embeddings."""
        return self.language_model.resize_token_embeddings(*args, **kwargs)

    def _streams(self, mel: Tensor, mask: Tensor) -> Tensor:
        config, streams = self.config, []
        if "encoder" in config.parts:
            states = self.encoder(mel, mask, config.tapped_layers)
        if config.acoustic_stream:
            streams += [merge_frames(each, config.frames_per_token, config.stack_frames) for each in states.values()]

        if "semantic_model" in config.parts:
            streams.append(self.semantic_model(mel, mask))
        elif config.semantic_stream:
            streams.append(merge_frames(states[max(states)], config.frames_per_token, False))
        return torch.cat(streams, dim=-1)

    @torch.no_grad()
    def encode_audio(self, input_features: Tensor, feature_attention_mask: Tensor, chunk_tokens: Tensor) -> Tensor:
        """The frozen features of all chunks end to end, [tokens, width], without the silence that follows each."""
        kept = []
        for rows in torch.arange(len(input_features)).split(_CHUNKS_AT_ONCE):
            frames = int(feature_attention_mask[rows].sum(1).max())
            streams = self._streams(input_features[rows, :, :frames], feature_attention_mask[rows, :frames])
            kept += [chunk[:count] for chunk, count in zip(streams, chunk_tokens[rows].tolist(), strict=True)]
        return torch.cat(kept)

    def embed(
        self, input_ids: Tensor, audio_mask: Tensor | None = None, audio_features: Tensor | None = None, **chunks: Any
    ) -> tuple[Tensor, Routing | None]:
        """The language model's input, with the adapter's output in the placeholders, and how that was routed."""
        embeddings = self.get_input_embeddings()(input_ids)
        if audio_features is None and chunks.get("input_features") is not None:
            audio_features = self.encode_audio(**chunks)

        places = 0 if audio_mask is None else int(audio_mask.sum())
        tokens = 0 if audio_features is None else len(audio_features)
        if places != tokens:
            raise ValueError(f"audio_mask has {places} places for {tokens} audio tokens. Pass all the processor gives.")
        if audio_mask is None or not tokens:
            return embeddings, None

        audio, routing = self.adapter(self.fusion(audio_features))
        audio_mask = audio_mask.bool()
        embeddings = embeddings.index_put((audio_mask,), (self.config.output_scale * audio).to(embeddings.dtype))
        return embeddings, routing and _laid_out(routing, audio_mask)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        audio_mask: Tensor | None = None,
        input_features: Tensor | None = None,
        feature_attention_mask: Tensor | None = None,
        chunk_tokens: Tensor | None = None,
        audio_features: Tensor | None = None,
        labels: Tensor | None = None,
        logits_to_keep: Tensor | int = 0,
        num_items_in_batch: Tensor | int | None = None,
        cache: Any = None,
        use_cache: bool = False,
        inputs_embeds: None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = True,
    ) -> AudioMoeOutput:
        """Run on what the processor gives. `audio_features`, from `encode_audio`, may stand in for the chunks.

        `labels` are shifted here, and -100 is ignored. With them, `logits_to_keep` must keep every place that
        predicts one. `use_cache` returns a `cache`; pass it back with only the tokens that follow.
        """
        if inputs_embeds is not None:
            raise ValueError("Give input_ids. Embeddings of your own go to `language_model`, as `embed` gives them.")
        chunks = {"feature_attention_mask": feature_attention_mask, "chunk_tokens": chunk_tokens}
        embeddings, routing = self.embed(input_ids, audio_mask, audio_features, input_features=input_features, **chunks)

        options = {"logits_to_keep": logits_to_keep, "use_cache": use_cache or cache is not None}
        asked = {"output_hidden_states": output_hidden_states, "output_attentions": output_attentions}
        options |= {name: True for name, is_asked in asked.items() if is_asked}
        options |= self._embed_per_layer(input_ids)
        if cache is not None:
            options[_cache_argument(self.language_model)] = cache
        if attention_mask is not None:
            options["position_ids"] = (attention_mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        output = self.language_model(inputs_embeds=embeddings, attention_mask=attention_mask, **options)

        passed_on = {name: output.get(name) for name in ("logits", "hidden_states", "attentions")}
        passed_on |= {"cache": output.get(_cache_argument(self.language_model)), "routing": routing}
        if labels is None:
            return AudioMoeOutput(**passed_on)

        targets = F.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
        targets = targets[:, logits_to_keep] if torch.is_tensor(logits_to_keep) else targets[:, -logits_to_keep:]
        cross_entropy, balance = self._losses(output.logits, targets, routing, num_items_in_batch)
        loss = cross_entropy + self.config.balance_weight * balance
        return AudioMoeOutput(loss, cross_entropy=cross_entropy, balance_loss=balance, **passed_on)

    def _losses(
        self, logits: Tensor, targets: Tensor, routing: Routing | None, batch_targets: Tensor | int | None
    ) -> tuple[Tensor, Tensor]:
        """Each is this call's share of the whole batch's loss, so the shares of a split batch add up."""
        answers = targets != IGNORED_LABEL
        batch_targets = answers.sum().clamp(min=1) if batch_targets is None else batch_targets

        cross_entropy = F.cross_entropy(logits[answers].float(), targets[answers], reduction="sum")
        balance = torch.zeros_like(cross_entropy)
        if routing is not None:
            balance = (balance_loss(routing, "switch", self.config.balance_per_sequence) * answers.sum(1)).sum()
        return cross_entropy / batch_targets, balance / batch_targets

    @torch.no_grad()
    def generate(self, input_ids: Tensor, attention_mask: Tensor | None = None, **options: Any) -> Any:
        """The language model's own `generate`, but for assisted decoding. The output starts with the prompt."""
        names = "audio_mask", "audio_features", "input_features", "feature_attention_mask", "chunk_tokens"
        audio = {name: options.pop(name).to(self.device) for name in names if name in options}
        input_ids = input_ids.to(self.device)
        attention_mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask.to(self.device)

        settings = copy.deepcopy(options.pop("generation_config", None) or self.generation_config)
        if options.get("max_length") and not options.get("max_new_tokens"):
            settings.max_new_tokens = None
        options = settings.update(**{name: value for name, value in options.items() if value is not None})
        if audio and (options.get("assistant_model") or settings.prompt_lookup_num_tokens):
            raise InputError("Assisted decoding would drop the audio. Leave out the assistant and the prompt lookup.")

        length, context = input_ids.shape[1], self.config.shape("language_model")["context"]
        wanted = settings.max_new_tokens or (settings.max_length or length + ANSWER_TOKENS) - length
        settings.max_new_tokens, settings.max_length = min(context - length, wanted), None
        self.language_model.generation_config = self.generation_config

        embeddings, _ = self.embed(input_ids, **audio)
        options |= self._embed_per_layer(input_ids)
        if (cache := options.pop("cache", None)) is not None:
            options[_cache_argument(self.language_model)] = cache
        return self.language_model.generate(
            input_ids, settings, inputs_embeds=embeddings, attention_mask=attention_mask, **options
        )

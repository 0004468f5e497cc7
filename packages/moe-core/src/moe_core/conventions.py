"""transformers' conventions for a model's `forward`."""

# A position with this label takes no part in the loss.
IGNORED_LABEL = -100


def refuse_extras(*given: object) -> None:
    """PEFT passes these arguments to every causal model, as None unless its caller has set them."""
    if any(each is not None and each is not False for each in given):
        raise ValueError("This model takes no inputs_embeds, and returns no attentions or hidden states.")


def register_shifted_labels(model_type: str, model_class: type) -> None:
    """Tell Trainer that `model_class` predicts the next token, so that its label smoothing shifts the labels.

    Trainer looks the class up by name, in a table that `AutoModelForCausalLM.register` does not change.
    """
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type] = model_class.__name__

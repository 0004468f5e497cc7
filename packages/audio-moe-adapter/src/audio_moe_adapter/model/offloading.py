"""Applying a `device_map` to the whole model, whose pretrained parts are attached after transformers has loaded it."""

from typing import Any

from accelerate import dispatch_model, infer_auto_device_map
from accelerate.utils import get_balanced_memory

from moe_core import InputError

AUTOMATIC_DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")

# These read the weights of their children directly, so each is loaded as a unit.
_ATOMIC_MODULES = ["ShortWhisper", "WhisperVQ", "Fusion", "MoeAdapter", "DenseAdapter"]


def requires_dispatch(device_map: Any) -> bool:
    """Return True unless `device_map` is None or puts the whole model on one real device."""
    if isinstance(device_map, dict):
        return device_map.keys() != {""} or device_map[""] == "disk"
    return device_map in (*AUTOMATIC_DEVICE_MAPS, "disk")


def dispatch_modules(model: Any, device_map: Any, max_memory: Any, offload_directory: Any) -> None:
    """Move the modules of `model` to their devices. Those that `device_map` omits go to its first real device."""
    atomic_modules = [*_ATOMIC_MODULES, *(model.language_model._no_split_modules or ())]
    if device_map in AUTOMATIC_DEVICE_MAPS:
        if device_map != "sequential":
            max_memory = get_balanced_memory(model, max_memory, atomic_modules, low_zero=device_map == "balanced_low_0")
        device_map = infer_auto_device_map(model, max_memory, atomic_modules)
    device_map = {"": "disk"} if device_map == "disk" else dict(device_map)

    is_offloaded = "disk" in device_map.values()
    if is_offloaded and offload_directory is None:
        raise InputError("device_map assigns modules to 'disk', so offload_folder must name a directory for them.")

    main_device = next((device for device in device_map.values() if str(device) not in ("cpu", "disk")), "cpu")
    default_device = device_map.pop("", main_device)
    for name, _ in model.named_children():
        if not any(key.partition(".")[0] == name for key in device_map):
            device_map[name] = default_device

    model.execution_device = main_device
    dispatch_model(
        model,
        device_map,
        main_device,
        offload_dir=offload_directory,
        preload_module_classes=atomic_modules,
        force_hooks=is_offloaded,
    )

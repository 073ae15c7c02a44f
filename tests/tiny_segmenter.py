"""A SAM 2 with a few random weights, so that most tests need no download."""

import json

import torch
from safetensors.torch import save_file

from wsod.stages.proposals.segmenter.model import create_network

TINY_SAM_CONFIG = {
    "vision_config": {
        "backbone_config": {
            "model_type": "sam2_hiera_det_model",
            "hidden_size": 8,
            "embed_dim_per_stage": [8, 16, 32, 64],
            "blocks_per_stage": [1, 1, 1, 1],
            "global_attention_blocks": [],
        },
        "backbone_channel_list": [64, 32, 16, 8],
        "fpn_hidden_size": 32,
    },
    "prompt_encoder_config": {"hidden_size": 32},
    "mask_decoder_config": {"hidden_size": 32, "mlp_dim": 32, "iou_head_hidden_dim": 32},
}


def write_tiny_segmenter(directory):
    directory.mkdir()
    config_text = json.dumps(TINY_SAM_CONFIG)
    (directory / "config.json").write_text(config_text)
    torch.manual_seed(0)
    tensors = create_network(json.loads(config_text)).state_dict()
    for name, tensor in tensors.items():
        # The initial weights give mask logits near 0, whose stability is 0.
        if name.startswith("mask_decoder") and tensor.ndim > 1:
            tensor.normal_(std=0.3)
    save_file(tensors, directory / "model.safetensors")
    return directory

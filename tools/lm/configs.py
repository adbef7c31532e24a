"""A tiny configuration for each of mlx-lm's model files.

Each file takes the keys that it knows from `COMMON`, and `SPECIAL` has what only a few need.
"""

from typing import Any

VOCABULARY = 96
LAYERS = 2

#: A value, and the names that model files have for it.
_SYNONYMS: list[tuple[Any, str]] = [
    (VOCABULARY, "vocab_size num_vocab vocab_size_per_layer_input"),
    (LAYERS, "num_hidden_layers num_layers n_layer n_layers num_transformer_layers"),
    (64, "hidden_size hidden_dim d_model model_dim n_embd block_dim dim_model_base"),
    (64, "intermediate_size intermediate_size_mlp ffn_hidden_size ff_intermediate_size n_inner"),
    (64, "dense_intermediate_size block_ff_dim"),
    (32, "moe_intermediate_size expert_ffn_hidden_size moe_hidden_size share_expert_dim"),
    (32, "shared_expert_intermediate_size shared_intermediate_size"),
    (32, "moe_shared_expert_intermediate_size"),
    (2, "num_attention_heads num_heads n_head n_heads swa_num_attention_heads"),
    (2, "num_key_value_heads num_kv_heads n_kv_heads swa_num_key_value_heads"),
    (2, "num_attention_groups"),
    (32, "head_dim v_head_dim swa_head_dim swa_v_head_dim global_head_dim kv_channels"),
    (32, "hidden_size_per_head query_pre_attn_scalar"),
    (32, "kv_lora_rank q_lora_rank o_lora_rank"),
    (16, "qk_nope_head_dim qk_rope_head_dim rotary_dim"),
    (4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    (2, "num_experts_per_tok num_experts_per_token moe_topk moe_top_k moe_k"),
    (1, "n_shared_experts num_shared_experts num_shared_expert n_group topk_group n_groups"),
    (1, "first_k_dense_replace num_dense_layers decoder_sparse_step moe_layer_freq"),
    (1, "interleave_moe_layer_step"),
    (128, "max_position_embeddings n_positions n_ctx model_max_length block_size"),
    (8, "sliding_window sliding_window_size attention_window_size attention_chunk_size"),
    (1e-5, "rms_norm_eps norm_eps layer_norm_eps layer_norm_epsilon layernorm_epsilon"),
    (1e4, "rope_theta swa_rope_theta rope_local_base_freq rotary_emb_base"),
    (0.5, "partial_rotary_factor rotary_pct"),
    (1.5, "routed_scaling_factor embedding_multiplier logits_scaling scale_depth scale_emb"),
    (0.5, "attention_multiplier residual_multiplier"),
    (4, "conv_kernel linear_conv_kernel_dim mamba_d_conv conv1d_width conv_L_cache"),
    (32, "state_size ssm_state_size mamba_d_state linear_key_head_dim linear_value_head_dim"),
    (32, "mamba_head_dim mamba_d_head index_head_dim"),
    (2, "linear_num_key_heads linear_num_value_heads index_n_heads"),
    (4, "mamba_num_heads mamba_n_heads time_step_rank index_topk"),
    (2, "mamba_expand layer_group_size full_attention_interval"),
    (False, "attention_bias mlp_bias use_bias conv_bias mamba_proj_bias tie_word_embeddings"),
    (True, "use_conv_bias use_qk_norm use_qkv_bias norm_topk_prob use_expert_bias"),
    ([], "mlp_only_layers"),
    (None, "rope_scaling"),
    (2, "sliding_window_pattern group_norm_size n_shared_head"),
    (30.0, "final_logit_softcapping logits_soft_cap"),
    (True, "mla_scale_q_lora mla_scale_kv_lora"),
]
COMMON = {name: value for value, names in _SYNONYMS for name in names.split()}

_SLIDING = {"layer_types": ["sliding_attention", "full_attention"]}
_ROPE = {"rope_type": "default", "rope_theta": 1e4}
_ROPES = {"rope_parameters": {"sliding_attention": _ROPE, "full_attention": _ROPE}}
_STRETCH = {"factor": 4.0, "original_max_position_embeddings": 32}
_YARN = {**_STRETCH, "type": "yarn", "rope_theta": 1e4, "llama_4_scaling_beta": 0.1}
_LLAMA3 = {**_STRETCH, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_ROUTER = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
_DELTA = {"kda_layers": [1], "num_heads": 2, "head_dim": 32, "short_conv_kernel_size": 4}
_LIQUID = {
    "block_multiple_of": 32,
    "block_ffn_dim_multiplier": 1.0,
    "block_auto_adjust_ff_dim": False,
    "layer_types": ["conv", "full_attention"],
}
_LONGCAT = {"attention_method": "MLA", "zero_expert_type": "identity", "zero_expert_num": 1}
_GEMMA4 = {**_SLIDING, "num_kv_shared_layers": 0, "hidden_size_per_layer_input": 32}

SPECIAL: dict[str, dict[str, Any]] = {
    "afm7": {"num_layers": 3, "num_kv_reuse_layers": 1},
    "afmoe": _SLIDING,
    "apertus": {"post_norm": False, "qk_norm": True},
    "baichuan_m1": {"sliding_window_layers": [0], "conv_window": 2},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8, "rope_theta": 1e4},
        "ffn_config": COMMON,
    },
    "deepseek_v2": {"rope_scaling": _YARN},
    "deepseek_v41": {"o_groups": 2},
    "exaone4": {"sliding_window_pattern": "LG"},
    "exaone_moe": {**_SLIDING, "is_moe_layer": [False, True]},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gear": _SLIDING,
    "gemma3n": {
        **_SLIDING,
        "num_kv_shared_layers": 0,
        "activation_sparsity_pattern": [0.5, 0.0],
        "hidden_size_per_layer_input": 32,
        "altup_num_inputs": 2,
        "altup_coef_clip": 120.0,
        "altup_correct_scale": True,
        "altup_active_idx": 0,
        "laurel_rank": 32,
    },
    "gemma4": _GEMMA4,
    "gemma4_text": _GEMMA4,
    "glm_moe_dsa": {**_ROUTER, "rope_parameters": _ROPE},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "mamba_n_groups": 1},
    "hunyuan": {
        "use_mixed_mlp_moe": True,
        "use_cla": True,
        "cla_share_factor": 2,
        "rope_scaling": {"type": "dynamic", "alpha": 1000.0, "factor": 1.0},
    },
    "jamba": {
        "attn_layer_offset": 1,
        "attn_layer_period": 2,
        "expert_layer_offset": 1,
        "expert_layer_period": 2,
    },
    "kimi_k3": {"linear_attn_config": _DELTA},
    "kimi_linear": {"linear_attn_config": _DELTA},
    "lfm2": _LIQUID,
    "lfm2-vl": _LIQUID,
    "lfm2_moe": _LIQUID,
    "llama": {"rope_scaling": _LLAMA3, "tie_word_embeddings": True},
    "llama4": {"num_hidden_layers": 4, "num_experts_per_tok": 1},
    "llama4_text": {"no_rope_layers": [1, 0]},
    "longcat_flash": _LONGCAT,
    "longcat_flash_ngram": {**_LONGCAT, "ngram_vocab_size_ratio": 2, "emb_neighbor_num": 3},
    "mamba2": {"time_step_limit": (0.0, 100.0), "num_heads": 4},
    "mellum": {**_SLIDING, **_ROPES},
    "mimo_v2_flash": {
        **_ROUTER,
        "hybrid_layer_pattern": [0, 1],
        "moe_layer_freq": [0, 1],
        "add_swa_attention_sink_bias": True,
        "add_full_attention_sink_bias": False,
    },
    "minicpm3": {"rope_scaling": _STRETCH},
    "minimax_m3_vl": {"moe_layer_freq": [0, 1]},
    "ministral3": {"rope_parameters": _YARN},
    "mistral4": {"rope_parameters": _YARN},
    "muse_spark": {
        **_SLIDING,
        "post_norm_eps": 1e-5,
        "rope_parameters": _ROPE,
        "layer_rope_theta": [1e4, 0],
        "output_multiplier": 0.5,
        "num_shared_experts": 0,
    },
    "nemotron": {"hidden_act": "relu2"},
    "nemotron-nas": {
        "block_configs": [{"attention": {"n_heads_in_group": 1}, "ffn": {"ffn_mult": 1.0}}] * LAYERS
    },
    "nemotron_h": {"hybrid_override_pattern": ["M", "*", "E"], "num_hidden_layers": 3},
    "olmo3": _SLIDING,
    "olmo_hybrid": {
        "linear_allow_neg_eigval": True,
        "layer_types": ["linear_attention", "full_attention"],
    },
    "openelm": {
        "ffn_dim_divisor": 32,
        "ffn_multipliers": [1.0, 2.0],
        "num_query_heads": [2, 2],
        "num_kv_heads": [1, 2],
    },
    # It writes to the logits of tokens up to 100351, whatever its vocabulary.
    "phi3small": {"dense_attention_every_n_layers": 1, "gegelu_limit": 20.0, "vocab_size": 100352},
    "prism_hadamard_qwen35": {
        "hidden_size": 128,
        "tensor_namespace": "mlx-vlm-qwen3_5",
        "quantization": {"bits": 2, "group_size": 128, "mode": "affine"},
        "modules": [
            {
                "path": "lm_head",
                "embedding": False,
                "dtype": "float16",
                "block": 0,
            }
        ],
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "num_key_value_heads": 1},
    "rwkv7": {f"{name}_low_rank_dim": 32 for name in ["a", "v", "gate", "decay"]},
    "spark2_5": {**_SLIDING, **_ROPES},
}

#: Where to put adapters, for models that mlx-lm's own choice of every linear layer breaks.
LORA_KEYS = {"gemma3n": ["self_attn.q_proj", "self_attn.v_proj", "mlp.down_proj"]}


def tiny_config(name: str) -> dict[str, Any]:
    """A model with other senses reads its language model's keys from `text_config`."""
    config = {**COMMON, "model_type": name, **SPECIAL.get(name, {})}
    return {**config, "text_config": {**config, **config.get("text_config", {})}}

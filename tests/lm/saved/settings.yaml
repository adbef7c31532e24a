optimizer: adamw
grad_accumulation_steps: 3
lora_parameters: {rank: 2, scale: 4.0, dropout: 0.25}
lr_schedule: {name: cosine_decay, arguments: [1e-3, 4]}

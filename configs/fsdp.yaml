# Each process holds a share of the trained weights, their gradients and the optimizer's state.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 2
rdzv_backend: static
fsdp_config:
  fsdp_version: 2

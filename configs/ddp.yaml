# Each process holds the whole model. Give --num_processes, one for each GPU of all machines.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
rdzv_backend: static

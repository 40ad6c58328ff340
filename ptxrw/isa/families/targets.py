"""The minimum versions of the instructions that only certain families of targets have."""

TENSOR_MEMORY = "8.6 sm_100a | 8.6 sm_101a | 8.8 sm_100f | 8.8 sm_101f | 9.0 sm_110f"
GEFORCE_BLACKWELL = "8.7 sm_120a | 8.8 sm_120f"
BLACKWELL = f"{TENSOR_MEMORY} | {GEFORCE_BLACKWELL}"
HOPPER = "8.0 sm_90a"

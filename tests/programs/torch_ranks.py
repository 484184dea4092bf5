"""Two ranks under torchrun, of which the second has more to do before each reduction."""

import time

import torch
import torch.distributed as dist


def prepare():
    time.sleep(0.1 if dist.get_rank() else 0.01)


dist.init_process_group("gloo")
for _ in range(3):
    prepare()
    dist.all_reduce(torch.ones(4))
dist.destroy_process_group()

"""What the checks run in PyTorch: `workloads.py WORKLOAD AMOUNT [PROFILE]`, which prints "name value" lines.

With PROFILE, the workload runs under torch.profiler, whose trace goes to that file.
"""

import json
import os
import sys
import time
from collections import Counter

import torch

WARM_UP_STEPS = 20
BATCH = 128


def launch(count: int) -> None:
    """Does a batch for each line of input, so that several processes can take turns."""
    values = torch.zeros(16, device="cuda").add_(1)
    print("ready", flush=True)
    for _ in sys.stdin:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            values.add_(1)
        torch.cuda.synchronize()
        print("microseconds", (time.perf_counter() - start) / count * 1e6, flush=True)


class Pictures(torch.utils.data.Dataset):
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with torch.cuda.nvtx.range("load"):
            generator = torch.Generator().manual_seed(index)
            coarse = torch.randint(200, (3, 56, 56), dtype=torch.uint8, generator=generator)
            return coarse.repeat(1, 4, 4) + index % 10 * 5, index % 10


def train(steps: int) -> None:
    import torchvision

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    model = torchvision.models.resnet18(num_classes=10).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    pictures = Pictures((WARM_UP_STEPS + steps) * BATCH)
    loader = torch.utils.data.DataLoader(pictures, batch_size=BATCH, num_workers=4, pin_memory=True)
    for step, (inputs, labels) in enumerate(loader):
        if step == WARM_UP_STEPS:
            torch.cuda.synchronize()
            start = time.perf_counter()
        with torch.cuda.nvtx.range("step"):
            outputs = model(inputs.cuda(non_blocking=True).float() / 255)
            loss = torch.nn.functional.cross_entropy(outputs, labels.cuda(non_blocking=True))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            # As a loop that logs it does.
            last_loss = loss.item()
        if step == WARM_UP_STEPS + steps - 1:
            print("seconds", time.perf_counter() - start)
    print("loss", repr(last_loss))


def reduce(count: int) -> None:
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    values = torch.ones(1024, device="cuda")
    for _ in range(count):
        torch.distributed.all_reduce(values)
    print("sum", values.sum().item())
    torch.distributed.destroy_process_group()


def late(count: int) -> None:
    """Starts torch.profiler when CUDA has been in use."""
    values = torch.zeros(16, device="cuda")
    for _ in range(count):
        values.add_(1)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(count):
            torch.cuda._sleep(2_000_000)
        torch.cuda.synchronize()
    for event in profiler.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            print("kernel_us", event.device_time)


def main() -> None:
    workload = {"launch": launch, "train": train, "reduce": reduce, "late": late}[sys.argv[1]]
    amount, profile = int(sys.argv[2]), sys.argv[3] if len(sys.argv) > 3 else None
    if profile is None:
        return workload(amount)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        workload(amount)
        if profile == os.devnull:
            # Winding up the profiler would take far longer than the workload.
            sys.stdout.flush()
            os._exit(0)
    profiler.export_chrome_trace(profile)
    print("bytes", os.path.getsize(profile))
    with open(profile) as file:
        events = json.load(file)["traceEvents"]
    for category in ["kernel", "gpu_memcpy", "gpu_memset"]:
        for count in Counter(event["name"] for event in events if event.get("cat") == category).values():
            print(category, count)


if __name__ == "__main__":
    main()

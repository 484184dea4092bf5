"""Runs 100 kernels under JAX's own profiler, and prints how many it saw on the GPU."""

import glob
import tempfile

import jax

step = jax.jit(lambda values: jax.numpy.tanh(values) + 1)
values = jax.numpy.ones((512, 512))
step(values).block_until_ready()
with tempfile.TemporaryDirectory() as folder:
    with jax.profiler.trace(folder):
        for _ in range(100):
            step(values).block_until_ready()
    profile = jax.profiler.ProfileData.from_file(glob.glob(f"{folder}/**/*.xplane.pb", recursive=True)[0])
streams = [line for plane in profile.planes if "GPU" in plane.name for line in plane.lines if "Stream" in line.name]
print("kernels", sum(len(list(stream.events)) for stream in streams))

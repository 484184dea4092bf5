// Kernels, regions, sections, fences and copies, a known number of times.
#include <Kokkos_Core.hpp>
#include <Kokkos_Profiling_ProfileSection.hpp>
#include <cstdio>

namespace physics {
struct Idle {
    void operator()(int) const {}
};
} // namespace physics

int main(int count, char **words) {
    Kokkos::ScopeGuard guard(count, words);
    Kokkos::View<long *> from("from", 1000), to("to", 1000);
    Kokkos::Profiling::ProfilingSection section("odd steps");
    long sum = 0;
    Kokkos::Profiling::pushRegion("all steps");
    for (int step = 0; step < 4; step++) {
        if (step % 2) section.start();
        Kokkos::parallel_for("fill", 1000, [=](int i) { from(i) = i; });
        Kokkos::deep_copy(to, from);
        Kokkos::parallel_reduce("add", 1000, [=](int i, long &part) { part += to(i); }, sum);
        if (step % 2) section.stop();
    }
    Kokkos::Profiling::popRegion();
    Kokkos::parallel_scan("scan", 1000, [=](int i, long &part, bool) { part += to(i); });
    Kokkos::parallel_for(1, physics::Idle());
#if KOKKOS_VERSION >= 30500
    Kokkos::fence("mine");
#endif
    Kokkos::Profiling::markEvent("done");
    std::printf("%ld\n", sum);
}

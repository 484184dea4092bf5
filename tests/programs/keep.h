// KEEP makes a function a real one that is really called, at any level of optimisation.
#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

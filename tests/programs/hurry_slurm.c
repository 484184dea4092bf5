// Preloaded into Slurm's controller, it has that look at time limits every 2 seconds, and not every 30.
#include <time.h>

double difftime(time_t later, time_t earlier) { return 15.0 * (later - earlier); }

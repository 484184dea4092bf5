/* For sources that were written for causal profiling, whose points and regions appear on the timeline.
 * Each macro brings its own semicolon. With -DOMNITRACE_CAUSAL_ENABLED=0 they are empty and need no library. */
#ifndef OMNITRACE_CAUSAL_H_
#define OMNITRACE_CAUSAL_H_

#if !defined(OMNITRACE_CAUSAL_ENABLED) || OMNITRACE_CAUSAL_ENABLED
#include "user.h"
#define OMNITRACE_CAUSAL_CALL_(function, name) omnitrace_user_##function(name);
#else
#define OMNITRACE_CAUSAL_CALL_(function, name)
#endif

#define OMNITRACE_CAUSAL_QUOTED_(number) #number
#define OMNITRACE_CAUSAL_PLACE_(line) __FILE__ ":" OMNITRACE_CAUSAL_QUOTED_(line)

#define OMNITRACE_CAUSAL_BEGIN(name) OMNITRACE_CAUSAL_CALL_(push_region, name)
#define OMNITRACE_CAUSAL_END(name) OMNITRACE_CAUSAL_CALL_(pop_region, name)
#define OMNITRACE_CAUSAL_PROGRESS_NAMED(name) OMNITRACE_CAUSAL_CALL_(progress, name)
#define OMNITRACE_CAUSAL_PROGRESS OMNITRACE_CAUSAL_PROGRESS_NAMED(OMNITRACE_CAUSAL_PLACE_(__LINE__))

#endif

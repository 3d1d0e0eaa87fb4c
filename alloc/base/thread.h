/* thread.h: starting a thread of ours inside somebody else's program. */
#ifndef UF_BASE_THREAD_H
#define UF_BASE_THREAD_H

#include "unfrag.h"

#include <pthread.h>

/* The program's signal handlers never run on it. `name` has at most 15 bytes. */
uf_status uf_thread_start(pthread_t *thread, void *(*body)(void *), void *context,
                          const char *name);

#endif

#include "alloc/base/thread.h"

#include "alloc/base/error.h"

#include <signal.h>
#include <string.h>

uf_status uf_thread_start(pthread_t *thread, void *(*body)(void *), void *context, const char *name)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, body, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return uf_fail(UF_DRIVER, "cannot start the thread %s: %s", name, strerror(error));
    pthread_setname_np(*thread, name);
    return UF_OK;
}

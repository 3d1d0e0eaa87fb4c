#include "alloc/record/labels.h"

#include "alloc/base/error.h"
#include "alloc/history/intern.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { SCOPE_DEPTH_MAX = 64, SCOPE_LENGTH_MAX = 4096 };

_Thread_local uf_origin uf_thread_origin;

static _Thread_local struct {
    uint32_t outer[SCOPE_DEPTH_MAX]; /* the scope before each push */
    unsigned depth;
} scopes;

static uf_intern_table labels;
static atomic_uint label_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

/* A child may set labels, so fork() waits until no thread is inside the table. At load time, since
 * a child of a fork during pthread_once() would register the handlers twice. */
__attribute__((constructor)) static void guard_forks(void)
{
    pthread_atfork(lock, unlock, unlock);
}

static uf_status intern(const char *text, size_t length, uint32_t *id)
{
    lock();
    uf_status status = uf_intern(&labels, text, length, id);
    label_count = (unsigned)labels.entries.count;
    unlock();
    return status;
}

uf_status uf_label_intern(const char *text, uint32_t *id)
{
    return intern(text, text ? strlen(text) : 0, id);
}

uint32_t uf_label_count(void)
{
    return label_count;
}

const char *uf_label_text(uint32_t id)
{
    lock();
    const char *text = uf_intern_get(&labels, id).bytes;
    unlock();
    return text;
}

uf_status uf_tag_set(const char *tag)
{
    return uf_label_intern(tag, &uf_thread_origin.tag);
}

uf_status uf_scope_intern(const char *prefix, const char *name, uint32_t *id)
{
    const char *joint = *prefix && *name ? " / " : "";
    size_t length = strlen(prefix) + strlen(joint) + strlen(name);
    if (length > SCOPE_LENGTH_MAX)
        return uf_fail(UF_INVALID, "a scope's whole name has at most %d bytes, not %zu",
                       SCOPE_LENGTH_MAX, length);
    char whole[SCOPE_LENGTH_MAX + 1];
    stpcpy(stpcpy(stpcpy(whole, prefix), joint), name);
    return intern(whole, length, id);
}

uf_status uf_scope_push(const char *name)
{
    if (!name)
        return uf_fail(UF_INVALID, "uf_scope_push: the name is NULL");
    if (scopes.depth == SCOPE_DEPTH_MAX)
        return uf_fail(UF_INVALID, "scopes nest at most %d deep: is a uf_scope_pop() missing?",
                       SCOPE_DEPTH_MAX);
    uint32_t outer = uf_thread_origin.scope;
    UF_TRY(uf_scope_intern(outer ? uf_label_text(outer) : "", name, &uf_thread_origin.scope));
    scopes.outer[scopes.depth++] = outer;
    return UF_OK;
}

uf_status uf_scope_pop(void)
{
    if (scopes.depth == 0)
        return uf_fail(UF_INVALID, "uf_scope_pop: this thread has no open scope");
    uf_thread_origin.scope = scopes.outer[--scopes.depth];
    return UF_OK;
}

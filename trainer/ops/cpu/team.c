#include "trainer/ops/cpu/team.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "alloc/base/array.h"
#include "alloc/base/error.h"
#include "alloc/base/thread.h"

enum {
    SHARE_COST = 1 << 14, /* fewer elements than this are not worth another thread's while */
    SHARES_PER_THREAD = 4,
    SPIN_NANOSECONDS = 100000 /* a few times what it takes to wake a thread */
};

/* A number that threads wait on. */
typedef struct {
    atomic_int value, sleepers;
} beacon;

struct cpu_team {
    /* The loop in hand. These change only while no share is untaken or unfinished. */
    cpu_task *task;
    const void *args;
    size_t count, share;

    atomic_int untaken;
    beacon unfinished, loops;
    atomic_bool closing;
    atomic_int numbered;
    void (*prepare)(void);
    int helpers;
    pthread_t threads[];
};

static long long nanoseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void await_change(beacon *watched, int from)
{
    for (long long end = nanoseconds() + SPIN_NANOSECONDS; watched->value == from;) {
        if (nanoseconds() < end)
            continue;
        watched->sleepers++;
        syscall(SYS_futex, &watched->value, FUTEX_WAIT_PRIVATE, from, NULL, NULL, 0);
        watched->sleepers--;
    }
}

static void wake(beacon *watched)
{
    if (watched->sleepers)
        syscall(SYS_futex, &watched->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void take_shares(cpu_team *team, int thread)
{
    for (int left = team->untaken; left > 0;) {
        if (!atomic_compare_exchange_weak(&team->untaken, &left, left - 1))
            continue;
        size_t first = (size_t)(left - 1) * team->share;
        size_t end = uf_min(first + team->share, team->count);
        for (size_t item = first; item < end; item++)
            team->task(team->args, item, thread);
        if (--team->unfinished.value == 0)
            wake(&team->unfinished);
        left = team->untaken;
    }
}

static void *help(void *context)
{
    cpu_team *team = context;
    int thread = ++team->numbered;
    team->prepare();
    for (int seen = team->loops.value; !team->closing; seen = team->loops.value) {
        take_shares(team, thread);
        await_change(&team->loops, seen);
    }
    return NULL;
}

uf_status cpu_team_open(int size, void (*prepare)(void), cpu_team **out)
{
    cpu_team *team = *out = calloc(1, sizeof *team + (size_t)size * sizeof(pthread_t));
    if (!team)
        return uf_fail_host_memory();
    team->prepare = prepare;
    while (team->helpers < size - 1 &&
           uf_thread_start(&team->threads[team->helpers], help, team, "uf-team") == UF_OK)
        team->helpers++;
    return UF_OK;
}

void cpu_team_close(cpu_team *team)
{
    if (!team)
        return;
    team->closing = true;
    team->loops.value++;
    wake(&team->loops);
    for (int i = 0; i < team->helpers; i++)
        pthread_join(team->threads[i], NULL);
    free(team);
}

void cpu_team_run(cpu_team *team, cpu_task *task, const void *args, size_t count, size_t cost)
{
    size_t share = uf_max(uf_divide_up(SHARE_COST, cost),
                          count / ((size_t)(team->helpers + 1) * SHARES_PER_THREAD));
    if (team->helpers == 0 || count < 2 * share) {
        for (size_t item = 0; item < count; item++)
            task(args, item, 0);
        return;
    }
    team->task = task;
    team->args = args;
    team->count = count;
    team->share = share;
    team->unfinished.value = (int)uf_divide_up(count, share);
    team->untaken = team->unfinished.value;
    team->loops.value++;
    wake(&team->loops);
    take_shares(team, 0);
    for (int left; (left = team->unfinished.value) != 0;)
        await_change(&team->unfinished, left);
}

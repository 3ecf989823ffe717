// A skel as people write them with the SDK: a constructor, the heap, logging, a power vote, VTCM, and a pool
// of workers that lives from open to close. Method 2 doubles a buffer of words and sums it.
#include "firmware.h"
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define WORKERS 3
#define STACK_BYTES 4096
enum { WORK = 1, QUIT = 2 };

typedef union {
  struct { void *data; uint32_t bytes; } buffer;
  uint64_t handle;
} remote_arg;

typedef struct Pool Pool;
typedef struct { Pool *pool; uint32_t index, id; Shared signal; void *stack; } Worker;
struct Pool {
  Worker workers[WORKERS];
  Shared mutex, barrier;
  const HVX_Vector *in;
  HVX_Vector *out, *staging;
  uint32_t vectors, total;
};

extern int qurt_pmu_enable(int) __attribute__((weak));
static volatile int factor;
static const char *const volatile greeting = "pool of";

__attribute__((constructor)) static void start(void) { factor = 2; }
__attribute__((destructor)) static void finish(void) { printf("goodbye\n"); }

static void do_share(Pool *pool, uint32_t share) {
  uint32_t sum = 0;
  for (uint32_t i = share; i < pool->vectors; i += WORKERS + 1) {
    pool->staging[share] = Q6_Vw_vmpyi_VwRb(pool->in[i], factor * 0x01010101);
    pool->out[i] = pool->staging[share];
    for (int lane = 0; lane < 32; lane++) sum += ((volatile uint32_t *)&pool->staging[share])[lane];
  }
  qurt_mutex_lock(&pool->mutex);
  pool->total += sum;
  qurt_mutex_unlock(&pool->mutex);
  qurt_barrier_wait(&pool->barrier);
}

static void work(void *argument) {
  Worker *worker = argument;
  while (!(qurt_signal_wait(&worker->signal, WORK | QUIT, 0) & QUIT)) {
    qurt_signal_clear(&worker->signal, WORK);
    do_share(worker->pool, worker->index);
  }
  qurt_thread_exit(0);
}

static int open_pool(remote_arg *arguments) {
  Pool *pool = calloc(1, sizeof *pool);
  _Alignas(8) uint8_t vote[120] = {2, [8] = 1};
  if (qurt_pmu_enable || HAP_power_set(pool, vote)) return 1;
  pool->staging = HAP_request_VTCM(128 * (WORKERS + 1), 1);
  qurt_mutex_init(&pool->mutex);
  qurt_barrier_init(&pool->barrier, WORKERS + 1);
  for (int i = 0; i < WORKERS; i++) {
    Worker *worker = &pool->workers[i];
    *worker = (Worker){pool, i + 1, .stack = malloc(STACK_BYTES)};
    qurt_signal_init(&worker->signal);
    ThreadAttributes attributes = {.stack_bytes = STACK_BYTES, .stack = worker->stack};
    if (qurt_thread_create(&worker->id, &attributes, work, worker)) return 2;
  }
  HAP_debug_v2(2, "skel.c", 7, "%s %d", greeting, WORKERS);
  arguments[2].handle = (uintptr_t)pool;
  return 0;
}

static int close_pool(Pool *pool) {
  for (Worker *worker = pool->workers; worker < pool->workers + WORKERS; worker++) {
    int status;
    qurt_signal_set(&worker->signal, QUIT);
    qurt_thread_join(worker->id, &status);
    free(worker->stack);
  }
  HAP_release_VTCM(pool->staging);
  free(pool);
  return 0;
}

int doubler_skel_handle_invoke(uint64_t handle, uint32_t scalars, remote_arg *arguments) {
  Pool *pool = (Pool *)(uintptr_t)handle;
  if (scalars == 0x00020001) return open_pool(arguments);
  if (scalars == 0x01000010) return close_pool((Pool *)(uintptr_t)arguments[0].handle);
  if (scalars != 0x02010200) return 20;
  pool->in = arguments[0].buffer.data, pool->out = arguments[1].buffer.data;
  pool->vectors = arguments[0].buffer.bytes / 128, pool->total = 0;
  for (int i = 0; i < WORKERS; i++) qurt_signal_set(&pool->workers[i].signal, WORK);
  do_share(pool, 0);
  uint32_t summary[2] = {pool->total, pool->total / pool->vectors};
  memcpy(arguments[2].buffer.data, summary, arguments[2].buffer.bytes);
  return 0;
}

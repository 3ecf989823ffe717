// Small uses of threads, whose outcomes and critical paths are known.
#include "firmware.h"

static _Alignas(8) char stacks[4][2048];
static Shared mutex, semaphore, condition;
static volatile uint32_t counter, ready;

__attribute__((noinline)) static void spin(uint32_t trips) {
  __asm__ volatile("loop0(1f,%0)\n1: { nop }:endloop0" ::"r"(trips) : "lc0", "sa0");
}

static uint32_t now(void) {
  uint64_t cycles;
  __asm__ volatile("%0 = c15:14" : "=r"(cycles)::"memory");
  return cycles;
}

static void alone(void *trips) { spin((uint32_t)trips); }

static void in_turn(void *trips) {
  qurt_mutex_lock(&mutex);
  uint32_t seen = counter;
  spin((uint32_t)trips);
  counter = seen + 1;
  qurt_mutex_unlock(&mutex);
}

static void atomically(void *trips) {
  for (uint32_t i = 0; i < (uint32_t)trips; i++) __atomic_fetch_add(&counter, 1, __ATOMIC_SEQ_CST);
}

static void recurse(void *depth) {
  volatile char frame[256];
  if (depth) recurse((char *)depth - 1);
  frame[(uint32_t)depth & 255] = 1;
}

static void announce(void *trips) {
  spin((uint32_t)trips);
  qurt_mutex_lock(&mutex);
  ready = 1;
  qurt_cond_signal(&condition);
  qurt_mutex_unlock(&mutex);
  spin((uint32_t)trips);
  qurt_sem_add(&semaphore, 1);
  spin((uint32_t)trips);
  ready = 2;
  qurt_thread_exit(77);
}

static int start(uint32_t *id, int index, void (*job)(void *), uint32_t argument) {
  ThreadAttributes attributes = {.stack_bytes = sizeof stacks[0], .stack = stacks[index]};
  return qurt_thread_create(id, &attributes, job, (void *)argument);
}

// Returns the counter, plus a million for each thread that could not start.
uint32_t fork_join(int job, int threads, uint32_t argument) {
  static void (*const jobs[])(void *) = {alone, in_turn, atomically, recurse};
  uint32_t ids[4], started = 0;
  int status;
  counter = 0;
  for (int i = 0; i < threads; i++) started += !start(&ids[started], 3 - i, jobs[job], argument);
  for (uint32_t i = 0; i < started; i++) qurt_thread_join(ids[i], &status);
  return counter + 1000000 * (threads - started);
}

void hand_over(uint32_t trips, uint32_t times[3]) {
  uint32_t id;
  qurt_sem_init_val(&semaphore, 0);
  start(&id, 0, announce, trips);
  qurt_mutex_lock(&mutex);
  while (!ready) qurt_cond_wait(&condition, &mutex);
  qurt_mutex_unlock(&mutex);
  times[0] = now();
  qurt_sem_down(&semaphore);
  times[1] = now();
  while (ready != 2) {}
  times[2] = now();
}

// Returns join's result and, above it, the thread's status.
uint64_t join_after(uint32_t own_trips, uint32_t its_trips) {
  uint32_t id;
  int status = 0;
  start(&id, 0, announce, its_trips);
  spin(own_trips);
  uint32_t result = qurt_thread_join(id, &status);
  return (uint64_t)status << 32 | result;
}

void lock_twice(void) { qurt_mutex_lock(&mutex), qurt_mutex_lock(&mutex), counter = 0; }

static struct Visit { char name[4]; uint32_t priority; } *visits;

static void visit(void *kind) {
  if (kind == 0) qurt_mutex_lock(&mutex);
  else if (kind == (void *)1) qurt_sem_down(&semaphore);
  else qurt_futex_wait(&ready, 0);
  struct Visit *own = __atomic_fetch_add(&visits, sizeof *own, __ATOMIC_SEQ_CST);
  qurt_thread_get_name(own->name, sizeof own->name);
  own->priority = qurt_thread_get_priority(qurt_thread_get_id());
  if (kind == 0) qurt_mutex_unlock(&mutex);
}

// Four threads come to wait on a mutex (kind 0), a semaphore or a futex, and note the order in which they go on.
int queue_up(int kind, const uint32_t priorities[4], struct Visit order[4]) {
  uint32_t ids[4];
  visits = order;
  qurt_sem_init_val(&semaphore, 0);
  qurt_mutex_lock(&mutex);
  for (int i = 0; i < 4; i++) {
    ThreadAttributes attributes = {"w?-long", .priority = priorities[i], .stack_bytes = 2048, .stack = stacks[i]};
    attributes.name[1] = '0' + i;
    qurt_thread_create(&ids[i], &attributes, visit, (void *)kind);
    spin(50000);
  }
  qurt_thread_set_priority(ids[0], priorities[0] + 1);
  qurt_mutex_unlock(&mutex);
  for (int i = 0; i < 4; i++) qurt_sem_add(&semaphore, 1), qurt_futex_wake(&ready, 1), spin(50000);
  for (int i = 0; i < 4; i++) qurt_thread_join(ids[i], 0);
  return qurt_thread_get_priority(qurt_thread_get_id());
}

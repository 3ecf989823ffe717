// Two threads that share memory, with and without something to order them.
#include "firmware.h"

typedef int Vector __attribute__((vector_size(128)));
typedef int Unaligned __attribute__((vector_size(128), aligned(1)));

static _Alignas(128) char stacks[6][2048];
static volatile Vector *data;
static volatile uint32_t flag, counter, lock;
static Shared semaphore;
static int job;

static void spin(uint32_t trips) { __asm__ volatile("loop0(1f,%0)\n1: { nop }:endloop0" ::"r"(trips) : "lc0", "sa0"); }

static void read_lines(volatile Vector *from, int lines) {
  for (int i = 0; i < lines; i++) (void)from[i];
}

static void work(void *argument) {
  int id = (int)argument;
  volatile char *bytes = (volatile char *)data;
  switch (job) {
  case 0: data[0] = (Vector){id}; break;
  case 1: if (id) (void)data[1]; else data[1] = (Vector){1}; break;
  case 2: if (id) data[1] = (Vector){1}; else (void)data[1]; break;
  case 3: counter++; break;
  case 4: for (int i = 0; i < 9; i++) bytes[8 * id + i] = 1; break;
  case 5: *(volatile Unaligned *)(bytes + 5 + 127 * id) = (Vector){1}; break;
  case 6: if (id) spin(5000), (void)data[0]; else qurt_sem_add(&semaphore, 1), data[0] = (Vector){1}; break;
  case 7: if (id) while (!flag) {} else flag = 1; data[0] = (Vector){1}; break;
  // The rest have no race.
  case 8: for (int i = 0; i < 8; i++) bytes[2 * i + id] = 1; break;
  case 9: *(volatile Unaligned *)(bytes + 5 + 128 * id) = (Vector){1}; (void)*(volatile Unaligned *)(bytes + 60); break;
  case 10: if (id) qurt_sem_down(&semaphore); data[0] = (Vector){id}; qurt_sem_add(&semaphore, 1); break;
  case 11: if (id) while (!flag) {} data[0] = (Vector){id}; flag = 1; break;
  case 12:
    while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE)) {}
    counter++, spin(3000), data[0] = (Vector){id};
    __atomic_store_n(&lock, 0, __ATOMIC_RELEASE);
    break;
  // These are for their time.
  case 13: if (id) while (!flag) __asm__ volatile("pause(#64)"); else read_lines(data, 4000), flag = 1; break;
  case 14:
    __asm__ volatile("l2fetch(%0,%1)" ::"r"(data + 1000 * id), "r"(128ull << 32 | 128 << 16 | 1000));
    read_lines(data + 1000 * id, 1000);
    break;
  case 15: __asm__ volatile("loop0(1f,%0)\n1: { v0 = v1 }:endloop0" ::"r"(50000) : "lc0", "sa0", "v0"); break;
  }
}

void share(int which, Vector *memory, int threads) {
  uint32_t ids[6];
  job = which, data = memory, flag = 0;
  qurt_sem_init_val(&semaphore, 0);
  for (int i = 0; i < threads; i++) {
    ThreadAttributes attributes = {.stack_bytes = sizeof stacks[0], .stack = stacks[i]};
    qurt_thread_create(&ids[i], &attributes, work, (void *)i);
  }
  for (int i = 0; i < threads; i++) qurt_thread_join(ids[i], 0);
  data[0] = data[1];
}

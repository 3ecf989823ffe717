// The imports that the test programs use, declared without the SDK.
#include <stddef.h>
#include <stdint.h>

typedef struct { uint64_t opaque[4]; } Shared;
typedef struct { char name[16]; uint16_t ids, priority; uint32_t options, stack_bytes; void *stack; uint32_t group; } ThreadAttributes;

void *malloc(size_t), *calloc(size_t, size_t), free(void *), *memcpy(void *, const void *, size_t);
int printf(const char *, ...), snprintf(char *, size_t, const char *, ...);
void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
void HAP_debug_v2(int level, const char *file, int line, const char *format, ...);
int HAP_power_set(void *client, void *request), HAP_release_VTCM(void *);
void *HAP_request_VTCM(unsigned bytes, unsigned single_page);
int qurt_thread_create(uint32_t *id, ThreadAttributes *, void (*entry)(void *), void *argument);
int qurt_thread_join(uint32_t id, int *status);
void qurt_thread_exit(int status), qurt_thread_get_name(char *name, unsigned char room);
int qurt_thread_get_id(void), qurt_thread_get_priority(uint32_t id), qurt_thread_set_priority(uint32_t id, int);
int qurt_futex_wait(volatile void *word, int value), qurt_futex_wake(volatile void *word, int count);
void qurt_mutex_init(Shared *), qurt_mutex_lock(Shared *), qurt_mutex_unlock(Shared *);
int qurt_barrier_init(Shared *, unsigned threads), qurt_barrier_wait(Shared *);
void qurt_signal_init(Shared *), qurt_signal_set(Shared *, unsigned), qurt_signal_clear(Shared *, unsigned);
unsigned qurt_signal_wait(Shared *, unsigned mask, unsigned all);
void qurt_sem_init_val(Shared *, unsigned short), qurt_sem_add(Shared *, unsigned), qurt_sem_down(Shared *);
void qurt_cond_wait(Shared *, Shared *mutex), qurt_cond_signal(Shared *);

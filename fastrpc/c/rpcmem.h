/* Memory that the host and the DSP share, for clients that are built without the SDK. */
#ifndef RPCMEM_H
#define RPCMEM_H

#include <stddef.h>
#include <stdint.h>

#define RPCMEM_HEAP_ID_SYSTEM 25
#define RPCMEM_DEFAULT_FLAGS 1

#ifdef __cplusplus
extern "C" {
#endif

void rpcmem_init(void);
void rpcmem_deinit(void);
void *rpcmem_alloc(int heap, uint32_t flags, int size);
void *rpcmem_alloc2(int heap, uint32_t flags, size_t size);
void rpcmem_free(void *memory);
int rpcmem_to_fd(void *memory);

#ifdef __cplusplus
}
#endif
#endif

/* The FastRPC host API: the SDK's headers if they are on the include path, else the part that we use. */
#if !defined(REMOTE_H) && defined(__has_include)
#if __has_include(<remote.h>)
#include <remote.h>
#endif
#endif
#ifdef __cplusplus
extern "C" {
#endif
#if !defined(REMOTE_H) && !defined(HVXDSL_REMOTE_API)
#define HVXDSL_REMOTE_API
typedef uint32_t remote_handle;
typedef uint64_t remote_handle64;
typedef struct { void *pv; size_t nLen; } remote_buf;
typedef union { remote_buf buf; remote_handle h; remote_handle64 h64; } remote_arg;
int remote_session_control(uint32_t request, void *data, uint32_t length);
int remote_handle64_open(const char *uri, remote_handle64 *handle);
int remote_handle64_invoke(remote_handle64 handle, uint32_t scalars, remote_arg *arguments);
int remote_handle64_close(remote_handle64 handle);
void *rpcmem_alloc(int heap, uint32_t flags, int size);
void rpcmem_free(void *memory);
#endif
#if !defined(REMOTE_H) && !defined(HVXDSL_MAPPING_API)
#define HVXDSL_MAPPING_API
enum fastrpc_map_flags { FASTRPC_MAP_STATIC };
int remote_handle_control(uint32_t request, void *data, uint32_t length);
int fastrpc_mmap(int domain, int fd, void *address, int offset, size_t length, enum fastrpc_map_flags flags);
int fastrpc_munmap(int domain, int fd, void *address, size_t length);
#endif
#ifdef __cplusplus
}
#endif

#ifndef HVXDSL_OPEN
#define HVXDSL_OPEN
/* A library that is too new for the chip would open, and then kill the DSP's process. */
static inline int hvxdsl_chip_is_older(uint32_t arch) {
    uint32_t question[3] = {3, 6, 0};
    return remote_handle_control(2, question, sizeof question) == 0 && question[2] && (question[2] & 0xff) < arch;
}

static inline int hvxdsl_open(const char *uri, uint32_t arch, remote_handle64 *handle) {
    int unsigned_cdsp[2] = {3, 1};
    /* This fails once a session is open, and the open below reports any real trouble. */
    (void)remote_session_control(2, unsigned_cdsp, sizeof unsigned_cdsp);
    return hvxdsl_chip_is_older(arch) ? 20 : remote_handle64_open(uri, handle);
}

static inline void hvxdsl_pass(remote_arg *argument, const void *pointer, size_t length) {
    argument->buf.pv = (void *)(uintptr_t)pointer;
    argument->buf.nLen = pointer ? length : 0;
}
#endif

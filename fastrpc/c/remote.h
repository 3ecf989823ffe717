/* The part of the FastRPC host API that the shim provides, for clients that are built without the SDK. */
#ifndef REMOTE_H
#define REMOTE_H

#include <stddef.h>
#include <stdint.h>

#define CDSP_DOMAIN_ID 3
#define CDSP_DOMAIN "&_dom=cdsp"

/* Requests of remote_session_control. */
#define FASTRPC_THREAD_PARAMS 1
#define DSPRPC_CONTROL_UNSIGNED_MODULE 2
/* Requests of remote_handle_control. */
#define DSPRPC_CONTROL_LATENCY 1
#define DSPRPC_GET_DSP_INFO 2

#define REMOTE_SCALARS_MAKEX(attribute, method, inputs, outputs, input_handles, output_handles)          \
    (((uint32_t)(attribute) & 7) << 29 | ((uint32_t)(method) & 31) << 24 | ((uint32_t)(inputs) & 255) << 16 | \
     ((uint32_t)(outputs) & 255) << 8 | ((uint32_t)(input_handles) & 15) << 4 | ((uint32_t)(output_handles) & 15))
#define REMOTE_SCALARS_MAKE(method, inputs, outputs) REMOTE_SCALARS_MAKEX(0, method, inputs, outputs, 0, 0)
#define REMOTE_SCALARS_METHOD(scalars) ((scalars) >> 24 & 31)
#define REMOTE_SCALARS_INBUFS(scalars) ((scalars) >> 16 & 255)
#define REMOTE_SCALARS_OUTBUFS(scalars) ((scalars) >> 8 & 255)

typedef uint32_t remote_handle;
typedef uint64_t remote_handle64;
typedef struct { void *pv; size_t nLen; } remote_buf;
typedef union { remote_buf buf; remote_handle h; remote_handle64 h64; } remote_arg;

struct remote_rpc_thread_params { int domain, prio, stack_size; };
struct remote_rpc_control_unsigned_module { int domain, enable; };
struct remote_dsp_capability { uint32_t domain, attribute_ID, capability; };

enum remote_dsp_attributes {
    DOMAIN_SUPPORT, UNSIGNED_PD_SUPPORT, HVX_SUPPORT_64B, HVX_SUPPORT_128B, VTCM_PAGE, VTCM_COUNT, ARCH_VER
};

enum fastrpc_map_flags { FASTRPC_MAP_STATIC, FASTRPC_MAP_RESERVED, FASTRPC_MAP_FD, FASTRPC_MAP_FD_DELAYED };

#ifdef __cplusplus
extern "C" {
#endif

int remote_session_control(uint32_t request, void *data, uint32_t length);
int remote_handle_control(uint32_t request, void *data, uint32_t length);
int remote_handle64_control(remote_handle64 handle, uint32_t request, void *data, uint32_t length);
int remote_handle64_open(const char *uri, remote_handle64 *handle);
int remote_handle64_invoke(remote_handle64 handle, uint32_t scalars, remote_arg *arguments);
int remote_handle64_close(remote_handle64 handle);
int fastrpc_mmap(int domain, int fd, void *address, int offset, size_t length, enum fastrpc_map_flags flags);
int fastrpc_munmap(int domain, int fd, void *address, size_t length);

#ifdef __cplusplus
}
#endif
#endif

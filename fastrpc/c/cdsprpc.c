/* A libcdsprpc.so that sends each call to the simulator in `hvx shim`. shim.py is the other end.
 *
 * One connection is one DSP process. A request is four words (operation, handle, scalars or stack
 * size, payload length) and a payload; a reply is two words (status, handle), then an invoke's outputs:
 * after a failure, only those in shared memory. The simulator shares mapped memory with us, so that is never sent. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "remote.h"
#include "rpcmem.h"

enum { BAD_PARAMETER = 14, UNSUPPORTED = 20, NO_CONNECTION = 104 };
enum { OPEN, INVOKE, CLOSE, MAP, UNMAP };
enum { LEAST_STACK = 16 << 10, GREATEST_STACK = 8 << 20, MAX_BUFFERS = 510 };

/* Lets a receipt say that its figures are not from silicon. */
const int hvxdsl_shim = 1;

struct allocation {
    char *start;
    size_t size;
    int fd;
    size_t mapped_bytes;
    struct allocation *next;
};

static pthread_mutex_t memory_lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

static pthread_mutex_t call_lock = PTHREAD_MUTEX_INITIALIZER;
static int connection = -1;
static pid_t connected_process;
static int unsigned_enabled, has_opened;
static uint32_t stack_bytes = LEAST_STACK;

void rpcmem_init(void) {}
void rpcmem_deinit(void) {}

void *rpcmem_alloc2(int heap, uint32_t flags, size_t size) {
    (void)heap, (void)flags;
    struct allocation *new = size ? malloc(sizeof *new) : NULL;
    if (!new) return NULL;
    new->size = size;
    new->mapped_bytes = 0;
    new->fd = memfd_create("rpcmem", MFD_CLOEXEC);
    new->start = MAP_FAILED;
    if (new->fd >= 0 && ftruncate(new->fd, (off_t)size) == 0)
        new->start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, new->fd, 0);
    if (new->start == MAP_FAILED) {
        if (new->fd >= 0) close(new->fd);
        free(new);
        return NULL;
    }
    pthread_mutex_lock(&memory_lock);
    new->next = allocations;
    allocations = new;
    pthread_mutex_unlock(&memory_lock);
    return new->start;
}

void *rpcmem_alloc(int heap, uint32_t flags, int size) {
    return size > 0 ? rpcmem_alloc2(heap, flags, (size_t)size) : NULL;
}

void rpcmem_free(void *memory) {
    pthread_mutex_lock(&memory_lock);
    for (struct allocation **link = &allocations; *link; link = &(*link)->next) {
        struct allocation *found = *link;
        if (found->start != memory) continue;
        *link = found->next;
        munmap(found->start, found->size);
        close(found->fd);
        free(found);
        break;
    }
    pthread_mutex_unlock(&memory_lock);
}

/* A copy of the allocation that holds this address; its fd is -1 for ordinary memory. */
static struct allocation allocation_at(const void *address) {
    struct allocation found = {.fd = -1};
    pthread_mutex_lock(&memory_lock);
    for (struct allocation *each = allocations; each; each = each->next)
        if ((uintptr_t)address - (uintptr_t)each->start < each->size) found = *each;
    pthread_mutex_unlock(&memory_lock);
    return found;
}

int rpcmem_to_fd(void *memory) { return allocation_at(memory).fd; }

static int transfer(void *data, size_t size, int sending) {
    for (char *next = data; size;) {
        ssize_t count = sending ? send(connection, next, size, MSG_NOSIGNAL) : recv(connection, next, size, 0);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) {
            /* The stream is out of step now, so nothing more may use it. */
            close(connection);
            connection = -1;
            return 0;
        }
        next += count;
        size -= (size_t)count;
    }
    return 1;
}

static int connect_once(void) {
    if (connection >= 0 && connected_process == getpid()) return 1;
    /* A forked child gets a DSP process of its own. */
    if (connection >= 0) close(connection);
    const char *path = getenv("HVXDSL_SHIM_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path ? path : "");
    connection = path ? socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1;
    connected_process = getpid();
    if (connection >= 0 && connect(connection, (struct sockaddr *)&address, sizeof address) == 0) return 1;
    if (connection >= 0) close(connection);
    connection = -1;
    fputs("hvx shim: no simulator is listening; start this program with `hvx shim -- PROGRAM`\n", stderr);
    return 0;
}

static int request(uint32_t operation, uint32_t handle, uint32_t word, void *payload, size_t size) {
    uint32_t header[4] = {operation, handle, word, (uint32_t)size};
    return connect_once() && transfer(header, sizeof header, 1) && transfer(payload, size, 1);
}

static int reply(uint32_t *handle) {
    uint32_t words[2];
    if (!transfer(words, sizeof words, 0)) return NO_CONNECTION;
    if (handle) *handle = words[1];
    return (int)words[0];
}

int remote_handle64_open(const char *uri, remote_handle64 *handle) {
    if (!uri || !handle) return BAD_PARAMETER;
    const char *search = getenv("DSP_LIBRARY_PATH");
    if (!search) search = getenv("ADSP_LIBRARY_PATH");
    char folder[PATH_MAX], *payload;
    if (!getcwd(folder, sizeof folder)) folder[0] = 0;
    int size = asprintf(&payload, "%s%c%s%c%s", uri, 0, search ? search : ".", 0, folder);
    if (size < 0) return BAD_PARAMETER;

    pthread_mutex_lock(&call_lock);
    uint32_t token = 0;
    int status = request(OPEN, 0, stack_bytes, payload, (size_t)size) ? reply(&token) : NO_CONNECTION;
    if (status == 0) {
        if (!unsigned_enabled && !has_opened)
            fputs("hvx shim: warning: a phone would refuse this unsigned library, because "
                  "remote_session_control did not ask for an unsigned domain before the first open\n", stderr);
        has_opened = 1;
        *handle = token;
    }
    pthread_mutex_unlock(&call_lock);
    free(payload);
    return status;
}

int remote_handle64_close(remote_handle64 handle) {
    if (handle > UINT32_MAX) return BAD_PARAMETER;
    pthread_mutex_lock(&call_lock);
    int status = request(CLOSE, (uint32_t)handle, 0, NULL, 0) ? reply(NULL) : NO_CONNECTION;
    pthread_mutex_unlock(&call_lock);
    return status;
}

int remote_handle64_invoke(remote_handle64 handle, uint32_t scalars, remote_arg *arguments) {
    uint32_t inputs = REMOTE_SCALARS_INBUFS(scalars), count = inputs + REMOTE_SCALARS_OUTBUFS(scalars);
    if (handle > UINT32_MAX || (count && !arguments)) return BAD_PARAMETER;
    if (scalars & 0xFF) return UNSUPPORTED;

    /* Ordinary memory is copied to an aligned place, outputs excepted. Shared memory stays where it is. */
    struct { uint32_t length, misalign, sent; int32_t mapped_fd; uint32_t offset; } buffers[MAX_BUFFERS];
    for (uint32_t i = 0; i < count; i++) {
        const char *pointer = arguments[i].buf.pv;
        size_t length = arguments[i].buf.nLen;
        struct allocation home = allocation_at(pointer);
        int shared = home.fd >= 0;
        if (length > INT32_MAX || (length && !pointer)) return BAD_PARAMETER;
        if (shared && length > home.size - (size_t)(pointer - home.start)) return BAD_PARAMETER;
        buffers[i].length = (uint32_t)length;
        buffers[i].misalign = shared ? (uintptr_t)pointer % 128 : 0;
        int mapped = shared && (size_t)(pointer - home.start) + length <= home.mapped_bytes;
        buffers[i].sent = !mapped && (shared || i < inputs);
        buffers[i].mapped_fd = mapped ? home.fd : -1;
        buffers[i].offset = mapped ? (uint32_t)(pointer - home.start) : 0;
    }

    pthread_mutex_lock(&call_lock);
    int connected = request(INVOKE, (uint32_t)handle, scalars, buffers, count * sizeof buffers[0]);
    for (uint32_t i = 0; connected && i < count; i++)
        if (buffers[i].sent) connected = transfer(arguments[i].buf.pv, buffers[i].length, 1);
    int status = connected ? reply(NULL) : NO_CONNECTION;
    for (uint32_t i = inputs; connected && i < count; i++)
        if (buffers[i].mapped_fd < 0 && (status == 0 || buffers[i].sent))
            if (!(connected = transfer(arguments[i].buf.pv, buffers[i].length, 0))) status = NO_CONNECTION;
    pthread_mutex_unlock(&call_lock);
    return status;
}

static int is_cdsp(int domain) { return domain == CDSP_DOMAIN_ID || domain == -1; }

static int change_mapping(uint32_t operation, int domain, int fd, void *address, size_t length) {
    struct allocation home = allocation_at(address);
    if (!is_cdsp(domain) || fd < 0 || fd != home.fd || address != home.start) return BAD_PARAMETER;
    if (!length || length > home.size || length > INT32_MAX) return BAD_PARAMETER;
    uint32_t process = (uint32_t)getpid();
    pthread_mutex_lock(&call_lock);
    int sent = request(operation, (uint32_t)fd, (uint32_t)length, &process, sizeof process);
    int status = sent ? reply(NULL) : NO_CONNECTION;
    pthread_mutex_unlock(&call_lock);
    pthread_mutex_lock(&memory_lock);
    for (struct allocation *each = allocations; each; each = each->next)
        if (each->fd == fd && (operation == UNMAP || status == 0)) each->mapped_bytes = operation == MAP ? length : 0;
    pthread_mutex_unlock(&memory_lock);
    return status;
}

int fastrpc_mmap(int domain, int fd, void *address, int offset, size_t length, enum fastrpc_map_flags flags) {
    if (offset) return BAD_PARAMETER;
    if (flags == FASTRPC_MAP_RESERVED || flags > FASTRPC_MAP_FD_DELAYED) return UNSUPPORTED;
    return change_mapping(MAP, domain, fd, address, length);
}

int fastrpc_munmap(int domain, int fd, void *address, size_t length) {
    return change_mapping(UNMAP, domain, fd, address, length);
}

int remote_session_control(uint32_t request, void *data, uint32_t length) {
    const struct remote_rpc_thread_params *thread = data;
    const struct remote_rpc_control_unsigned_module *module = data;
    int status = BAD_PARAMETER;
    pthread_mutex_lock(&call_lock);
    if (request == DSPRPC_CONTROL_UNSIGNED_MODULE) {
        if (data && length == sizeof *module && is_cdsp(module->domain)) {
            unsigned_enabled = module->enable;
            status = 0;
        }
    } else if (request == FASTRPC_THREAD_PARAMS) {
        if (data && length == sizeof *thread && is_cdsp(thread->domain)) {
            int size = thread->stack_size == -1 ? (int)stack_bytes : thread->stack_size;
            if (size >= LEAST_STACK && size <= GREATEST_STACK) {
                stack_bytes = (uint32_t)size;
                status = 0;
            }
        }
    } else {
        status = UNSUPPORTED;
    }
    pthread_mutex_unlock(&call_lock);
    return status;
}

int remote_handle_control(uint32_t request, void *data, uint32_t length) {
    /* The answers of an SM8550, which does say 0 for its own domain. */
    static const uint32_t answers[] = {
        [UNSIGNED_PD_SUPPORT] = 1, [HVX_SUPPORT_128B] = 4, [VTCM_PAGE] = 8 << 20, [VTCM_COUNT] = 1,
        [ARCH_VER] = 0x01008C73,
    };
    struct remote_dsp_capability *question = data;
    if (!data) return BAD_PARAMETER;
    /* A latency vote has nothing to act on here. */
    if (request == DSPRPC_CONTROL_LATENCY) return 0;
    if (request != DSPRPC_GET_DSP_INFO) return UNSUPPORTED;
    if (length != sizeof *question || question->domain != CDSP_DOMAIN_ID) return BAD_PARAMETER;
    question->capability = question->attribute_ID <= ARCH_VER ? answers[question->attribute_ID] : 0;
    const char *arch = getenv("HVXDSL_SHIM_ARCH");
    if (arch && question->attribute_ID == ARCH_VER)
        question->capability = (answers[ARCH_VER] & ~0xFFu) | (uint32_t)strtoul(arch, NULL, 16);
    return 0;
}

int remote_handle64_control(remote_handle64 handle, uint32_t request, void *data, uint32_t length) {
    (void)handle;
    return remote_handle_control(request, data, length);
}

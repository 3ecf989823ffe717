/* Keeps a library open on a device and calls it: `runner JOB RESULT`. For each line of its input it reads
 * the job, writes the result and prints "done". adb.py is the other end, and describes both files. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "remote.h"
#include "rpcmem.h"

enum { MAX_BUFFERS = 510, MAX_URI = 512, TICK_BYTES = 16, UNSUPPORTED = 20 };
#define NONE UINT32_MAX

static struct {
    uint32_t timeout, arch, weights_bytes, bind_scalars, scalars, repeats, cold, tick_buffer, count;
    char uri[MAX_URI];
} job;
static struct { uint32_t size, start, length, null, fill; } buffers[MAX_BUFFERS];
static struct { uint32_t simulated, unsigned_status, open_status, map_status, status, calls, answers[3]; } result;
struct timing { uint64_t nanoseconds; char ticks[TICK_BYTES]; };

static void fail(const char *what, const char *detail) {
    fprintf(stderr, "%s%s\n", what, detail ? detail : "");
    exit(1);
}

static void read_all(void *data, size_t size, FILE *file) {
    if (size && fread(data, size, 1, file) != 1) fail("a file did not reach the device whole", NULL);
}

static void write_all(void *data, size_t size, FILE *file) {
    if (size && fwrite(data, size, 1, file) != 1) fail("cannot write the result: is the device full?", NULL);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

#define FUNCTION(name) __typeof__(name) *name
static struct {
    FUNCTION(remote_session_control);
    FUNCTION(remote_handle_control);
    FUNCTION(remote_handle64_open);
    FUNCTION(remote_handle64_invoke);
    FUNCTION(remote_handle64_close);
    FUNCTION(rpcmem_alloc);
    FUNCTION(rpcmem_free);
    FUNCTION(rpcmem_to_fd);
    FUNCTION(fastrpc_mmap);
    FUNCTION(fastrpc_munmap);
} api;

static remote_handle64 handle;
static int is_open, is_mapped;
static char *weights;

/* Loading at run time needs no copy of the vendor's library to link against. */
static void load_driver(void) {
    void *library = dlopen("libcdsprpc.so", RTLD_NOW);
    if (!library) library = dlopen("/vendor/lib64/libcdsprpc.so", RTLD_NOW);
    if (!library) fail("is this a Snapdragon? It has no usable libcdsprpc.so: ", dlerror());
#define FIND(name) (api.name = (__typeof__(api.name))dlsym(library, #name))
#define REQUIRE(name) if (!FIND(name)) fail("libcdsprpc.so lacks ", #name)
    REQUIRE(remote_session_control);
    REQUIRE(remote_handle_control);
    REQUIRE(remote_handle64_open);
    REQUIRE(remote_handle64_invoke);
    REQUIRE(remote_handle64_close);
    REQUIRE(rpcmem_alloc);
    REQUIRE(rpcmem_free);
    /* Only weights need these. */
    if (!FIND(rpcmem_to_fd) || !FIND(fastrpc_munmap) || !FIND(fastrpc_mmap)) api.fastrpc_mmap = NULL;
    result.simulated = dlsym(library, "hvxdsl_shim") != NULL;

    struct remote_rpc_control_unsigned_module domain = {CDSP_DOMAIN_ID, 1};
    result.unsigned_status = (uint32_t)api.remote_session_control(DSPRPC_CONTROL_UNSIGNED_MODULE, &domain, sizeof domain);
    const uint32_t attributes[3] = {HVX_SUPPORT_128B, VTCM_PAGE, ARCH_VER};
    for (int i = 0; i < 3; i++) {
        struct remote_dsp_capability question = {CDSP_DOMAIN_ID, attributes[i], 0};
        int refused = api.remote_handle_control(DSPRPC_GET_DSP_INFO, &question, sizeof question);
        result.answers[i] = refused ? NONE : question.capability;
    }
}

static char *allocate(uint32_t size) {
    char *block = api.rpcmem_alloc(RPCMEM_HEAP_ID_SYSTEM, RPCMEM_DEFAULT_FLAGS, (int)size);
    if (!block) fail("rpcmem_alloc failed: the buffers are too large for this device", NULL);
    return block;
}

static int bind_weights(void) {
    if (!api.fastrpc_mmap) return UNSUPPORTED;
    if (!weights) {
        FILE *file = fopen("weights", "rb");
        if (!file) fail("the weights did not reach the device", NULL);
        read_all(weights = allocate(job.weights_bytes), job.weights_bytes, file);
        fclose(file);
    }
    int status = api.fastrpc_mmap(CDSP_DOMAIN_ID, api.rpcmem_to_fd(weights), weights, 0, job.weights_bytes, FASTRPC_MAP_STATIC);
    if (status) return status;
    is_mapped = 1;
    remote_arg argument = {.buf = {weights, job.weights_bytes}};
    return api.remote_handle64_invoke(handle, job.bind_scalars, &argument);
}

static void close_library(void) {
    if (is_mapped) api.fastrpc_munmap(CDSP_DOMAIN_ID, api.rpcmem_to_fd(weights), weights, job.weights_bytes);
    if (is_open) api.remote_handle64_close(handle);
    is_open = is_mapped = 0;
}

static int open_library(void) {
    if (is_open) return 1;
    /* The host sees the chip's version in the result, and says why. */
    if (result.answers[2] && (result.answers[2] & 0xFF) < job.arch) return 0;
    is_open = !(result.open_status = (uint32_t)api.remote_handle64_open(job.uri, &handle));
    if (is_open && job.weights_bytes && (result.map_status = (uint32_t)bind_weights())) close_library();
    return is_open;
}

/* The bytes between the guards of a buffer with a fill are not in the file. */
static void transfer(uint32_t index, char *block, FILE *file, void (*move)(void *, size_t, FILE *)) {
    uint32_t start = buffers[index].start, end = start + (buffers[index].fill == NONE ? 0 : buffers[index].length);
    move(block, start, file);
    move(block + end, buffers[index].size - end, file);
}

static void do_job(const char *job_path, const char *result_path) {
    FILE *file = fopen(job_path, "rb");
    if (!file) fail("cannot read ", job_path);
    read_all(&job, sizeof job, file);
    if (job.count > MAX_BUFFERS || job.uri[MAX_URI - 1]) fail("the job file is corrupt", NULL);
    /* Ending adb does not end a call, so we keep the time limit too. */
    alarm(job.timeout);

    static char *blocks[MAX_BUFFERS];
    static remote_arg arguments[MAX_BUFFERS];
    read_all(buffers, job.count * sizeof buffers[0], file);
    for (uint32_t i = 0; i < job.count; i++) {
        blocks[i] = allocate(buffers[i].size);
        if (buffers[i].fill != NONE) memset(blocks[i], (int)buffers[i].fill, buffers[i].size);
        transfer(i, blocks[i], file, read_all);
        arguments[i].buf.pv = buffers[i].null ? NULL : blocks[i] + buffers[i].start;
        arguments[i].buf.nLen = buffers[i].length;
    }
    fclose(file);

    struct timing *timings = calloc(job.repeats + 1, sizeof *timings);
    if (!timings) fail("out of memory", NULL);
    result.status = result.calls = 0;
    if (!job.cold) open_library();
    while (result.calls < job.repeats && !result.status) {
        struct timing *timing = &timings[result.calls];
        if (job.cold) close_library();
        uint64_t start = now();
        if (!open_library()) break;
        result.status = (uint32_t)api.remote_handle64_invoke(handle, job.scalars, arguments);
        timing->nanoseconds = now() - start;
        if (job.tick_buffer < job.count) memcpy(timing->ticks, arguments[job.tick_buffer].buf.pv, TICK_BYTES);
        result.calls++;
    }

    if (!(file = fopen(result_path, "wb"))) fail("cannot create ", result_path);
    write_all(&result, sizeof result, file);
    write_all(timings, result.calls * sizeof *timings, file);
    for (uint32_t i = 0; i < job.count; i++) {
        transfer(i, blocks[i], file, write_all);
        api.rpcmem_free(blocks[i]);
    }
    free(timings);
    if (fclose(file)) fail("cannot write the result: is the device full?", NULL);
    alarm(0);
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage: runner JOB RESULT", NULL);
    load_driver();
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        do_job(argv[1], argv[2]);
        puts("done");
        fflush(stdout);
    }
    close_library();
    return 0;
}

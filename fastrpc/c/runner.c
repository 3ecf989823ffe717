/* Makes one FastRPC call on a device, some number of times: `runner JOB RESULT`. adb.py writes the
 * job and reads the result, and describes both files. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "remote.h"
#include "rpcmem.h"

enum { MAX_BUFFERS = 510, MAX_URI = 512, TICK_BYTES = 16 };
#define NONE UINT32_MAX

static struct { uint32_t timeout, scalars, repeats, cold, tick_buffer, count; char uri[MAX_URI]; } job;
static struct { uint32_t size, start, length, null; } buffers[MAX_BUFFERS];
static struct { uint32_t simulated, unsigned_status, open_status, status, calls, answers[3]; } result;
struct timing { uint64_t nanoseconds; char ticks[TICK_BYTES]; };

static void fail(const char *what, const char *detail) {
    fprintf(stderr, "%s%s\n", what, detail ? detail : "");
    exit(1);
}

static void read_all(void *data, size_t size, FILE *file) {
    if (size && fread(data, size, 1, file) != 1) fail("the job file is truncated", NULL);
}

static void write_all(const void *data, size_t size, FILE *file) {
    if (size && fwrite(data, size, 1, file) != 1) fail("cannot write the result: is the device full?", NULL);
}

static void *find(void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function) fail("libcdsprpc.so lacks ", name);
    return function;
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

int main(int argc, char **argv) {
    FILE *file = argc == 3 ? fopen(argv[1], "rb") : NULL;
    if (!file) fail("usage: runner JOB RESULT", NULL);
    read_all(&job, sizeof job, file);
    if (job.count > MAX_BUFFERS || job.uri[MAX_URI - 1]) fail("the job file is corrupt", NULL);
    /* Ending adb does not end us, so we keep the time limit too. */
    alarm(job.timeout);

    /* Loading at run time needs no copy of the vendor's library to link against. */
    void *library = dlopen("libcdsprpc.so", RTLD_NOW);
    if (!library) library = dlopen("/vendor/lib64/libcdsprpc.so", RTLD_NOW);
    if (!library) fail("is this a Snapdragon? It has no usable libcdsprpc.so: ", dlerror());
#define IMPORT(name) __typeof__(name) *name = (__typeof__(name))find(library, #name)
    IMPORT(remote_session_control);
    IMPORT(remote_handle_control);
    IMPORT(remote_handle64_open);
    IMPORT(remote_handle64_invoke);
    IMPORT(remote_handle64_close);
    IMPORT(rpcmem_alloc);
    IMPORT(rpcmem_free);
    result.simulated = dlsym(library, "hvxdsl_shim") != NULL;

    struct remote_rpc_control_unsigned_module domain = {CDSP_DOMAIN_ID, 1};
    result.unsigned_status = (uint32_t)remote_session_control(DSPRPC_CONTROL_UNSIGNED_MODULE, &domain, sizeof domain);
    const uint32_t attributes[3] = {HVX_SUPPORT_128B, VTCM_PAGE, ARCH_VER};
    for (int i = 0; i < 3; i++) {
        struct remote_dsp_capability question = {CDSP_DOMAIN_ID, attributes[i], 0};
        int refused = remote_handle_control(DSPRPC_GET_DSP_INFO, &question, sizeof question);
        result.answers[i] = refused ? NONE : question.capability;
    }

    static char *blocks[MAX_BUFFERS];
    static remote_arg arguments[MAX_BUFFERS];
    read_all(buffers, job.count * sizeof buffers[0], file);
    for (uint32_t i = 0; i < job.count; i++) {
        blocks[i] = rpcmem_alloc(RPCMEM_HEAP_ID_SYSTEM, RPCMEM_DEFAULT_FLAGS, (int)buffers[i].size);
        if (!blocks[i]) fail("rpcmem_alloc failed: the buffers are too large for this device", NULL);
        read_all(blocks[i], buffers[i].size, file);
        arguments[i].buf.pv = buffers[i].null ? NULL : blocks[i] + buffers[i].start;
        arguments[i].buf.nLen = buffers[i].length;
    }
    fclose(file);

    struct timing *timings = calloc(job.repeats + 1, sizeof *timings);
    if (!timings) fail("out of memory", NULL);
    remote_handle64 handle = 0;
    if (!job.cold) result.open_status = (uint32_t)remote_handle64_open(job.uri, &handle);
    while (result.calls < job.repeats && !result.open_status && !result.status) {
        struct timing *timing = &timings[result.calls];
        uint64_t start = now();
        if (job.cold && (result.open_status = (uint32_t)remote_handle64_open(job.uri, &handle))) break;
        result.status = (uint32_t)remote_handle64_invoke(handle, job.scalars, arguments);
        timing->nanoseconds = now() - start;
        if (job.tick_buffer < job.count) memcpy(timing->ticks, arguments[job.tick_buffer].buf.pv, TICK_BYTES);
        if (job.cold) remote_handle64_close(handle);
        result.calls++;
    }
    if (!job.cold && !result.open_status) remote_handle64_close(handle);

    if (!(file = fopen(argv[2], "wb"))) fail("cannot create ", argv[2]);
    write_all(&result, sizeof result, file);
    write_all(timings, result.calls * sizeof *timings, file);
    for (uint32_t i = 0; i < job.count; i++) {
        write_all(blocks[i], buffers[i].size, file);
        rpcmem_free(blocks[i]);
    }
    free(timings);
    if (fclose(file)) fail("cannot write the result: is the device full?", NULL);
    return 0;
}

/* An application, as a developer would write it. It names the first check that fails. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rpcmem.h"
#include "twice.h"

#define CHECK(condition) \
    if (!(condition)) { printf("line %d: %s\n", __LINE__, #condition); exit(3); }
#define AT(row, column) ((row) * TWICE_X_STRIDE + (column))

static remote_handle64 shared_handle;
static const uint32_t geometry[] = TWICE_GEOMETRY;
static float mask[TWICE_MASK_STRIDE];

static void fill(int32_t *x, int first) {
    for (int row = 0; row < TWICE_X_DIM0; row++)
        for (int column = 0; column < TWICE_X_DIM1; column++) x[AT(row, column)] = first++;
}

/* Half of the threads share a handle, and half open their own. All use ordinary, unaligned memory. */
static void *work(void *argument) {
    int seed = (int)(intptr_t)argument;
    remote_handle64 handle = shared_handle;
    if (seed % 2) CHECK(twice_open(&handle) == 0 && handle != shared_handle);
    int32_t x[1 + TWICE_X_BYTES / 4] = {0}, y[1 + TWICE_Y_BYTES / 4];
    char workspace[TWICE_WORKSPACE_BYTES] = {0};
    for (int round = 0; round < 10; round++) {
        fill(x + 1, 1000 * seed + round);
        CHECK(twice_invoke(handle, geometry, x + 1, mask, workspace, y + 1) == 0);
        for (int i = 1; i <= TWICE_X_BYTES / 4; i++) CHECK(y[i] == 2 * x[i]);
    }
    if (seed % 2) CHECK(twice_close(handle) == 0);
    return NULL;
}

int main(void) {
    remote_handle64 handle, other;
    CHECK(twice_open(&handle) == 0);
    CHECK((uint32_t)remote_handle64_open("file:///libnone_skel.so?f&_modver=1.0&_dom=cdsp", &other) == 0x80000406);
    CHECK((uint32_t)remote_handle64_open("file:///" TWICE_FILE "?f&_modver=1.0&_dom=cdsp", &other) == 0x80000406);
    CHECK(remote_handle64_open(TWICE_FILE, &other) == 14);
    uint32_t question[3] = {3, 6, 0};
    CHECK(remote_handle_control(2, question, sizeof question) == 0 && (question[2] & 0xFF) == 0x73);
    int tiny_stack[3] = {3, -1, 1024};
    CHECK(remote_session_control(1, tiny_stack, sizeof tiny_stack) == 14);

    int32_t *x = rpcmem_alloc(25, 1, TWICE_X_BYTES + 128), *y = rpcmem_alloc(25, 1, TWICE_Y_BYTES);
    char workspace[TWICE_WORKSPACE_BYTES] = {0};
    CHECK(x && y && (uintptr_t)x % 4096 == 0 && rpcmem_to_fd(x) >= 0 && rpcmem_to_fd(workspace) == -1);
    CHECK(!rpcmem_alloc(25, 1, -1));
    fill(x, 1);
    memset(y, 0x11, TWICE_Y_BYTES);
    const uint32_t wrong[] = {76, 2};
    CHECK(twice_invoke(handle, wrong, x, mask, workspace, y) == 14);
    CHECK(twice_invoke(handle, geometry, x + 1, mask, workspace, y) == 14);
    CHECK(twice_invoke(handle, geometry, x + 64, mask, workspace, y) == 14);
    CHECK(twice_invoke(handle, geometry, NULL, mask, workspace, y) == 14);
    CHECK(twice_invoke(handle, NULL, x, mask, workspace, y) == 14);
    CHECK(remote_handle64_invoke(handle, REMOTE_SCALARS_MAKE(9, 0, 0), NULL) == 20);
    CHECK(y[0] == 0x11111111);
    CHECK(twice_invoke(handle, geometry, x, mask, workspace, y) == 0);
    FILE *file = fopen("y.raw", "wb");
    for (int row = 0; row < TWICE_Y_DIM0; row++) fwrite(&y[AT(row, 0)], 4, TWICE_Y_DIM1, file);
    fclose(file);

    shared_handle = handle;
    pthread_t threads[6];
    for (intptr_t i = 0; i < 6; i++) CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    for (int i = 0; i < 6; i++) pthread_join(threads[i], NULL);

    /* A library that overruns its output takes every handle of the process with it. */
    CHECK(remote_handle64_open("file:///libbad_skel.so?bad_skel_handle_invoke&_modver=1.0&_dom=cdsp", &other) == 0);
    CHECK((uint32_t)twice_invoke(other, geometry, x, mask, workspace, y) == 0x8000040D);
    CHECK(twice_invoke(handle, geometry, x, mask, workspace, y) == 39);
    CHECK(twice_open(&handle) == 0 && twice_invoke(handle, geometry, x, mask, workspace, y) == 0);

    CHECK(twice_close(handle) == 0);
    CHECK(twice_invoke(handle, geometry, x, mask, workspace, y) == 14);
    rpcmem_free(x);
    rpcmem_free(y);
    puts("done");
    return 0;
}
